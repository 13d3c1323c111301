"""Runs many training steps in one call to an accelerator, compiled by XLA for fixed shapes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_sentiment.core.errors import UserError
from tf_sentiment.encoders.encoder import LAYER_NAME
from tf_sentiment.layers.ops.jit import JitOptions, align_function_names, jit_scope
from tf_sentiment.settings import DeviceSettings
from tf_sentiment.tasks.task import Examples
from tf_sentiment.training.batching import MAX_STEPS_PER_CALL, Batch, FixedShapeBatchLoader
from tf_sentiment.training.distributed import WorkerGroup
from tf_sentiment.training.fixed_shapes import Shape
from tf_sentiment.training.runner import OutOfMemoryError, Runner, StepResult
from tf_sentiment.training.schedule import Schedule
from tf_sentiment.training.tpu import get_step_scope
from tf_sentiment.training.train_step import Controls, LossAndGradients, TrainStep


class CompiledRunner(Runner):
    """Runs a loop over stacked micro-batches on the device, and synchronizes once at its end.

    On one device the whole loop is one XLA program. Between replicas, the gradients and the update
    are a program each, around the all-reduce. The loop's length is fixed, so that a GPU never waits
    for the host to evaluate its condition. The steps between two validations or checkpoints are
    divided evenly among calls, so that few iterations are empty.
    """

    def __init__(
        self,
        step: TrainStep,
        examples: Examples,
        schedule: Schedule,
        settings: DeviceSettings,
        workers: WorkerGroup,
    ) -> None:
        super().__init__(step, examples, schedule, settings, workers)
        self._is_one_program = self._strategy is tf.distribute.get_strategy()
        self._accumulators: list[tf.Variable] = []

    def _plan_batches(self, token_budget: int) -> None:
        model, replica_count = self.step.model, self._strategy.num_replicas_in_sync
        is_packed = "window_layout" in model.input
        max_length = model.get_layer(LAYER_NAME).max_length if is_packed else None
        self._batches = FixedShapeBatchLoader(
            self._examples, self._schedule, replica_count, token_budget, max_length
        )
        self._iterations: dict[Shape, int] = {}
        self._graphs: dict[tuple[Shape, bool], Any] = {}
        groups, min_interval = self._batches.groups, min(self._schedule.intervals)
        for shape, steps in groups:
            counts = np.array(list(map(len, steps)))
            interval = min_interval if len(groups) == 1 else min(min_interval, len(steps))
            steps_per_call = math.ceil(interval / math.ceil(interval / MAX_STEPS_PER_CALL))
            iterations = math.ceil(steps_per_call * counts.mean())
            self._iterations[shape] = max(iterations, int(counts.max()))
        self._needs_accumulators = any(len(step) > 1 for _, steps in groups for step in steps)

    def _create_accumulators(self) -> list[tf.Variable]:
        """Returns a variable on each replica for the loss and for each gradient."""
        with self._strategy.scope():
            return [
                tf.Variable(
                    tf.zeros(shape),
                    trainable=False,
                    synchronization=tf.VariableSynchronization.ON_READ,
                    aggregation=tf.VariableAggregation.SUM,
                )
                for shape in [(), *(x.shape for x in self.step.variables)]
            ]

    def _add_accumulated(self, local: LossAndGradients, ends_step: tf.Tensor) -> LossAndGradients:
        """Adds the step's earlier micro-batches, and keeps the sum unless the step ends."""
        if not self._accumulators:
            return local
        totals = []
        for accumulator, x in zip(self._accumulators, tf.nest.flatten(local), strict=True):
            totals.append(accumulator + x)
            accumulator.assign(tf.where(ends_step, 0.0, totals[-1]))
        return tf.nest.pack_sequence_as(local, totals)

    def _create_graph(self, iterations: int, dropout: bool) -> Any:
        step = self.step

        def compute_gradients(shard: Any, scale: tf.Tensor, ends_step: tf.Tensor) -> Any:
            return self._add_accumulated(step.compute_gradients(shard, scale, dropout), ends_step)

        def compile_stage(function: Callable[..., Any]) -> Callable[..., Any]:
            if self._is_one_program:
                return function
            # A function for each replica, since each captures different variables.
            return tf.function(function, jit_compile=True, autograph=False)

        def run_on_replica(
            shard: Any, controls: Controls, ends_step: tf.Tensor, all_finite: tf.Tensor
        ) -> tuple[tf.Tensor, tf.Tensor]:
            with jit_scope(JitOptions(self._is_one_program)):
                local = compile_stage(compute_gradients)(shard, controls.loss_scale, ends_step)
                total = step.sum_over_replicas(local)
                enabled = ends_step & all_finite
                return total.loss, compile_stage(step.apply_gradients)(total, controls, enabled)

        def run_loop(shards: list[Any], controls: Controls, ends_step: tf.Tensor) -> tf.Tensor:
            def run_iteration(index: tf.Tensor, all_finite: tf.Tensor, results: tf.Tensor) -> Any:
                inputs = tf.nest.map_structure(lambda x: x[index], (shards, controls, ends_step))
                loss, is_finite = self._run_on_replicas(run_on_replica, *inputs, all_finite)[0]
                all_finite &= is_finite
                result = tf.stack([loss, tf.cast(all_finite, tf.float32)])
                results = tf.where(tf.equal(tf.range(iterations), index)[:, None], result, results)
                return index + 1, all_finite, results

            initial = 0, True, tf.zeros([iterations, 2])
            return tf.while_loop(
                lambda index, *_: index < iterations, run_iteration, initial, parallel_iterations=1
            )[-1]

        return tf.function(run_loop, jit_compile=self._is_one_program, autograph=False)

    def _count_updates(self) -> list[int]:
        """Returns the optimizer's step count on each local replica."""
        counts = self._strategy.experimental_local_results(self.step.optimizer.iterations.value)
        return [int(count.numpy()) for count in counts]

    def _select_batches(self, completed_steps: int, max_steps: int) -> list[Batch]:
        """Returns the next batches that share a shape and fit one call."""
        batches = [self._batches.get_batch(completed_steps)]
        free_iterations = self._iterations[batches[0].shape] - len(batches[0].micro_batches)
        for step in range(completed_steps + 1, completed_steps + max_steps):
            batch = self._batches.get_batch(step)
            free_iterations -= len(batch.micro_batches)
            if batch.shape != batches[0].shape or free_iterations < 0:
                break
            batches.append(batch)
        return batches

    def _run_batches(
        self, completed_steps: int, controls: list[Controls], dropout: bool
    ) -> list[StepResult]:
        batches = self._select_batches(completed_steps, len(controls))
        shape = batches[0].shape
        assert shape is not None
        iterations = self._iterations[shape]
        last_iterations = np.cumsum([len(batch.micro_batches) for batch in batches]) - 1
        step_indices = np.searchsorted(last_iterations[:-1], np.arange(iterations))
        stacked_controls = Controls(*np.array(controls, np.float32)[step_indices].T)
        ends_step = np.isin(np.arange(iterations), last_iterations)
        shards = [
            self._batches.load_batches(batches, iterations, replica)
            for replica in self.workers.local_replica_ids
        ]
        if (shape, dropout) not in self._graphs:
            self._graphs[shape, dropout] = self._create_graph(iterations, dropout)
            self.counters["compiled_shapes"] = len({shape for shape, _ in self._graphs})
            self.compilation_count += 1
            align_function_names()
        # One program allocates its memory before it runs. Several programs may fail between steps.
        updates_before = None if self._is_one_program else self._count_updates()
        try:
            if self._needs_accumulators and not self._accumulators:
                self._accumulators = self._create_accumulators()
            with get_step_scope(self._strategy):
                results = self._graphs[shape, dropout](shards, stacked_controls, ends_step).numpy()
        except tf.errors.ResourceExhaustedError as error:
            if updates_before is not None and updates_before != self._count_updates():
                raise UserError(
                    "The device ran out of memory. Run the same command with "
                    f"--token_budget={shape.token_count // 2}."
                ) from error
            self._accumulators = []
            raise OutOfMemoryError(shape.row_count, shape.token_count) from error

        rows = [shard for x in batches for shards in x.micro_batches for shard in shards]
        self.counters["host_synchronizations"] += 1 if self._is_one_program else 2
        self.counters["real_tokens"] += int(self._batches.lengths[np.concatenate(rows)].sum())
        self.counters["computed_tokens"] += (
            iterations * shape.token_count * self._strategy.num_replicas_in_sync
        )
        return [
            StepResult(batch.row_count, loss, bool(is_finite))
            for batch, (loss, is_finite) in zip(
                batches, results[last_iterations].tolist(), strict=True
            )
        ]
