"""Metrics, computed on decoded predictions."""

from typing import Any

import numpy as np
from scipy import sparse

MIN_CLASS_ROWS = 10  # To measure a class. Fewer leave its recall uncertain by over 0.3 either way.
_ROWS_TO_EXCLUDE_CLASS = 1000
_EPSILON = 1e-12


def compute_jaccard(target: str, prediction: str) -> float:
    """Returns the Jaccard index of the lower-cased word sets, which is 1 if both are empty."""
    left, right = set(target.lower().split()), set(prediction.lower().split())
    return len(left & right) / len(left | right) if left or right else 1.0


def compute_masked_mean(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Averages over the last axis. The result is NaN where `mask` is all false."""
    with np.errstate(invalid="ignore"):
        return np.where(mask, values, 0).sum(-1) / mask.sum(-1)


def count_class_outcomes(true_ids: np.ndarray, predicted_ids: np.ndarray, class_count: int) -> Any:
    """Returns each row's true, predicted and correct class counts for each label column.

    The ids are `[row, label column]`, and a true id of -1 is ignored. The result is sparse, and
    flattens `[row, label column, 3, class]` to two axes.
    """
    rows, columns = np.nonzero(true_ids >= 0)
    true, predicted = true_ids[rows, columns], predicted_ids[rows, columns]
    indices = [(3 * columns + i) * class_count + x for i, x in enumerate((true, predicted, true))]
    values = np.concatenate([np.ones(2 * len(rows)), true == predicted])
    shape = len(true_ids), true_ids.shape[1] * 3 * class_count
    return sparse.csr_array((values, (np.tile(rows, 3), np.concatenate(indices))), shape)


def find_possible_classes(true_counts: np.ndarray) -> np.ndarray:
    """Returns which of `[label column, class]` may occur. A small set may miss a rare class."""
    return (true_counts > 0) | (true_counts.sum(-1, keepdims=True) < _ROWS_TO_EXCLUDE_CLASS)


def split_class_counts(totals: np.ndarray, class_count: int) -> np.ndarray:
    """Returns the true, predicted and correct counts, each `[..., label column, class]`."""
    return np.moveaxis(totals.reshape(*totals.shape[:-1], -1, 3, class_count), -2, 0)


def compute_precision_recall_f1(true: Any, predicted: Any, correct: Any) -> dict[str, Any]:
    """Takes each class's counts of true labels, of predictions and of correct predictions."""
    return {
        "precision": correct / np.maximum(predicted, _EPSILON),
        "recall": correct / np.maximum(true, _EPSILON),
        "f1": 2 * correct / np.maximum(true + predicted, _EPSILON),
    }


def compute_class_metrics(totals: np.ndarray, class_count: int) -> dict[str, np.ndarray]:
    """Returns `[..., label column]`. The means omit a class that is neither true nor predicted."""
    true, predicted, correct = split_class_counts(totals, class_count)
    per_class, occurs = compute_precision_recall_f1(true, predicted, correct), true + predicted > 0
    return {
        "accuracy": correct.sum(-1) / np.maximum(true.sum(-1), _EPSILON),
        "precision": compute_masked_mean(per_class["precision"], occurs),
        "recall": compute_masked_mean(per_class["recall"], occurs),
        "macro_f1": compute_masked_mean(per_class["f1"], occurs),
    }


def compute_aspect_f1(true_ids: np.ndarray, predicted_ids: np.ndarray) -> np.ndarray:
    """Returns each column's macro F1 over its labelled rows, or NaN if it has none."""
    class_count = max(true_ids.max(), predicted_ids.max()) + 1
    totals = count_class_outcomes(true_ids, predicted_ids, class_count).sum(0)
    return compute_class_metrics(totals, class_count)["macro_f1"]
