"""The one training step: gradients, their sum over replicas, clipping and the update.

Each stage runs on one replica, in a graph, and needs nothing from the host. A `Runner` calls them.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_sentiment.encoders.encoder import run_model
from tf_sentiment.layers.ops.jit import maybe_jit_compile
from tf_sentiment.layers.weight_names import get_weight_names
from tf_sentiment.settings import OptimizerSettings
from tf_sentiment.text.preprocessor import Tensors
from tf_sentiment.training.ema import ExponentialMovingAverage
from tf_sentiment.training.optimizers import (
    OPTIMIZERS,
    DenseEmbeddingGradient,
    Gradient,
    deduplicate_slices,
)
from tf_sentiment.training.stacking import TrainedVariables, VariableSlice

Loss = Callable[[Tensors, Tensors], tf.Tensor]


class Controls(NamedTuple):
    """The float32 values that the host chooses for a step."""

    encoder_learning_rate: Any
    head_learning_rate: Any
    average_fraction: Any
    loss_scale: Any


class LossAndGradients(NamedTuple):
    loss: tf.Tensor
    gradients: list[Gradient]


def _skip_float32_cast(gradient: tf.Tensor | tf.IndexedSlices) -> Gradient:
    """Returns a 16-bit gradient as it was computed, which saves a pass over float32 memory."""
    is_cast = isinstance(gradient, tf.Tensor) and gradient.op.type == "Cast"
    return gradient.op.inputs[0] if is_cast else gradient


def _convert_to_fixed_shape(gradient: Gradient) -> Gradient:
    is_sparse = isinstance(gradient, tf.IndexedSlices)
    return DenseEmbeddingGradient(tf.convert_to_tensor(gradient)) if is_sparse else gradient


def _cast_to_float32(gradient: Gradient) -> Gradient:
    return tf.cast(gradient, tf.float32) if isinstance(gradient, tf.Tensor) else gradient


@maybe_jit_compile
def _add_dense(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    return _cast_to_float32(left) + _cast_to_float32(right)


def _add_gradient(left: Any, right: Any) -> Gradient:
    if isinstance(left, tf.IndexedSlices):
        values = tf.concat([left.values, right.values], 0)
        rows = tf.concat([left.indices, right.indices], 0)
        return tf.IndexedSlices(values, rows, left.dense_shape)
    return _add_dense(left, right)


def add_micro_batches(left: LossAndGradients, right: LossAndGradients) -> LossAndGradients:
    return tf.nest.map_structure(_add_gradient, left, right)


@maybe_jit_compile
def _sum_dense_squares(gradient: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(_cast_to_float32(gradient)))


def _sum_squares(gradient: Gradient) -> tf.Tensor:
    if isinstance(gradient, tf.IndexedSlices | DenseEmbeddingGradient):
        return tf.reduce_sum(tf.square(gradient.values))
    return _sum_dense_squares(gradient)


class TrainStep:
    """Holds the optimizer and the weight average of a model built in the scope of `strategy`.

    With `xla`, gradients have fixed shapes and a transformer's layers are stacked.
    """

    def __init__(
        self,
        model: keras.Model,
        loss: Loss,
        settings: OptimizerSettings,
        strategy: tf.distribute.Strategy,
        xla: bool,
    ) -> None:
        self.model, self._loss, self._settings, self._xla = model, loss, settings, xla
        with strategy.scope():
            self._trained = TrainedVariables(model, stacked=xla)
            self.variables = self._trained.variables
            self.optimizer = OPTIMIZERS[settings.optimizer](matrix_decay=settings.weight_decay)
            self.optimizer.exclude_from_weight_decay(self._trained.stacked_vectors)
            self.optimizer.build(self.variables)
            self.average = ExponentialMovingAverage(self.variables, settings.weight_average)

    def get_checkpoint_groups(self) -> dict[str, dict[str, VariableSlice]]:
        """Returns a checkpoint's variables by group and name, in the order of format version 1."""
        names = dict(zip(map(id, self.model.weights), get_weight_names(self.model), strict=True))
        model = {names[id(x)]: self._trained.get_slice(x) for x in self.model.weights}
        step_count, learning_rate = map(VariableSlice, self.optimizer.variables[:2])
        optimizer, average = {"iterations": step_count, "learning_rate": learning_rate}, {}
        averages = dict(zip(map(id, self.variables), self.average.variables, strict=False))
        for name in (names[id(x)] for x in self.model.trainable_variables):
            variable, position = model[name]
            mean, square = self.optimizer.get_moments(variable)
            optimizer[f"{name}/mean"] = VariableSlice(mean, position)
            optimizer[f"{name}/square"] = VariableSlice(square, position)
            if averages:
                average[name] = VariableSlice(averages[id(variable)], position)
        return {"model": model, "optimizer": optimizer, "average": average}

    def get_weights(self) -> list[np.ndarray]:
        return [x.numpy() for x in self.variables]

    def reset_state(self, weights: list[np.ndarray]) -> None:
        """Assigns the result of `get_weights` to the weights and their average, as at step 0."""
        for variables in (self.variables, self.average.variables):
            for variable, value in zip(variables, weights, strict=False):
                variable.assign(value)
        moments = (x for variable in self.variables for x in self.optimizer.get_moments(variable))
        for variable in (self.optimizer.iterations, *moments):
            variable.assign(tf.zeros(variable.shape, variable.dtype))

    def create_controls(self, step: int, multiplier: float, loss_scale: float) -> Controls:
        """`step` counts from 1, and `multiplier` scales the peak learning rates."""
        return Controls(
            multiplier * (self._settings.learning_rate or 0),
            multiplier * (self._settings.head_learning_rate or 0),
            self.average.get_update_fraction(step),
            loss_scale,
        )

    def finalize_weights(self) -> None:
        """Assigns the current weights, or their average, to the model. Training must be over."""
        self.average.swap_weights()
        self._trained.copy_to_model()

    @contextlib.contextmanager
    def use_inference_weights(self) -> Iterator[None]:
        """As `finalize_weights`, but training can continue after the block."""
        with self.average.use_averaged_weights():
            self._trained.copy_to_model()
            yield

    def compute_gradients(
        self, batch: Tensors, loss_scale: tf.Tensor, dropout: bool
    ) -> LossAndGradients:
        """Returns a micro-batch's weighted loss, and the gradients of `loss_scale` times it."""
        with tf.GradientTape() as tape:
            outputs = run_model(self.model, batch, batch["seed"] if dropout else None)
            loss = tf.reduce_sum(self._loss(outputs, batch) * batch["weight"])
            scaled_loss = loss * loss_scale
        sources = [variable.value for variable in self.variables]
        gradients = tape.gradient(scaled_loss, sources, unconnected_gradients="zero")
        convert = _convert_to_fixed_shape if self._xla else _skip_float32_cast
        return LossAndGradients(loss, list(map(convert, gradients)))

    def sum_over_replicas(self, local: LossAndGradients) -> LossAndGradients:
        context = tf.distribute.get_replica_context()
        if context.num_replicas_in_sync == 1:
            return local
        # Several workers reduce to a tensor's device, and an argument has none.
        loss, gradients = tf.nest.map_structure(tf.identity, local, expand_composites=True)
        loss, *gradients = context.all_reduce("SUM", [loss, *map(_cast_to_float32, gradients)])
        return LossAndGradients(loss, gradients)

    def apply_gradients(
        self, total: LossAndGradients, controls: Controls, enabled: tf.Tensor
    ) -> tf.Tensor:
        """Returns whether `total` is finite. Changes variables only if it is, and if `enabled`."""
        gradients = list(map(deduplicate_slices, total.gradients))
        # Not `add_n`, whose order of addition depends on which thread finishes first.
        squares = tf.reduce_sum(tf.stack(list(map(_sum_squares, gradients))))
        norm = tf.sqrt(squares) / controls.loss_scale
        is_finite = tf.math.is_finite(total.loss + norm)
        enabled &= is_finite

        max_norm = self._settings.clip_norm
        scale = (max_norm / tf.maximum(norm, max_norm) if max_norm else 1.0) / controls.loss_scale
        depths, decay = self._trained.encoder_depths, self._settings.layer_decay
        learning_rates = [
            controls.encoder_learning_rate * tf.constant(decay ** depths[id(x)], tf.float32)
            if id(x) in depths
            else controls.head_learning_rate
            for x in self.variables
        ]
        self.optimizer.update(gradients, self.variables, learning_rates, scale, enabled)
        iterations = self.optimizer.iterations
        increment = tf.cast(enabled, iterations.dtype)
        tf.raw_ops.AssignAddVariableOp(resource=iterations.handle, value=increment)
        self.average.update(tf.where(enabled, controls.average_fraction, 0.0))
        return is_finite
