"""Estimates true label counts from predicted ones, by adjusted classify-and-count.

With `T` positives among `N` rows, a model predicts `T * tpr + (N - T) * fpr` positives on average.
An interval holds every `T` that is consistent with the predicted count, given its binomial noise
and the Jeffreys intervals of both rates. The three errors are combined by the method of variance
estimates recovery (MOVER), so nothing is sampled.

`counts` is always `[group, predicted label]`, and `confusion` is `[target label, predicted label]`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

MIN_LABELLED_ROWS = 10  # Of the counted labels, and of the other labels.
_Z, _TAIL_PROBABILITY = 1.96, 0.025
# The standard deviation of a rate's log odds between the labelled rows and the file. It allows for
# different texts, and for the difference between the fold models and the exported model.
_RATE_DRIFT = 0.2
_SCALED_COUNT_ERROR = 0.35  # The assumed relative error of a count that is scaled, not adjusted.
_EM_ITERATIONS, _EM_PRIOR_ROWS = 100, 10
_SAMPLE_MULTIPLIERS = (1, 1.5, 2, 3, 5, 10)


class Interval(NamedTuple):
    """Estimates and their 95% limits, as arrays of one shape."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _estimate_rate(rate: np.ndarray, row_count: np.ndarray) -> Interval:
    """Returns a Jeffreys interval, with `row_count` reduced to add the variance `_RATE_DRIFT`."""
    variance = 1 / (rate * row_count + 0.5) + 1 / ((1 - rate) * row_count + 0.5)
    row_count = row_count * variance / (variance + _RATE_DRIFT**2)
    shape = rate * row_count + 0.5, (1 - rate) * row_count + 0.5
    low, high = (special.betaincinv(*shape, x) for x in (_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY))
    return Interval(rate, np.minimum(low, rate), np.maximum(high, rate))


def _estimate_prevalences(confusion: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns each group's true label fractions, by expectation maximization."""
    prior = confusion.sum(1) / confusion.sum()
    likelihoods = (confusion + 1e-3) / (confusion + 1e-3).sum(1, keepdims=True)
    prevalences = np.tile(prior, (len(counts), 1))
    for _ in range(_EM_ITERATIONS):
        expected = prevalences * ((counts / (prevalences @ likelihoods)) @ likelihoods.T)
        prevalences = (expected + _EM_PRIOR_ROWS * prior) / (counts.sum(1) + _EM_PRIOR_ROWS)[
            :, None
        ]
    return prevalences


def _search_first(predicate: Callable[[np.ndarray], np.ndarray], stop: np.ndarray) -> np.ndarray:
    """Returns the first integers below `stop` that satisfy a monotonic `predicate`, or `stop`."""
    start = np.zeros_like(stop)
    while (start < stop).any():
        middle = (start + stop) // 2
        is_satisfied = predicate(middle) | (start == stop)
        start, stop = (
            np.where(is_satisfied, start, middle + 1),
            np.where(is_satisfied, middle, stop),
        )
    return start


def compare_groups(positives: np.ndarray, sizes: np.ndarray, significance: float) -> np.ndarray:
    """Returns 1 or -1 for a group whose rate is above or below the other groups', and otherwise 0.

    This is Fisher's exact test. `significance` is for all the groups together (Bonferroni).
    """
    total, positive_total = sizes.sum(), positives.sum()
    if not 0 < positive_total < total:
        return np.zeros_like(sizes)
    test_count = 1 if len(sizes) == 2 else len(sizes)  # Two groups make one comparison.
    threshold = significance / test_count / 2
    signs = np.sign(positives / sizes.clip(1) - positive_total / total).astype(int)
    # A tail is at least its first term, which is much faster to compute.
    is_candidate = stats.hypergeom.logpmf(positives, total, positive_total, sizes) < np.log(
        threshold
    )
    for index in np.flatnonzero(is_candidate):
        arguments = total, positive_total, sizes[index]
        lower_tail = stats.hypergeom.cdf(positives[index], *arguments)
        upper_tail = stats.hypergeom.sf(positives[index] - 1, *arguments)
        is_candidate[index] = min(lower_tail, upper_tail) < threshold
    return signs * is_candidate


class CountEstimator:
    """Estimates how many rows truly have one of a set of labels.

    Args:
        confusion: The model's confusion matrix on rows that it was not trained on.
        is_positive: Which labels are counted.

    Example:
        >>> estimator = CountEstimator(np.array([[50, 50], [20, 880]]), np.array([True, False]))
        >>> estimator.estimate_counts(np.array([[70, 930]])).value
        array([100])
    """

    def __init__(self, confusion: np.ndarray, is_positive: np.ndarray) -> None:
        has_rows = confusion.sum(1) > 0
        self._is_predicted_positive, self._is_positive = is_positive, is_positive[has_rows]
        self._confusion = confusion[has_rows]
        self._supports = self._confusion.sum(1)
        self._positive_rates = self._confusion[:, is_positive].sum(1) / self._supports
        self.positive_count = int(confusion[is_positive].sum())
        self.negative_count = int(confusion[~is_positive].sum())
        self.true_positive_count = int(confusion[is_positive][:, is_positive].sum())
        self.false_positive_count = int(confusion[~is_positive][:, is_positive].sum())

    def _is_measurable(self, multiplier: float) -> bool:
        """Returns whether `multiplier` times the labelled rows would separate the two rates."""
        sizes = multiplier * np.array([self.positive_count, self.negative_count])
        if sizes.min() < MIN_LABELLED_ROWS - 1e-9:
            return False
        predicted = multiplier * np.array([self.true_positive_count, self.false_positive_count])
        rates = _estimate_rate(predicted / sizes, sizes)
        return bool(rates.low[0] > rates.high[1])

    @property
    def is_measurable(self) -> bool:
        return self._is_measurable(1)

    def count_missing_rows(self) -> int | None:
        """Returns how many more labelled rows would make `is_measurable` true at the same rates.

        Returns `None` if the model must improve too.
        """
        minimum = MIN_LABELLED_ROWS / max(min(self.positive_count, self.negative_count), 1)
        multipliers = (max(minimum, 1) * x for x in _SAMPLE_MULTIPLIERS)
        multiplier = next(filter(self._is_measurable, multipliers), None)
        if multiplier is None:
            return None
        return math.ceil((multiplier - 1) * (self.positive_count + self.negative_count) - 1e-9)

    def _estimate_rates(self, counts: np.ndarray) -> tuple[Interval, Interval]:
        """Returns each group's true and false positive rates.

        They depend on the group's other labels: `neutral` causes more false `negative` predictions
        than `positive` does. The limits cover both the group's proportions and the labelled rows'.
        """
        prevalences = np.vstack([self._supports, _estimate_prevalences(self._confusion, counts)])

        def pool_rates(mask: np.ndarray) -> Interval:
            weights = prevalences[:, mask] / prevalences[:, mask].sum(1, keepdims=True)
            effective_size = 1 / (weights**2 / self._supports[mask]).sum(1)  # Kish's formula.
            rates = (weights @ self._positive_rates[mask]).clip(0, 1)
            rates, low, high = _estimate_rate(rates, effective_size)
            return Interval(rates[1:], np.minimum(low[0], low[1:]), np.maximum(high[0], high[1:]))

        return pool_rates(self._is_positive), pool_rates(~self._is_positive)

    def is_consistent(self, counts: np.ndarray) -> np.ndarray:
        """Returns whether any true count explains each group's predicted count."""
        tpr, fpr = self._estimate_rates(counts)
        sizes, predicted = counts.sum(1), counts[:, self._is_predicted_positive].sum(1)
        low = stats.binom.ppf(_TAIL_PROBABILITY, sizes, fpr.low)
        high = stats.binom.isf(_TAIL_PROBABILITY, sizes, tpr.high)
        return (low <= predicted) & (predicted <= high)

    def estimate_counts(self, counts: np.ndarray) -> Interval:
        """Returns each group's true count. Requires `is_measurable`."""
        tpr, fpr = self._estimate_rates(counts)
        sizes, predicted = counts.sum(1), counts[:, self._is_predicted_positive].sum(1)
        # Without clipping, a count below the expected false positives would give "0 to 0".
        predicted = predicted.clip(sizes * fpr.value, sizes * tpr.value)

        def compute_limit(positives: np.ndarray, sign: int) -> np.ndarray:
            """Returns the lower or upper limit of the predicted count, given the true count."""
            mean, squared_error = np.zeros((2, len(sizes)))
            for size, rate in (positives, tpr), (sizes - positives, fpr):
                limit = rate.high if sign > 0 else rate.low
                midpoint = (rate.value + limit) / 2  # A measured rate of 0 or 1 still has noise.
                variance = np.maximum(rate.value * (1 - rate.value), midpoint * (1 - midpoint))
                mean += size * rate.value
                squared_error += (size * (limit - rate.value)) ** 2 + _Z**2 * size * variance
            return mean + sign * (np.sqrt(squared_error.clip(0)) + 0.5)  # Continuity correction.

        low = _search_first(lambda x: compute_limit(x, 1) >= predicted, sizes)
        high = _search_first(lambda x: compute_limit(x + 1, -1) > predicted, sizes)
        estimates = (predicted - sizes * fpr.value) / (tpr.value - fpr.value).clip(1e-9)
        # An uncertain subtraction of false positives can leave 0 of 24 predictions. So it is
        # averaged, by inverse variance, with the count at the labelled rows' precision and recall.
        ratio = self.positive_count / (self.true_positive_count + self.false_positive_count)
        scaled = ratio * counts[:, self._is_predicted_positive].sum(1)
        variance = ((high - low) / (2 * _Z)) ** 2
        weights = variance / (variance + (_SCALED_COUNT_ERROR * scaled) ** 2).clip(1e-9)
        estimates += weights * (scaled - estimates)
        return Interval(np.rint(estimates).astype(int).clip(low, high), low, high)

    def compare_groups(self, counts: np.ndarray, significance: float) -> np.ndarray:
        """Returns the result of `compare_groups` for the true counts.

        The groups share the model's errors, so their predicted rates differ only if their true
        labels do. A difference is dropped if the other labels' proportions explain half of it.
        """
        counts = np.vstack([counts.sum(0), counts])
        sizes, predicted = counts.sum(1), counts[:, self._is_predicted_positive].sum(1)
        signs = compare_groups(predicted[1:], sizes[1:], significance)
        if not signs.any():
            return signs
        rates, (tpr, fpr) = predicted / sizes.clip(1), self._estimate_rates(counts)
        prevalence = np.clip(
            (rates[0] - fpr.value[0]) / (tpr.value - fpr.value).clip(1e-9)[0], 0, 1
        )
        expected = prevalence * tpr.value + (1 - prevalence) * fpr.value
        explained, observed = (signs * (x[1:] - x[0]) for x in (expected, rates))
        return signs * (explained < observed / 2)
