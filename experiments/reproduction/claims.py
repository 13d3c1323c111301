"""Tests a claim on the trials of two rows, paired by seed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from experiments.reproduction.study import Claim
from tf_sentiment.core.serialization import serialize

HOLDS, FAILS, INCONCLUSIVE = "holds", "does not hold", "cannot tell at this scale"
IMMATERIAL = "no material difference"
Trials = Sequence[dict[str, Any]]


def compute_paired_interval(
    differences: np.ndarray, bootstrap_differences: np.ndarray | None = None
) -> list[float]:
    """Returns the 95% confidence interval of the mean of `differences`, which has one per seed.

    `bootstrap_differences` is `[seed, bootstrap sample of the scored rows]`. The variances due to
    seeds and to rows are added, with Satterthwaite's degrees of freedom.
    """
    seed_count = len(differences)
    seed_variance = differences.var(ddof=1) / seed_count if seed_count > 1 else 0.0
    variance = seed_variance
    if bootstrap_differences is not None:
        variance += np.nanvar(bootstrap_differences.mean(0))
    degrees = (seed_count - 1) * (variance / seed_variance) ** 2 if seed_variance else np.inf
    half_width = stats.t.ppf(0.975, degrees) * np.sqrt(variance)
    return [float(differences.mean() - half_width), float(differences.mean() + half_width)]


def choose_conclusion(claim: Claim, low: float, high: float, zero_margin: float = 0.0) -> str:
    """An interval within `zero_margin` of zero is immaterial, even if it excludes zero."""
    if claim.margin is not None:
        if low > claim.margin or high < -claim.margin:
            return FAILS
        return HOLDS if -claim.margin <= low and high <= claim.margin else INCONCLUSIVE
    is_immaterial = -zero_margin < low and high < zero_margin
    if claim.effect_size is None and is_immaterial:
        return IMMATERIAL
    if high < (claim.effect_size or 0):
        return FAILS
    return HOLDS if low > 0 else INCONCLUSIVE


def evaluate_claim(
    claim: Claim, metric: str, zero_margin: float, trials: Trials, reference: Trials
) -> dict[str, Any]:
    """Returns the claim's record. For a cost metric, a difference is the fraction saved."""

    def get_pairs(key: str) -> tuple[np.ndarray, np.ndarray]:
        return np.array([x[key] for x in trials]), np.array([x[key] for x in reference])

    if claim.cost_metric:
        differences, samples = 1 - np.divide(*get_pairs(claim.cost_metric)), None
    else:
        differences, samples = np.subtract(*get_pairs(metric)), np.subtract(*get_pairs("draws"))
    low, high = compute_paired_interval(differences, samples)
    # One seed gives no estimate of the variance between seeds.
    conclusion = INCONCLUSIVE
    if len(differences) > 1:
        conclusion = choose_conclusion(claim, low, high, 0.0 if claim.cost_metric else zero_margin)
    result = {"lead": float(differences.mean()), "interval": [low, high], "verdict": conclusion}
    return serialize(claim) | result
