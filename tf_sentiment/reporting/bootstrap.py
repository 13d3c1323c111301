"""Confidence intervals and paired tests, from a Bayesian bootstrap of the rows.

Each sample weights the rows at random, so no class drops out of a sample. Rows alone understate the
uncertainty of a small set: twelve correct rows would give 1.000 to 1.000. So each bound adds one
pseudo-row, wrong for the lower bound and correct for the upper. For accuracy this is exactly the
Clopper-Pearson interval.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tf_sentiment.tasks.task import Scores, Task

SAMPLE_COUNT = 1000
# A metric's samples are `[variant, sample]`. These index the variants, by their pseudo-row.
PLAIN, _PESSIMISTIC, _OPTIMISTIC = range(3)
_MAX_WEIGHTS_PER_CHUNK = 4_000_000


def bootstrap_metrics(task: Task, statistics: Any, group_ids: pd.Series | np.ndarray) -> Scores:
    """Returns each metric's samples, from the rows' sufficient `statistics`.

    Rows with the same `group_ids` are not independent, so they share a weight. The weights depend
    on nothing else, so two systems' samples are paired.
    """
    groups, row_count = pd.factorize(group_ids)[0], len(group_ids)
    statistics = sparse.csr_array((np.ones(row_count), (groups, np.arange(row_count)))) @ statistics
    group_count, generator, totals = statistics.shape[0], np.random.default_rng(0), []
    chunk_size = max(_MAX_WEIGHTS_PER_CHUNK // group_count, 1)
    for start in range(0, SAMPLE_COUNT, chunk_size):
        shape = min(chunk_size, SAMPLE_COUNT - start), group_count
        totals.append(generator.standard_exponential(shape) @ statistics)
    pseudo_rows = np.pad(task.create_pseudo_rows(statistics.sum(0)), [(1, 0), (0, 0)])
    weights = generator.standard_exponential((SAMPLE_COUNT, 1)) * row_count / group_count
    return task.compute_metrics(np.concatenate(totals) + weights * pseudo_rows[:, None])


def compute_interval(score: float, samples: np.ndarray) -> list[float]:
    """Returns the 95% interval: the widest bounds of any variant, which include `score`."""
    samples = samples[~np.isnan(samples).all(-1)]
    low, high = np.nanquantile(samples, [0.025, 0.975], axis=-1)
    return [float(low.min(initial=score)), float(high.max(initial=score))]


def compute_intervals(scores: Scores, samples: Scores) -> Scores:
    return {
        name: (compute_intervals if isinstance(x, dict) else compute_interval)(x, samples[name])
        for name, x in scores.items()
    }


def run_paired_test(
    score: float, samples: np.ndarray, reference: float, reference_samples: np.ndarray
) -> Scores:
    """Returns the `reference` score, the difference from it as `lead`, and a two-sided `p`."""
    variants = [_PESSIMISTIC, _OPTIMISTIC]
    differences = samples[variants] - reference_samples[variants[::-1]]
    tail_count = min((differences[0] <= 0).sum(), (differences[1] >= 0).sum())
    return {
        "score": reference,
        "interval": compute_interval(reference, reference_samples),
        "lead": score - reference,
        "lead_interval": compute_interval(score - reference, differences),
        "p": min(2 * (int(tail_count) + 1) / (SAMPLE_COUNT + 1), 1.0),
    }
