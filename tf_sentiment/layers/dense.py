"""Dense layers whose memory does not grow with the number of input shapes; see `uncached_ops`."""

import math
from typing import Any

import keras
import tensorflow as tf

from tf_sentiment.layers.ops.uncached_ops import apply_affine


@keras.saving.register_keras_serializable("tf_sentiment")
class Dense(keras.layers.Dense):
    """`keras.layers.Dense`, with the same arguments, weights and results."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if not self.use_bias:
            return super().call(inputs)
        return self.activation(apply_affine(inputs, self.kernel, self.bias))


@keras.saving.register_keras_serializable("tf_sentiment")
class ParallelDense(keras.layers.Layer):
    """Applies independent ReLU layers to `[batch, features]`. Returns `[batch, num_heads, units]`.

    Args:
        num_heads: Number of layers.
        units: Output size of each layer.

    Example:
        aspect_vectors = ParallelDense(20, 256)(pooled)
    """

    def __init__(self, num_heads: int, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_heads, self.units = num_heads, units

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        num_heads, input_dim, units = self.num_heads, input_shape[-1] or 0, self.units
        bound = math.sqrt(6 / (input_dim + num_heads * units))  # Glorot, over all the heads.
        uniform = keras.initializers.RandomUniform(-bound, bound)
        self.kernel = self.add_weight((num_heads, input_dim, units), uniform, name="kernel")
        self.bias = self.add_weight((num_heads, units), "zeros", name="bias")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        kernel = tf.reshape(tf.transpose(self.kernel, [1, 0, 2]), [inputs.shape[-1], -1])
        outputs = apply_affine(inputs, kernel, tf.reshape(self.bias, [-1]))
        return tf.reshape(tf.nn.relu(outputs), [-1, self.num_heads, self.units])

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (input_shape[0], self.num_heads, self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_heads": self.num_heads, "units": self.units}
