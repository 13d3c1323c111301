"""A moving average of the weights, which replaces them in validation and in the SavedModel."""

import contextlib
from collections.abc import Iterator, Sequence

import keras
import tensorflow as tf


class ExponentialMovingAverage:
    """Create it in the model's strategy scope. With a `decay` of 0 it has no variables."""

    def __init__(self, weights: Sequence[keras.Variable], decay: float) -> None:
        self._decay = decay
        self._weights = weights if decay else []
        self.variables = [keras.Variable(x.numpy(), trainable=False) for x in self._weights]

    def get_update_fraction(self, step: int) -> float:
        """Returns 1 - decay. The decay warms up, so the initial weights do not dominate."""
        return 1 - min(self._decay, (1 + step) / (10 + step))

    def update(self, fraction: tf.Tensor | float) -> None:
        """Moves this replica's averages toward the weights by `fraction`."""
        for average, weight in zip(self.variables, self._weights, strict=True):
            change = fraction * (weight.value - average.value)
            tf.raw_ops.AssignAddVariableOp(resource=average.handle, value=change)

    def swap_weights(self) -> None:
        for average, weight in zip(self.variables, self._weights, strict=True):
            value = weight.value.read_value()
            weight.assign(average.value.read_value())
            average.assign(value)

    @contextlib.contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        self.swap_weights()
        try:
            yield
        finally:
            self.swap_weights()
