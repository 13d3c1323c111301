"""ELMo's weighted sum of layers: gamma * sum over i of softmax(scores)[i] * inputs[i]."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

Shape = tuple[int | None, ...]


@keras.saving.register_keras_serializable("tf_sentiment")
class ScalarMix(keras.layers.Layer):
    """Mixes a list of tensors of one shape. The mixing weights are initially equal.

    Args:
        initial_gamma: Initial value of the trainable multiplier.

    Example:
        mixed = ScalarMix()(hidden_states[-4:])
    """

    def __init__(self, initial_gamma: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.initial_gamma = initial_gamma

    def build(self, input_shape: Sequence[Shape]) -> None:
        add_weight = functools.partial(self.add_weight, autocast=False)
        self.scores = add_weight(name="scores", shape=(len(input_shape),), initializer="zeros")
        initializer = keras.initializers.Constant(self.initial_gamma)
        self.gamma = add_weight(name="gamma", shape=(), initializer=initializer)

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        # In float32, since the gradient of a weight is a sum over every element.
        weights = tf.unstack(tf.nn.softmax(self.scores) * self.gamma)
        mixed = tf.add_n([w * tf.cast(x, tf.float32) for w, x in zip(weights, inputs, strict=True)])
        return tf.cast(mixed, self.compute_dtype)

    def compute_mask(self, inputs: Any, masks: Any = None) -> Any:
        """Returns the union of `masks`, as `keras.layers.Add` does."""
        if masks is None or any(mask is None for mask in masks):
            return None
        return functools.reduce(keras.ops.logical_or, masks)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return input_shape[0]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "initial_gamma": self.initial_gamma}
