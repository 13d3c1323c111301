"""Fits confidence calibration and decision offsets on held-out predictions."""

from typing import Any

import numpy as np
from scipy import optimize, special

from tf_sentiment.tasks.metrics import compute_aspect_f1

_SEARCH_STEPS = (-1.0, -0.5, -0.25, 0.25, 0.5, 1.0)
_OFFSET_L2_PENALTY = 0.004  # In macro F1.
_ROWS_FOR_OFFSETS = 300  # On fewer, the penalty grows, since a few lucky rows can move macro F1.
_L2_PENALTY = 2.0  # In nats. It keeps a fit on few rows close to the identity.


def _compute_log_loss(log_odds: np.ndarray, is_correct: np.ndarray, weights: Any = 1.0) -> float:
    return float((weights * np.logaddexp(0, np.where(is_correct, -log_odds, log_odds))).sum())


def fit_temperature(logits: np.ndarray, true_ids: np.ndarray) -> float:
    """Calibrates the top class's probability. `logits` is `[prediction, class]`.

    Ignoring a rare class is nearly always correct, so that alone would justify any confidence. The
    temperature therefore falls below 1 only as far as it also does with the classes balanced.
    """
    is_correct, sorted_logits = logits.argmax(1) == true_ids, np.sort(logits, 1)

    def fit_weighted(weights: Any) -> float:
        def compute_objective(log_temperature: float) -> float:
            scaled = sorted_logits / np.exp(log_temperature)
            log_odds = scaled[:, -1] - special.logsumexp(scaled[:, :-1], 1)
            loss = _compute_log_loss(log_odds, is_correct, weights)
            return loss + _L2_PENALTY * log_temperature**2

        return float(np.exp(optimize.minimize_scalar(compute_objective, bounds=(-3, 3)).x))

    counts = np.bincount(true_ids)
    if np.count_nonzero(counts) < 2:  # A constant model would be perfect on these rows.
        return round(max(fit_weighted(1.0), 1.0), 4)
    balanced = fit_weighted(len(true_ids) / (np.count_nonzero(counts) * counts[true_ids]))
    return round(max(fit_weighted(1.0), min(balanced, 1.0)), 4)


def fit_platt(log_odds: np.ndarray, is_correct: np.ndarray) -> list[float]:
    """Returns Platt scaling's slope, which is positive, and its offset."""

    def compute_objective(x: np.ndarray) -> float:
        return _compute_log_loss(np.exp(x[0]) * log_odds + x[1], is_correct) + _L2_PENALTY * x @ x

    log_slope, offset = optimize.minimize(compute_objective, np.zeros(2)).x
    return [round(float(np.exp(log_slope)), 4), round(float(offset), 4)]


def fit_offsets(logits: np.ndarray, true_ids: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns `[aspect, class]` logit offsets that raise macro F1, by coordinate search.

    `logits` is `[row, aspect, class]`, and `counts` is the training split's `[aspect, class]`.
    Independent offsets would overfit, so each is a per-class bias minus a common multiple of the
    class's log frequency.
    """
    log_priors = np.log((counts + 1) / (counts + 1).max(1, keepdims=True)) * (counts > 0)
    # Dividing by 3 gives all the basis vectors a similar scale.
    basis = np.stack([-log_priors / 3, *(np.eye(counts.shape[1])[:, None] * (counts > 0))])
    penalty_weight = _OFFSET_L2_PENALTY * max(_ROWS_FOR_OFFSETS / len(logits), 1) ** 2

    def compute_objective(parameters: np.ndarray) -> float:
        predicted_ids = (logits + np.tensordot(parameters, basis, 1)).argmax(-1)
        penalty = penalty_weight * np.square(parameters).sum()
        return np.nanmean(compute_aspect_f1(true_ids, predicted_ids)) - penalty

    best = np.zeros(len(basis))
    for axis in [*np.eye(len(basis))] * 2:
        best = max([best, *(best + step * axis for step in _SEARCH_STEPS)], key=compute_objective)
    return np.tensordot(best, basis, 1)
