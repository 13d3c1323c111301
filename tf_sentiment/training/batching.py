"""Loads each step's rows as padded arrays. Their order depends only on the seed and the epoch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_sentiment.encoders.sliding_window import measure_windows
from tf_sentiment.layers.ops.packing import round_up
from tf_sentiment.tasks.task import Examples
from tf_sentiment.training import fixed_shapes
from tf_sentiment.training.fixed_shapes import MicroBatch, RowSizes, Shape
from tf_sentiment.training.schedule import Schedule

MAX_STEPS_PER_CALL = 32
# An optional feature: the probability that an epoch includes the row, on a CPU.
SAMPLING_PROBABILITY = "sampling_probability"
_BATCHES_PER_SORTING_POOL = 50

type Arrays = dict[str, np.ndarray]


class Batch(NamedTuple):
    """One step's rows. The gradients of its micro-batches are summed."""

    row_count: int
    micro_batches: list[MicroBatch]
    seeds: list[np.ndarray]  # Each replica's dropout seed, for each micro-batch.
    shape: Shape | None


def make_epoch_batches(
    lengths: np.ndarray, batch_size: int, seed: int, epoch: int
) -> list[np.ndarray]:
    """Returns row indices that cover every row once. Each batch is sorted by length."""
    random = np.random.default_rng([seed, epoch])
    order = random.permutation(len(lengths))
    batches = []
    pool_size = batch_size * _BATCHES_PER_SORTING_POOL
    for pool in np.split(order, range(pool_size, len(order), pool_size)):
        sorted_rows = pool[np.argsort(lengths[pool], kind="stable")]
        batches += np.split(sorted_rows, range(batch_size, len(sorted_rows), batch_size))
    return [batches[index] for index in random.permutation(len(batches))]


def split_to_budget(rows: np.ndarray, lengths: np.ndarray, token_budget: int) -> list[np.ndarray]:
    """Halves a sorted batch until each micro-batch fits. Halving limits the number of shapes."""
    if len(rows) == 1 or len(rows) * lengths[rows[-1]] <= token_budget:
        return [rows]
    halves = np.array_split(rows, 2)
    return [x for half in halves for x in split_to_budget(half, lengths, token_budget)]


class BatchLoader:
    """Batches of rows of similar length, each micro-batch padded to its longest row.

    With `SAMPLING_PROBABILITY`, an epoch keeps its steps and has smaller batches of sampled rows.
    Each is weighted by the inverse of its probability, which preserves the expected gradient.
    """

    def __init__(
        self, examples: Examples, schedule: Schedule, replica_count: int, token_budget: int
    ) -> None:
        self._schedule, self._replica_count = schedule, replica_count
        self.token_budget = token_budget
        # A ragged feature has a value for each token, so all share the row splits.
        self._ragged = {
            name: x.values.numpy() for name, x in examples.items() if isinstance(x, tf.RaggedTensor)
        }
        self._dense = {k: np.asarray(x) for k, x in examples.items() if k not in self._ragged}
        splits = examples["token_ids"].row_splits.numpy()
        self._starts, self.lengths = splits[:-1], np.diff(splits)
        self._probabilities = self._dense.pop(SAMPLING_PROBABILITY, np.ones(len(self.lengths)))
        self._epoch_steps: list[tuple[list[MicroBatch], Shape | None]] = []
        self._is_selected, self._epoch = np.ones(len(self.lengths), bool), -1

    def select_rows(self, mask: np.ndarray) -> None:
        """Restricts training to the rows of `mask`."""
        if mask is not self._is_selected:
            self._is_selected, self._epoch = mask, -1

    def _count_epoch_steps(self) -> int:
        return math.ceil(np.count_nonzero(self._is_selected) / self._schedule.batch_size)

    def _plan_epoch(self, epoch: int) -> list[tuple[list[MicroBatch], Shape | None]]:
        replicas, schedule = self._replica_count, self._schedule

        def split_batch(rows: np.ndarray) -> list[MicroBatch]:
            chunks = split_to_budget(rows, self.lengths, self.token_budget * replicas)
            return [[chunk[replica::replicas] for replica in range(replicas)] for chunk in chunks]

        rows = np.flatnonzero(self._is_selected)
        batch_size = math.ceil(schedule.batch_size * self._probabilities[rows].mean())
        # Order sampling gives every batch one size, and each further size would be compiled.
        draws = np.random.default_rng([schedule.seed, epoch, 2]).random(len(rows))
        order = np.argsort(draws / self._probabilities[rows])
        rows = np.sort(rows[order[: batch_size * self._count_epoch_steps()]])
        batches = make_epoch_batches(self.lengths[rows], batch_size, schedule.seed, epoch)
        return [(split_batch(rows[indices]), None) for indices in batches]

    def get_batch(self, completed_steps: int) -> Batch:
        """Returns the batch that follows `completed_steps` steps."""
        epoch, index = divmod(completed_steps, self._count_epoch_steps())
        if epoch != self._epoch:
            self._epoch, self._epoch_steps = epoch, self._plan_epoch(epoch)
        micro_batches, shape = self._epoch_steps[index]
        random = np.random.default_rng([self._schedule.seed, epoch, index, 1])
        seeds = [random.integers(2**31, size=self._replica_count) for _ in micro_batches]
        row_count = sum(len(shard) for shards in micro_batches for shard in shards)
        return Batch(row_count, micro_batches, seeds, shape)

    def _load_shards(
        self,
        shards: Sequence[np.ndarray],
        weights: Sequence[float],
        seeds: Sequence[int],
        row_capacity: int,
        length: int,
    ) -> Arrays:
        """Returns `[shard, row, ...]` features, each row's `weight` in the loss, and `seed`."""
        is_real = np.arange(row_capacity) < np.array(list(map(len, shards)))[:, None]
        # Pad to row_capacity with zero-weight copies of the shortest row, whose loss is finite.
        rows = np.full(is_real.shape, self.lengths.argmin())
        rows[is_real] = np.concatenate(shards)
        mask = np.arange(length) < self.lengths[rows][..., None]
        tokens = (self._starts[rows][..., None] + np.arange(length))[mask]
        arrays = {name: x[rows] for name, x in self._dense.items()}
        for name, values in self._ragged.items():
            arrays[name] = np.zeros(mask.shape, values.dtype)
            arrays[name][mask] = values[tokens]
        return arrays | {
            "padding_mask": mask,
            "weight": (is_real & self._is_selected[rows]) * np.array(weights, np.float32)[:, None],
            "seed": np.array(seeds, np.int32),
        }

    def load_micro_batch(self, batch: Batch, index: int, replica: int) -> Arrays:
        """Returns one replica's rows, padded to one of few lengths."""
        rows = batch.micro_batches[index][replica]
        length = int(round_up(self.lengths[rows].max(initial=self.lengths.min()), 8, 4))
        all_rows = np.concatenate([shard for shards in batch.micro_batches for shard in shards])
        weight, seed = 1 / np.sum(1 / self._probabilities[all_rows]), batch.seeds[index][replica]
        arrays = self._load_shards([rows], [weight], [seed], len(rows) or 1, length)
        arrays["weight"][0, : len(rows)] /= self._probabilities[rows]
        return {name: x[0] for name, x in arrays.items()}


class FixedShapeBatchLoader(BatchLoader):
    """Batches of equal token counts, in the one or two shapes that `fixed_shapes` plans.

    `max_length` is the window length of an encoder that packs its tokens, or else `None`.
    """

    def __init__(
        self,
        examples: Examples,
        schedule: Schedule,
        replica_count: int,
        token_budget: int,
        max_length: int | None,
    ) -> None:
        super().__init__(examples, schedule, replica_count, token_budget)
        self._max_length, self._sizes = max_length, RowSizes(self.lengths)
        if max_length:
            second_lengths = np.add.reduceat(self._ragged["segment_ids"], self._starts, dtype="i4")
            with tf.device("CPU"):
                windows = measure_windows(self.lengths, second_lengths, max_length)
                counts, lengths = np.asarray(windows.windows), np.asarray(windows.window_length)
            self._sizes = RowSizes(self.lengths, counts, lengths)
        self.groups = fixed_shapes.plan_shapes(
            self._sizes, schedule.batch_size, replica_count, token_budget, schedule.seed
        )

    def _count_epoch_steps(self) -> int:
        """Rows that are not selected stay in their batches with no weight, so no shape changes."""
        return self._schedule.steps_per_epoch

    def _plan_epoch(self, epoch: int) -> list[tuple[list[MicroBatch], Shape | None]]:
        """Permutes rows of equal size and shuffles the steps, which preserves every shape."""
        random = np.random.default_rng([self._schedule.seed, epoch])
        keys = [x for x in self._sizes if x is not None]
        substitutes = np.empty(len(self.lengths), int)
        substitutes[np.lexsort(keys)] = np.lexsort([random.random(len(self.lengths)), *keys])
        # Steps of one shape stay together, since a device call runs only one shape.
        calls = [
            [([[substitutes[x] for x in shards] for shards in steps[i]], shape) for i in indices]
            for shape, steps in self.groups
            for indices in np.array_split(
                random.permutation(len(steps)), math.ceil(len(steps) / MAX_STEPS_PER_CALL)
            )
        ]
        return [step for index in random.permutation(len(calls)) for step in calls[index]]

    def load_batches(self, batches: Sequence[Batch], iterations: int, replica: int) -> Arrays:
        """Stacks one replica's micro-batches, and pads them with empty ones to `iterations`."""
        shape = batches[0].shape
        assert shape is not None
        entries = [
            (shards[replica], 1 / batch.row_count, seeds[replica])
            for batch in batches
            for shards, seeds in zip(batch.micro_batches, batch.seeds, strict=True)
        ]
        entries += [(np.zeros(0, int), 0.0, 0)] * (iterations - len(entries))
        shards, weights, seeds = map(list, zip(*entries, strict=True))
        arrays = self._load_shards(shards, weights, seeds, shape.row_count, shape.length)
        if self._max_length:
            arrays["token_capacity"] = np.zeros((iterations, shape.token_count, 0), np.int32)
            arrays["window_layout"] = fixed_shapes.create_window_layouts(
                shards, self._sizes, shape, self._max_length
            )
        return arrays
