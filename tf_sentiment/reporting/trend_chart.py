"""Lays out a chart of rates by month, which a template draws as inline SVG."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from tf_sentiment.reporting.count_summary import Estimate

_MAX_TICKS = 4
_AXIS_LIMITS = (0.01, 0.02, 0.04, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0)


def _format_month(month: int) -> str:
    return f"{month // 12:04}-{month % 12 + 1:02}"


def build_trend_chart(estimates: Sequence[Estimate], months: dict[int, int]) -> dict[str, Any]:
    """Returns positions in percent of the plot area. A month without texts breaks the line.

    Args:
        estimates: By group index.
        months: The result of `parse_months`.
    """
    first, last = min(months.values()), max(months.values())
    by_month = {month: estimates[index] for index, month in months.items() if estimates[index].size}
    # The axis fits the typical interval, so that one month with few texts does not flatten it.
    highs = sorted(x.high / x.size for x in by_month.values()) or [0]
    peak = max([highs[len(highs) * 3 // 4], *(x.value / x.size for x in by_month.values())])
    limit = next(x for x in _AXIS_LIMITS if x >= peak)

    def get_x(month: int) -> float:
        return round(100 * (month - first + 0.5) / (last - first + 1), 2)

    points = {
        month: {"x": get_x(month), "month": _format_month(month), "estimate": estimate}
        | {
            name: round(100 - 100 * min(getattr(estimate, name) / estimate.size / limit, 1.05), 2)
            for name in ("value", "low", "high")
        }
        for month, estimate in sorted(by_month.items())
    }
    tick_months = range(first, last + 1, math.ceil((last - first + 1) / _MAX_TICKS))
    return {
        "limit": limit,
        "points": list(points.values()),
        "segments": [(points[x], points[y]) for x, y in itertools.pairwise(points) if y == x + 1],
        "ticks": [(get_x(month), _format_month(month)) for month in tick_months],
    }
