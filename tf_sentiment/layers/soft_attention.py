"""Additive attention pooling.

z[t] = tanh(x[t] W + b)
a = softmax over t of (z[t] . context)
output = sum over t of a[t] * x[t]
"""

from typing import Any

import keras
import tensorflow as tf

from tf_sentiment.layers.ops.uncached_ops import apply_affine, compute_softmax, multiply_vectors


@keras.saving.register_keras_serializable("tf_sentiment")
class SoftAttention(keras.layers.Layer):
    """Pools `[batch, length, features]` to `[batch, features]`. Masked steps get zero weight.

    Args:
        units: Size of z.
        return_attention_scores: Whether to also return a, as `float32[batch, length]`.

    Example:
        pooled = SoftAttention(64)(sequences)
    """

    def __init__(self, units: int, return_attention_scores: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.return_attention_scores = units, return_attention_scores
        self.input_spec = keras.InputSpec(ndim=3)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.kernel = self.add_weight(name="kernel", shape=(input_shape[-1], self.units))
        self.bias = self.add_weight(name="bias", shape=(self.units,), initializer="zeros")
        self.context = self.add_weight(name="context", shape=(self.units, 1))

    def call(self, inputs: tf.Tensor, mask: tf.Tensor | None = None) -> Any:
        tokens = tf.reshape(inputs, [-1, inputs.shape[-1]])
        hidden = tf.tanh(apply_affine(tokens, self.kernel, self.bias))
        logits = tf.reshape(tf.cast(hidden @ self.context, tf.float32), tf.shape(inputs)[:2])
        if mask is None:
            scores = compute_softmax(logits)
        else:
            scores = tf.where(mask, compute_softmax(tf.where(mask, logits, -1e9)), 0.0)
        pooled = multiply_vectors(tf.cast(scores, inputs.dtype), inputs)
        return (pooled, scores) if self.return_attention_scores else pooled

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None

    def compute_output_spec(self, inputs: Any, mask: Any = None) -> Any:
        pooled = keras.KerasTensor((inputs.shape[0], inputs.shape[2]), self.compute_dtype)
        scores = keras.KerasTensor(inputs.shape[:2], "float32")
        return (pooled, scores) if self.return_attention_scores else pooled

    def get_config(self) -> dict[str, Any]:
        names = ("units", "return_attention_scores")
        return super().get_config() | {name: getattr(self, name) for name in names}
