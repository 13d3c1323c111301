"""Times predict functions in alternating turns, so that all see the same machine load."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Protocol

from experiments.benchmarks.processes import Result, measure_seconds
from tf_sentiment.core.errors import UserError

Rows = list[tuple[str, ...]]  # A text, and for spans its sentiment.
_ROUND_COUNT, _SINGLE_ROW_CALLS_PER_ROUND = 5, 12
_BATCH_SIZES, _MAX_TRIAL_ROWS = (8, 32), 128
_PAUSE_SECONDS = 0.25  # OpenMP's idle threads busy-wait for up to 0.2 s.


class BatchedFunction(Protocol):
    def __call__(self, rows: Rows, batch_size: int) -> Any: ...


def predict_by_length(
    predict_batch: Callable[[Rows], Iterable[Any]], rows: Rows, batch_size: int
) -> list[Any]:
    """Predicts batches of similar length, and returns the predictions in the order of `rows`."""
    order = sorted(range(len(rows)), key=lambda index: len(rows[index][0]))
    predictions: dict[int, Any] = {}
    for start in range(0, len(rows), batch_size):
        batch = order[start : start + batch_size]
        predictions.update(zip(batch, predict_batch([rows[i] for i in batch]), strict=True))
    return [predictions[index] for index in range(len(rows))]


def split_rounds(rows: Rows) -> list[Rows]:
    """Returns disjoint rows for the untimed trial, then for each round, so that no cache helps."""
    count = _ROUND_COUNT + 1
    if len(rows) < count:
        raise UserError(
            f"Timing needs {count} rows that pass through the encoder, not {len(rows)}. Pass a "
            "larger --test_file or --rows."
        )
    trial_rows, *rounds = (rows[index::count] for index in range(count))
    return [trial_rows[:_MAX_TRIAL_ROWS], *rounds]


def choose_batch_size(predict: BatchedFunction, rows: Rows) -> int:
    predict(rows[: _BATCH_SIZES[0]], _BATCH_SIZES[0])  # The first call is slower at any size.
    return min(_BATCH_SIZES, key=lambda size: measure_seconds(partial(predict, rows, size)))


def _time_turn(predict: Callable[[Rows], Any], rows: Rows) -> tuple[float, float]:
    """Returns the seconds for all `rows`, and the median seconds for one."""
    time.sleep(_PAUSE_SECONDS)
    seconds = measure_seconds(partial(predict, rows))
    calls = (partial(predict, [row]) for row in rows[:_SINGLE_ROW_CALLS_PER_ROUND])
    return seconds, statistics.median(map(measure_seconds, calls))


def time_systems(systems: Mapping[str, Callable[[Rows], Any]], rounds: list[Rows]) -> Result:
    """Returns each system's speed, and each round's speed-up over `peer`, with their median."""
    turns = [{name: _time_turn(x, rows) for name, x in systems.items()} for rows in rounds]
    results: Result = {}
    for name in systems:
        seconds, latencies = zip(*(turn[name] for turn in turns), strict=True)
        results[name] = {
            "rows_per_second": round(sum(map(len, rounds)) / sum(seconds), 2),
            "milliseconds_for_one": round(1000 * statistics.median(latencies), 2),
        }
    for name in systems.keys() - {"peer"}:
        for index, key in enumerate(("times_faster", "times_faster_for_one")):
            ratios = [round(turn["peer"][index] / turn[name][index], 3) for turn in turns]
            results[name] |= {key: statistics.median(ratios), f"{key}_by_round": ratios}
    return results
