"""Assigns every training row to a micro-batch of one fixed shape, or of one of two.

Batches are balanced to hold nearly equal numbers of tokens, so one token capacity fits almost all
of them with little padding. The few that exceed it take further micro-batches of the same shape.
Which rows share a batch depends on neither the number of replicas nor the token budget.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

_ALIGNMENT = 16
_BALANCING_ROUNDS, _SWAP_CANDIDATES = 24, 32
# A padded slot costs a model's head about this fraction of what a token costs a transformer.
_HEAD_COST_PER_SLOT = 1 / 16
# A second shape doubles the compilation time, so it must reduce the cost to this fraction.
_MAX_TWO_SHAPE_COST = 0.6
_ACCUMULATION_COST = 1.05  # The cost of a step that accumulates gradients, over one that does not.

type MicroBatch = list[np.ndarray]  # Each replica's row indices.


class RowSizes(NamedTuple):
    """Each is `int[rows]`. The windows are `None` if the encoder computes its padding."""

    lengths: np.ndarray
    window_counts: np.ndarray | None = None
    window_lengths: np.ndarray | None = None

    def count_tokens(self, padded_length: int) -> np.ndarray:
        """Returns the tokens that the encoder computes for each row."""
        if self.window_counts is None:
            return np.full(len(self.lengths), padded_length)
        return self.window_counts * self.window_lengths


class Shape(NamedTuple):
    """The shape of one replica's shard of a micro-batch."""

    row_count: int
    length: int
    token_count: int  # The tokens that the encoder computes.
    sequence_count: int = 0  # Attention runs over this many packed sequences...
    sequence_length: int = 0  # ...of this length.


class ShapeGroup(NamedTuple):
    shape: Shape
    steps: list[list[MicroBatch]]


def _align_size(size: int | np.ndarray) -> np.ndarray:
    return -(-np.asarray(size) // _ALIGNMENT) * _ALIGNMENT


def _split_by_length(sizes: RowSizes, batch_size: int) -> list[np.ndarray]:
    """Returns all the rows, or the longest few batches of them and then the rest."""
    order = np.argsort(-sizes.lengths, kind="stable")
    boundaries = np.arange(batch_size, len(order), batch_size)
    if not len(boundaries):
        return [order]

    def estimate_cost(start: np.ndarray | int, end: np.ndarray | int) -> np.ndarray:
        slots = (end - start) * sizes.lengths[order[start]]
        if sizes.window_counts is None:
            return slots
        tokens = sizes.count_tokens(0)[order]
        cumulative = np.concatenate([[0], tokens.cumsum()])
        # A micro-batch's capacity is at least its longest row.
        minimum = (end - start) / batch_size * tokens[start]
        return (
            np.maximum(cumulative[end] - cumulative[start], minimum) + slots * _HEAD_COST_PER_SLOT
        )

    costs = estimate_cost(0, boundaries) + estimate_cost(boundaries, len(order))
    if costs.min() > _MAX_TWO_SHAPE_COST * estimate_cost(0, len(order)):
        return [order]
    return np.split(order, [boundaries[costs.argmin()]])


def _create_balanced_batches(
    rows: np.ndarray, tokens: np.ndarray, batch_size: int, random: np.random.Generator
) -> list[np.ndarray]:
    """Draws random batches, then swaps rows between heavy and light ones to equalize tokens."""
    rows = random.permutation(rows)
    full_count = len(rows) // batch_size
    batches, remainder = np.split(rows, [full_count * batch_size])
    batches = batches.reshape(full_count, batch_size)
    for _ in range(_BALANCING_ROUNDS if full_count > 1 else 0):
        batches = random.permuted(batches, axis=1)
        totals = tokens[batches].sum(1)
        order = np.argsort(totals, kind="stable")
        light, heavy = random.permutation(order[: full_count // 2]), order[-(full_count // 2) :]
        candidates = tokens[batches[:, :_SWAP_CANDIDATES]].astype(np.int32)
        deltas = candidates[heavy][:, :, None] - candidates[light][:, None]
        gaps = (totals[heavy] - totals[light]).astype(np.int32)
        new_gaps = np.abs(gaps[:, None] - 2 * deltas.reshape(len(gaps), -1))
        improved = new_gaps.min(1) < gaps
        heavy_column, light_column = np.divmod(new_gaps.argmin(1)[improved], candidates.shape[1])
        left, right = (heavy[improved], heavy_column), (light[improved], light_column)
        batches[left], batches[right] = batches[right], batches[left]
    return [*batches, remainder] if len(remainder) else list(batches)


def _split_into_shards(
    rows: np.ndarray, tokens: np.ndarray, shard_count: int, max_rows: int
) -> list[np.ndarray]:
    """Assigns each row, longest first, to the shard with the fewest tokens that is not full."""
    if shard_count == 1:
        return [rows]
    shards: list[list[int]] = [[] for _ in range(shard_count)]
    loads = [(0, index) for index in range(shard_count)]
    for row in rows[np.argsort(-tokens[rows], kind="stable")].tolist():
        load, index = heapq.heappop(loads)
        shards[index].append(row)
        if len(shards[index]) < max_rows:
            heapq.heappush(loads, (load + tokens[row], index))
    return [np.array(shard, int) for shard in shards]


def _choose_token_capacity(loads: np.ndarray, splits: int, minimum: int, maximum: int) -> int:
    """Returns the capacity at which an epoch computes the fewest tokens.

    `loads` holds each batch's largest shard when it is split into `splits` micro-batches.
    """
    candidates = np.unique(_align_size(loads.clip(minimum, max(minimum, maximum))))
    counts = np.ceil(splits * loads / candidates[:, None]).clip(min=splits)
    overhead = np.where(counts.max(1) > 1, _ACCUMULATION_COST, 1)
    return int(candidates[(candidates * counts.sum(1) * overhead).argmin()])


def _plan_group(
    rows: np.ndarray,
    sizes: RowSizes,
    batch_size: int,
    replica_count: int,
    token_budget: int,
    random: np.random.Generator,
) -> ShapeGroup:
    length = int(_align_size(sizes.lengths[rows].max()))
    tokens = sizes.count_tokens(length)
    batches = _create_balanced_batches(rows, tokens, batch_size, random)
    batch_size = len(batches[0])
    rows_in_budget = max(int(token_budget / tokens[rows].mean()), 1)
    splits = math.ceil(batch_size / replica_count / rows_in_budget)
    max_rows = math.ceil(batch_size / replica_count / splits)

    def get_max_load(shards: list[np.ndarray]) -> int:
        return max(tokens[shard].sum() for shard in shards)

    sharded = [_split_into_shards(x, tokens, splits * replica_count, max_rows) for x in batches]
    loads = np.array(list(map(get_max_load, sharded)))
    capacity = _choose_token_capacity(loads, splits, tokens[rows].max(), token_budget)
    steps = []
    for batch, shards in zip(batches, sharded, strict=True):
        while get_max_load(shards) > capacity:
            shards = _split_into_shards(batch, tokens, len(shards) + replica_count, max_rows)
        micro_batches = (
            shards[i : i + replica_count] for i in range(0, len(shards), replica_count)
        )
        steps.append([x for x in micro_batches if any(map(len, x))])
    if sizes.window_lengths is None:
        return ShapeGroup(Shape(max_rows, length, max_rows * length), steps)

    sequence_length = int(_align_size(sizes.window_lengths[rows].max()))
    shards = [shard for step in steps for micro_batch in step for shard in micro_batch]
    used = _pack_windows(shards, sizes, sequence_length).sequence.max() + 1
    count = max(int(used), math.ceil(capacity / sequence_length))
    return ShapeGroup(Shape(max_rows, length, capacity, count, sequence_length), steps)


def plan_shapes(
    sizes: RowSizes, batch_size: int, replica_count: int, token_budget: int, seed: int
) -> list[ShapeGroup]:
    """Returns one epoch's steps by shape. Rows of equal size may be permuted in them."""
    random = np.random.default_rng([seed, 2])
    return [
        _plan_group(rows, sizes, batch_size, replica_count, token_budget, random)
        for rows in _split_by_length(sizes, batch_size)
    ]


class _PackedWindows(NamedTuple):
    """Each is `int[windows]`."""

    shard: np.ndarray
    row: np.ndarray  # Within the shard.
    window: np.ndarray  # Within the row.
    length: np.ndarray
    sequence: np.ndarray
    offset: np.ndarray  # Within the sequence.


def _concatenate_ranges(counts: np.ndarray) -> np.ndarray:
    """`[2, 3]` gives `[0, 1, 0, 1, 2]`."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def _pack_windows(shards: list[np.ndarray], sizes: RowSizes, capacity: int) -> _PackedWindows:
    """Packs each shard's windows into sequences of `capacity` slots, by first fit decreasing."""
    assert sizes.window_counts is not None and sizes.window_lengths is not None
    rows, row_counts = np.concatenate(shards), np.array(list(map(len, shards)))
    counts = sizes.window_counts[rows]
    shard = np.arange(len(shards)).repeat(row_counts).repeat(counts)
    length = sizes.window_lengths[rows].repeat(counts)
    rank = np.empty_like(shard)
    rank[np.lexsort([-length, shard])] = _concatenate_ranges(np.bincount(shard))

    sequence, offset = np.zeros_like(shard), np.zeros_like(shard)
    loads, used = np.zeros((len(shards), rank.max() + 1), int), 0
    for windows in np.split(np.argsort(rank), np.bincount(rank).cumsum()[:-1]):
        fits = loads[shard[windows], : used + 1] + length[windows, None] <= capacity
        sequence[windows] = fits.argmax(1)
        index = shard[windows], sequence[windows]
        offset[windows] = loads[index]
        loads[index] += length[windows]
        used = max(used, int(sequence[windows].max()) + 1)
    row = _concatenate_ranges(row_counts).repeat(counts)
    return _PackedWindows(shard, row, _concatenate_ranges(counts), length, sequence, offset)


def create_window_layouts(
    shards: list[np.ndarray], sizes: RowSizes, shape: Shape, max_length: int
) -> np.ndarray:
    """Returns the `layout`s for `split_windows`, as `int32[shards, sequences, length, 3]`."""
    layouts = np.zeros((len(shards), shape.sequence_count, shape.sequence_length, 3), np.int32)
    layouts[..., 2] = max_length
    if any(map(len, shards)):
        windows = _pack_windows(shards, sizes, shape.sequence_length)
        shard, row, window, _, sequence, offset = (x.repeat(windows.length) for x in windows)
        position = _concatenate_ranges(windows.length)
        layouts[shard, sequence, offset + position] = np.stack([row, window, position], 1)
    return layouts
