"""Metrics for labels that are ordered numbers, such as 1 to 5 stars."""

import re
from collections.abc import Sequence

import numpy as np

from tf_sentiment.datasets.labels import normalize_label

_RATING = re.compile(r"(-?\d{1,6}(?:[.,]\d+)?) ?(?:stars?|星|分)?")
_MIN_RATING_COUNT = 3  # Two labels have no order that accuracy does not already measure.


def parse_ratings(labels: Sequence[str]) -> np.ndarray | None:
    """Returns each label's value, or `None` unless the labels are distinct numbers."""
    matches = [_RATING.fullmatch(normalize_label(label)) for label in labels]
    values = [float(match[1].replace(",", ".")) for match in matches if match]
    return np.array(values) if len(set(values)) == len(labels) >= _MIN_RATING_COUNT else None


def compute_rating_errors(true_values: np.ndarray, predicted_values: np.ndarray) -> np.ndarray:
    """Returns `[row, 2]`: the absolute and the squared error."""
    return np.abs(true_values - predicted_values)[:, None] ** [1, 2]


def compute_rating_metrics(
    ratings: np.ndarray, true_counts: np.ndarray, predicted_counts: np.ndarray, errors: np.ndarray
) -> dict[str, np.ndarray]:
    """The counts are `[..., label]`, and `errors` is the sum of `compute_rating_errors`.

    Kappa is NaN if every label and prediction is the same rating.
    """
    row_count, squared_distances = true_counts.sum(-1), np.subtract.outer(ratings, ratings) ** 2
    expected_disagreement = (true_counts @ squared_distances * predicted_counts).sum(-1) / row_count
    with np.errstate(invalid="ignore"):
        kappa = 1 - errors[..., 1] / expected_disagreement
    return {"mean_absolute_error": errors[..., 0] / row_count, "quadratic_kappa": kappa}
