"""Runs the training step with shapes that follow each batch, as suits a CPU."""

import concurrent.futures
from typing import Any

import numpy as np
import tensorflow as tf

from tf_sentiment.layers.ops.jit import JitOptions, jit_scope
from tf_sentiment.settings import DeviceSettings
from tf_sentiment.tasks.task import Examples
from tf_sentiment.training.batching import BatchLoader
from tf_sentiment.training.distributed import WorkerGroup
from tf_sentiment.training.runner import OutOfMemoryError, Runner, StepResult
from tf_sentiment.training.schedule import Schedule
from tf_sentiment.training.train_step import (
    Controls,
    LossAndGradients,
    TrainStep,
    add_micro_batches,
)

# Compiling saves time above these values of tokens * parameters and of steps * parameters.
_GRADIENT_JIT_THRESHOLD, _UPDATE_JIT_THRESHOLD = 1e12, 3e8


def _choose_gradient_jit(cost: float) -> JitOptions:
    """Each bucket adds a compilation, and padding wastes `cost / buckets`: hence the square."""
    if cost <= _GRADIENT_JIT_THRESHOLD:
        return JitOptions(False)
    return JitOptions(True, next((x for x in (2, 4, 8) if cost < x * x * 8e11), 16))


class DynamicShapeRunner(Runner):
    """Calls the step's graphs for each micro-batch. Matrix multiplications stay in oneDNN.

    The kernels between them are compiled if the run is long enough to amortize that.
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
        step_count, parameter_count = schedule.total_steps, step.model.count_params()
        token_count = len(examples["token_ids"].values) * (step_count / schedule.steps_per_epoch)
        self._gradient_jit = _choose_gradient_jit(token_count * parameter_count)
        self._update_jit = JitOptions(step_count * parameter_count > _UPDATE_JIT_THRESHOLD)
        self._gradient_graphs: dict[bool, Any] = {}
        self._add_graph, self._update_graph = (
            tf.function(method, autograph=False, reduce_retracing=True)
            for method in (self._add_gradients, self._update_weights)
        )

    def _plan_batches(self, token_budget: int) -> None:
        replica_count = self._strategy.num_replicas_in_sync
        self._batches = BatchLoader(self._examples, self._schedule, replica_count, token_budget)

    def _add_gradients(self, left: list[Any], right: list[Any]) -> list[LossAndGradients]:
        def add_on_replica(pair: tuple[LossAndGradients, LossAndGradients]) -> LossAndGradients:
            with jit_scope(self._update_jit):
                return add_micro_batches(*pair)

        return self._run_on_replicas(add_on_replica, list(zip(left, right, strict=True)))

    def _update_weights(self, totals: list[Any], controls: tf.Tensor) -> tuple[tf.Tensor, ...]:
        def update_on_replica(local: LossAndGradients, values: tf.Tensor) -> tuple[tf.Tensor, ...]:
            with jit_scope(self._update_jit):
                total = self.step.sum_over_replicas(local)
                return total.loss, self.step.apply_gradients(
                    total, Controls(*tf.unstack(values)), tf.constant(True)
                )

        return self._run_on_replicas(update_on_replica, totals, controls)[0]

    def _compute_gradients(self, shards: list[Any], dropout: bool) -> list[LossAndGradients]:
        loss_scale = tf.constant(self.loss_scale)
        if dropout in self._gradient_graphs:
            return self._gradient_graphs[dropout](shards, loss_scale)

        def compute_on_replica(shard: Any, scale: tf.Tensor) -> LossAndGradients:
            with jit_scope(self._gradient_jit):
                return self.step.compute_gradients(shard, scale, dropout)

        def get_spec(name: str, x: np.ndarray) -> tf.TensorSpec:
            is_padded = name == "padding_mask" or isinstance(
                self._examples.get(name), tf.RaggedTensor
            )
            shape = [None, None] if is_padded else [None, *x.shape[1:]][: x.ndim]
            return tf.TensorSpec(shape, x.dtype)

        specs = [{name: get_spec(name, x) for name, x in shard.items()} for shard in shards]
        graph = self._gradient_graphs[dropout] = tf.function(
            lambda shards, scale: self._run_on_replicas(compute_on_replica, shards, scale),
            [specs, tf.TensorSpec([])],
            autograph=False,
        )
        # Symbolic gradients leave the number of embedding rows open, so one trace serves all.
        symbolic = (
            graph.get_concrete_function().structured_outputs,
            tf.TensorSpec([len(Controls._fields)]),
        )
        # A first call spends seconds optimizing its graph on one core, and releases the GIL.
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            traced = pool.submit(self._update_graph.get_concrete_function, *symbolic)
            result = graph(shards, loss_scale)
            traced.result()
        return result

    def _run_batches(
        self, completed_steps: int, controls: list[Controls], dropout: bool
    ) -> list[StepResult]:
        batch, total = self._batches.get_batch(completed_steps), None
        for index in range(len(batch.micro_batches)):
            shards = [
                self._batches.load_micro_batch(batch, index, replica)
                for replica in self.workers.local_replica_ids
            ]
            try:
                gradients = self._compute_gradients(shards, dropout)
                total = gradients if total is None else self._add_graph(total, gradients)
            except tf.errors.ResourceExhaustedError as error:
                mask = shards[0]["padding_mask"]
                raise OutOfMemoryError(len(mask), mask.size) from error
        loss, is_finite = self._update_graph(total, tf.constant(controls[0], tf.float32))
        return [StepResult(batch.row_count, float(loss), bool(is_finite))]
