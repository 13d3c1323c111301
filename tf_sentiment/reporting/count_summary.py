"""Turns predicted counts into the estimates and significant differences that a report states."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_sentiment.reporting import quantification
from tf_sentiment.reporting.quantification import CountEstimator, Interval

SIGNIFICANCE = 0.05  # For all the comparisons between groups on a page.
_MONTH_PATTERN = re.compile(r"(\d{4})-(0[1-9]|1[0-2])")


class Estimate(NamedTuple):
    """One target's count in the file or a group. An unmeasured one repeats `predicted`."""

    size: int
    predicted: int
    value: int
    low: int
    high: int
    difference: int  # 1 or -1 if significantly above or below the other groups, otherwise 0.


@dataclasses.dataclass(frozen=True)
class Target:
    """A set of labels to count in one label column.

    Attributes:
        name: The aspect or label.
        counts: The predicted counts, `[group, label]`.
        is_positive: Which labels are counted.
        estimator: `None` if the model's error rates are unknown, or the counts are exact.
        is_exact: Whether the labels are inputs, not predictions.
        is_compared: Whether groups are tested for differences.
    """

    name: str
    counts: np.ndarray
    is_positive: np.ndarray
    estimator: CountEstimator | None
    is_exact: bool
    is_compared: bool


@dataclasses.dataclass(frozen=True)
class Summary:
    """A target's estimates. `trend` is the `difference` of the later half of the months."""

    target: Target
    is_measured: bool
    total: Estimate
    groups: list[Estimate]
    trend: int


def parse_months(group_names: Sequence[str]) -> dict[int, int]:
    """Returns months since year 0 by group index, or nothing unless most groups are months."""
    matches = enumerate(map(_MONTH_PATTERN.fullmatch, group_names))
    months = {index: int(x[1]) * 12 + int(x[2]) - 1 for index, x in matches if x}
    return months if len(months) > max(len(group_names) / 2, 1) else {}


def split_months(months: dict[int, int]) -> tuple[list[int], list[int]]:
    """Returns the group indices of the earlier and the later half."""
    indices = sorted(months, key=months.__getitem__)
    return indices[: len(indices) // 2], indices[len(indices) // 2 :]


def _is_measured(target: Target) -> bool:
    estimator, total = target.estimator, target.counts.sum(0, keepdims=True)
    if estimator is None:
        return target.is_exact
    return estimator.is_measurable and bool(estimator.is_consistent(total)[0])


def _compare_groups(target: Target, counts: np.ndarray, significance: float) -> np.ndarray:
    if target.estimator:
        return target.estimator.compare_groups(counts, significance)
    positives = counts[:, target.is_positive].sum(1)
    return quantification.compare_groups(positives, counts.sum(1), significance)


def summarize_targets(targets: Sequence[Target], months: dict[int, int]) -> list[Summary]:
    """Estimates each target in the file and in every group. `months` is from `parse_months`."""
    measured = list(map(_is_measured, targets))
    test_count = sum(x.is_compared and y for x, y in zip(targets, measured, strict=True))
    significance = SIGNIFICANCE / max(test_count, 1) / (2 if months else 1)
    summaries = []
    for target, is_measured in zip(targets, measured, strict=True):
        counts = np.vstack([target.counts.sum(0), target.counts])
        predicted = counts[:, target.is_positive].sum(1)
        interval, signs = Interval(predicted, predicted, predicted), np.zeros_like(predicted)
        trend = 0
        if is_measured and target.estimator:
            interval = target.estimator.estimate_counts(counts)
        if is_measured and target.is_compared:
            signs[1:] = _compare_groups(target, target.counts, significance)
            if months:
                halves = np.stack([target.counts[x].sum(0) for x in split_months(months)])
                trend = int(_compare_groups(target, halves, significance)[1])
        rows = np.stack([counts.sum(1), predicted, *interval, signs], 1).tolist()
        total, *groups = map(Estimate._make, rows)
        summaries.append(Summary(target, is_measured, total, groups, trend))
    return summaries


def rank_summaries(summaries: Sequence[Summary], group_index: int | None = None) -> list[Summary]:
    """Sorts the measured ones by descending estimate. The others follow in their given order."""

    def get_sort_key(summary: Summary) -> tuple[int, int]:
        estimate = summary.total if group_index is None else summary.groups[group_index]
        return (-estimate.value, -estimate.predicted) if summary.is_measured else (1, 0)

    return sorted(summaries, key=get_sort_key)


def find_top_summaries(summaries: Sequence[Summary]) -> list[Summary]:
    """Returns the highest measured estimate, and those whose intervals reach its interval."""
    ranked = [x for x in rank_summaries(summaries) if x.is_measured]
    return [x for x in ranked if x.total.high >= ranked[0].total.low]


def list_differences(summaries: Sequence[Summary]) -> list[tuple[Summary, int]]:
    """Returns the summary and group index of each difference: increases first, largest first."""

    def get_sort_key(pair: tuple[Summary, int]) -> tuple[int, float]:
        total, group = pair[0].total, pair[0].groups[pair[1]]
        return -group.difference, -abs(group.value - total.value * group.size / total.size)

    pairs = [(x, index) for x in summaries for index, y in enumerate(x.groups) if y.difference]
    return sorted(pairs, key=get_sort_key)
