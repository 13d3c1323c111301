"""AdamW, RAdam and RMSProp as Keras optimizers that read and write each weight once per step.

Under AdamW and RAdam an embedding matrix is updated only in the rows that the batch used, so a
step's cost does not depend on the size of the vocabulary.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_sentiment.layers.ops.jit import maybe_jit_compile


class DenseEmbeddingGradient(NamedTuple):
    """An embedding matrix's gradient that includes every row, so that its shape is fixed."""

    values: tf.Tensor


type Gradient = tf.Tensor | tf.IndexedSlices | DenseEmbeddingGradient


def _apply_adam(
    state: list[tf.Tensor], gradient: Gradient, step_size: tf.Tensor, terms: tf.Tensor
) -> list[tf.Tensor]:
    """Returns the next weight, mean and mean square. `step_size` broadcasts to the weight."""
    if isinstance(gradient, tf.IndexedSlices | DenseEmbeddingGradient):
        # Padding reads rows too, so a row counts as used only if it has a gradient.
        used = tf.reduce_any(gradient.values != 0, -1, keepdims=True)
        updated = _apply_adam(state, gradient.values, step_size, terms)
        return [tf.where(used, new, old) for new, old in zip(updated, state, strict=True)]
    weight, mean, square = state
    decay, scale, beta_1, beta_2, floor, epsilon, adaptive, plain = tf.unstack(terms, 8)
    gradient = tf.math.multiply_no_nan(tf.cast(gradient, tf.float32), scale)
    mean += (gradient - mean) * (1 - beta_1)
    square += (gradient * gradient - square) * (1 - beta_2)
    step = mean * (adaptive / (tf.sqrt(square + floor) + epsilon) + plain)
    return [weight - step_size * (step + decay * weight), mean, square]


@maybe_jit_compile
def _update_dense(
    handles: Sequence[tf.Tensor], gradient: Gradient, step_size: tf.Tensor, terms: tf.Tensor
) -> None:
    state = [tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32) for handle in handles]
    for handle, value in zip(handles, _apply_adam(state, gradient, step_size, terms), strict=True):
        tf.raw_ops.AssignVariableOp(resource=handle, value=value)


def _update_sparse(
    handles: Sequence[tf.Tensor], gradient: tf.IndexedSlices, step_size: tf.Tensor, terms: tf.Tensor
) -> None:
    rows = gradient.indices
    state = [tf.raw_ops.ResourceGather(resource=h, indices=rows, dtype=tf.float32) for h in handles]
    for handle, value in zip(handles, _apply_adam(state, gradient, step_size, terms), strict=True):
        tf.raw_ops.ResourceScatterUpdate(resource=handle, indices=rows, updates=value)


def _densify_gradient(gradient: Gradient, variable: keras.Variable) -> tf.Tensor:
    if isinstance(gradient, tf.IndexedSlices):
        return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, variable.shape[0])
    return gradient.values if isinstance(gradient, DenseEmbeddingGradient) else gradient


def deduplicate_slices(gradient: Gradient) -> Gradient:
    """Sums the slices that belong to the same row of an embedding matrix."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, segment_ids = tf.unique(gradient.indices)
    values = tf.math.unsorted_segment_sum(gradient.values, segment_ids, tf.size(rows))
    return tf.IndexedSlices(values, rows, gradient.dense_shape)


@keras.saving.register_keras_serializable("tf_sentiment")
class AdamW(keras.optimizers.Optimizer):
    """Adam with decoupled weight decay.

    Args:
        learning_rate, beta_1, beta_2, epsilon: As in `keras.optimizers.Adam`.
        matrix_decay: The weight decay of variables of rank 2 or more, so not of biases or norms.

    Example:
        >>> model.compile(AdamW(5e-5, matrix_decay=0.01), "mse")
    """

    _SQUARE_INITIALIZER, _SQUARE_FLOOR, _SKIPS_UNUSED_ROWS = "zeros", 0.0, True

    def __init__(
        self,
        learning_rate: Any = 1e-3,
        *,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        matrix_decay: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon
        self.matrix_decay = matrix_decay

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._means, self._squares = self.add_optimizer_variables(
            variables, ["mean", "square"], ["zeros", self._SQUARE_INITIALIZER]
        )

    def get_moments(self, variable: keras.Variable) -> tuple[keras.Variable, keras.Variable]:
        index = self._get_variable_index(variable)
        return self._means[index], self._squares[index]

    def compute_factors(self, t: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the factors of `mean / (sqrt(square) + epsilon)` and `mean` at float64 `t`."""
        return tf.sqrt(1 - self.beta_2**t) / (1 - self.beta_1**t), tf.zeros_like(t)

    def update(
        self,
        gradients: Sequence[Gradient],
        variables: Sequence[keras.Variable],
        learning_rates: Sequence[tf.Tensor],
        scale: tf.Tensor | float = 1.0,
        enabled: tf.Tensor | bool = True,
    ) -> None:
        """Applies `scale` times `gradients`, already all-reduced, to this replica's variables.

        The caller then advances `iterations`. Slices must be deduplicated. Unless `enabled`,
        every variable keeps its value, even if the gradients are not finite.
        """
        factors = self.compute_factors(tf.cast(self.iterations, tf.float64) + 1)
        # With a scale of 0, betas of 1 and a learning rate of 0, the update is the identity.
        scale, beta_1, beta_2 = tf.unstack(
            tf.where(enabled, tf.stack([scale, self.beta_1, self.beta_2]), [0.0, 1.0, 1.0])
        )
        constants = scale, beta_1, beta_2, self._SQUARE_FLOOR, self.epsilon
        shared = tf.stack([*constants, *(tf.cast(x, tf.float32) for x in factors)])
        for gradient, variable, step_size in zip(gradients, variables, learning_rates, strict=True):
            handles = [x.handle for x in (variable, *self.get_moments(variable))]
            decays = len(variable.shape) > 1 and self._use_weight_decay(variable)
            decay = self.matrix_decay if decays else 0.0
            step_size, terms = tf.where(enabled, step_size, 0.0), tf.concat([[decay], shared], 0)
            if not self._SKIPS_UNUSED_ROWS:
                gradient = _densify_gradient(gradient, variable)
            if isinstance(gradient, tf.IndexedSlices):
                _update_sparse(handles, gradient, step_size, terms)
            else:
                _update_dense(handles, gradient, step_size, terms)

    def update_step(self, gradient: Gradient, variable: keras.Variable, learning_rate: Any) -> None:
        learning_rate = tf.cast(learning_rate, tf.float32)
        self.update([deduplicate_slices(gradient)], [variable], [learning_rate])

    def get_config(self) -> dict[str, Any]:
        names = ("beta_1", "beta_2", "epsilon", "matrix_decay")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


@keras.saving.register_keras_serializable("tf_sentiment")
class RAdam(AdamW):
    """Rectified Adam (Liu et al. 2020): SGD with momentum until the variance is tractable."""

    def compute_factors(self, t: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        limit = 2 / (1 - self.beta_2) - 1
        rho = limit - 2 * t * self.beta_2**t / (1 - self.beta_2**t)
        ratio = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)
        adam, zero = super().compute_factors(t)
        rectified = rho > 5
        return (
            tf.where(rectified, adam * tf.sqrt(tf.abs(ratio)), zero),
            tf.where(rectified, zero, 1 / (1 - self.beta_1**t)),
        )


@keras.saving.register_keras_serializable("tf_sentiment")
class RMSProp(AdamW):
    """TensorFlow 1's RMSProp: the mean square starts at 1, and 1e-10 is added under the root.

    The mean square also decays in unused rows, or it would stay near 1 and freeze rare words.
    """

    _SQUARE_INITIALIZER, _SQUARE_FLOOR, _SKIPS_UNUSED_ROWS = "ones", 1e-10, False

    def __init__(self, learning_rate: Any = 1e-3, **kwargs: Any) -> None:
        super().__init__(learning_rate, **{"beta_1": 0.0, "beta_2": 0.9, "epsilon": 0.0, **kwargs})

    def compute_factors(self, t: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.ones_like(t), tf.zeros_like(t)


OPTIMIZERS = {"adamw": AdamW, "radam": RAdam, "rmsprop": RMSProp}
