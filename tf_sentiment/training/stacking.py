"""Trains a transformer's layers as one stacked variable for each kind of weight.

XLA's compilation time grows with the number of variables that a step updates, and a base-size
transformer has 144 in its layers. Checkpoints and the model keep one variable for each weight.
"""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_sentiment.encoders.encoder import LAYER_NAME
from tf_sentiment.encoders.pretrained.classifier import POOLER_LAYER_NAME
from tf_sentiment.encoders.transformer import TransformerEncoder


class VariableSlice(NamedTuple):
    """`variable[position]`, or the entire variable if `position` is `None`."""

    variable: keras.Variable
    position: int | None = None


class TrainedVariables:
    """The variables that a step updates. Create it in the model's strategy scope.

    With `stacked`, some are stacks that replace weights of the model until `copy_to_model`.
    """

    def __init__(self, model: keras.Model, stacked: bool) -> None:
        layer = model.get_layer(LAYER_NAME)
        self._stacks = []
        if stacked and isinstance(layer, TransformerEncoder) and "window_layout" in model.input:
            self._stacks = layer.create_weight_stacks()
        self._slices = {
            id(weight): VariableSlice(stack, position)
            for stack, weights in self._stacks
            for position, weight in enumerate(weights)
        }
        stacks = [stack for stack, _ in self._stacks]
        self.variables = [
            x for x in model.trainable_variables if id(x) not in self._slices
        ] + stacks
        # A published head takes the encoder's learning rate, since it is pretrained too.
        poolers = [x for x in model.weights if x.path.startswith(POOLER_LAYER_NAME)]
        # By the id of each encoder variable, the number of transformer layers above it.
        self.encoder_depths: dict[int, Any] = dict.fromkeys(map(id, layer.weights + poolers), 0)
        if isinstance(layer, TransformerEncoder):
            self.encoder_depths |= layer.get_weight_depths()
        for stack, weights in self._stacks:
            depths = [self.encoder_depths[id(weight)] for weight in weights]
            self.encoder_depths[id(stack)] = np.reshape(depths, [-1] + [1] * weights[0].ndim)
        self.stacked_vectors = [stack for stack in stacks if stack.ndim == 2]

    def get_slice(self, weight: keras.Variable) -> VariableSlice:
        """Returns the slice that holds the current value of one of the model's weights."""
        return self._slices.get(id(weight), VariableSlice(weight))

    def copy_to_model(self) -> None:
        for stack, weights in self._stacks:
            for weight, value in zip(weights, tf.unstack(stack.value), strict=True):
                weight.assign(value)
