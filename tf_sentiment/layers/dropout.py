"""Stateless dropout: a mask is a hash of a seed and each element's index.

The trainer derives the seed from the step and the replica, so a resumed run draws the same masks
as an uninterrupted one, and a fused backward pass recomputes a mask instead of storing it.
"""

import zlib
from typing import Any

import keras
import tensorflow as tf


def _hash_uint32(x: tf.Tensor) -> tf.Tensor:
    """A bijection on uint32 in which every input bit affects every output bit."""
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        x = (x ^ tf.bitwise.right_shift(x, shift)) * tf.constant(multiplier, tf.uint32)
    return x ^ tf.bitwise.right_shift(x, 16)


def resolve_seed(seed: tf.Tensor | None, training: bool | None) -> tf.Tensor:
    """Returns `seed`, or if it is None an `int32[1]` that is random in training and otherwise 0.

    The random seed changes on every step, follows `keras.utils.set_random_seed`, and needs no
    variable.
    """
    if seed is not None:
        return seed
    return tf.random.uniform([1], 0, 2**31 - 1, tf.int32) if training else tf.zeros([1], tf.int32)


def derive_layer_seed(seed: tf.Tensor, name: str) -> tf.Tensor:
    """Returns the scalar seed of the dropout called `name`, from the step's `int32[batch]` seed."""
    return tf.reduce_max(seed) ^ (zlib.crc32(name.encode()) >> 1)


def compute_keep_mask(keys: tf.Tensor, seed: tf.Tensor, rate: float) -> tf.Tensor:
    """Returns a mask that is False with probability `rate`, and equal for equal integer `keys`."""
    noise = _hash_uint32(tf.cast(keys, tf.uint32) + _hash_uint32(tf.cast(seed, tf.uint32)))
    return noise >= tf.constant(int(rate * 2**32), tf.uint32)


def apply_dropout(x: tf.Tensor, seed: tf.Tensor, rate: float) -> tf.Tensor:
    """Zeroes each element with probability `rate`, and scales the rest to preserve the mean."""
    if not rate:
        return x
    keep = compute_keep_mask(tf.reshape(tf.range(tf.size(x)), tf.shape(x)), seed, rate)
    return tf.where(keep, x * (1 / (1 - rate)), tf.zeros_like(x))


def validate_dropout_rate(rate: float) -> float:
    if not 0 <= rate < 1:
        raise ValueError(f"A dropout rate must be at least 0 and less than 1. Received: {rate}")
    return rate


@keras.saving.register_keras_serializable("tf_sentiment")
class SeededDropout(keras.layers.Layer):
    """Dropout whose masks depend only on the layer's name and an optional int32 `seed` tensor.

    Args:
        rate: Probability of zeroing an element.
        num_masks: Number of masks to average. Before a linear layer, this averages the logits.

    Example:
        x = SeededDropout(0.1, name="pooled_dropout")(x, inputs["seed"])
    """

    def __init__(self, rate: float, num_masks: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate, self.num_masks = validate_dropout_rate(rate), num_masks
        self.supports_masking = True

    def call(
        self, inputs: tf.Tensor, seed: tf.Tensor | None = None, training: bool = False
    ) -> tf.Tensor:
        if not training:
            return inputs
        seed = derive_layer_seed(resolve_seed(seed, training), self.name)
        if self.num_masks == 1:
            return apply_dropout(inputs, seed, self.rate)
        copies = tf.stack([inputs] * self.num_masks)
        return tf.reduce_mean(apply_dropout(copies, seed, self.rate), 0)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self.rate, "num_masks": self.num_masks}
