"""The simple recurrent unit (Lei et al. 2018), unidirectional and bidirectional.

    f[t] = sigmoid(Wf x[t] + vf * c[t-1] + bf)
    r[t] = sigmoid(Wr x[t] + vr * c[t-1] + br)
    c[t] = f[t] * c[t-1] + (1 - f[t]) * (W x[t])
    h[t] = r[t] * c[t] + (1 - r[t]) * x[t]

If x and h differ in size, the last x is a fourth projection. A masked step keeps c and outputs
zeros. No projection depends on c, so all of them are one matrix multiplication before the scan.

Shapes: B batch, L length, D directions, U units.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_sentiment.layers.ops import sru_scan

Shape = tuple[int | None, ...]
_INITIALIZER_NAMES = ("kernel_initializer", "recurrent_initializer", "bias_initializer")


class _BaseSRU(keras.layers.Layer):
    """Runs the directions of `_get_directions` in one projection and one scan."""

    def __init__(
        self,
        units: int,
        *,
        return_sequences: bool = False,
        return_state: bool = False,
        kernel_initializer: Any = None,
        recurrent_initializer: Any = None,
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.return_sequences, self.return_state = units, return_sequences, return_state
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.recurrent_initializer = keras.initializers.get(recurrent_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.input_spec = keras.InputSpec(ndim=3)

    def _get_directions(self) -> Sequence["SRU"]:
        raise NotImplementedError

    def _order_steps(self, sequences: Any) -> Any:
        """Converts a tensor or a mask from the input's time order to the output's."""
        return sequences

    def _project(self, x: tf.Tensor) -> tf.Tensor:
        """Returns W x, Wf x, Wr x and the skip connection, as `[B, L, D, 4, U]`."""
        kernels = [layer.kernel for layer in self._get_directions()]
        projected = tf.reshape(x, [-1, x.shape[-1]]) @ tf.cast(tf.concat(kernels, 1), x.dtype)
        term_count = kernels[0].shape[1] // self.units
        shape = [tf.shape(x)[0], tf.shape(x)[1], len(kernels), term_count, self.units]
        projected = tf.reshape(projected, shape)
        if term_count == 4:
            return projected
        return tf.concat([projected, tf.tile(x[:, :, None, None], [1, 1, len(kernels), 1, 1])], 3)

    def call(
        self,
        sequences: tf.Tensor,
        initial_state: Any = None,
        mask: tf.Tensor | None = None,
        training: bool = False,
        sequences_mask: tf.Tensor | None = None,  # Keras's name for `mask` beside `initial_state`.
    ) -> Any:
        directions, shape = self._get_directions(), tf.shape(sequences)
        backwards = tuple(layer.go_backwards for layer in directions)
        mask = sequences_mask if mask is None else mask
        mask = tf.ones(shape[:2], tf.bool) if mask is None else mask
        gates = tf.stack([tf.concat([layer.peephole, layer.bias], 0) for layer in directions])
        arguments = self._project(sequences), tf.reshape(gates, [-1, 4, self.units]), mask
        states: list[tf.Tensor] = []
        if initial_state is None and not self.return_state:
            outputs = sru_scan.scan(*arguments, backwards, bool(training))
        else:
            outputs, states = sru_scan.scan_with_state(
                *arguments, backwards, bool(training), initial_state
            )
        if self.return_sequences:
            outputs = tf.reshape(outputs, [shape[0], shape[1], len(backwards) * self.units])
            outputs = self._order_steps(outputs)
        else:
            outputs = sru_scan.gather_last_outputs(outputs, mask, backwards)
        return (outputs, *states) if self.return_state else outputs

    def compute_mask(self, sequences: Any, mask: Any = None) -> Any:
        return self._order_steps(mask) if self.return_sequences and mask is not None else None

    def compute_output_shape(self, input_shape: Shape) -> Any:
        count = len(self._get_directions())
        shape = (*input_shape[: 2 if self.return_sequences else 1], count * self.units)
        return (shape, *[(input_shape[0], self.units)] * count) if self.return_state else shape

    def get_config(self) -> dict[str, Any]:
        names = ("units", "return_sequences", "return_state")
        config = super().get_config() | {name: getattr(self, name) for name in names}
        serialize = keras.initializers.serialize
        return config | {name: serialize(getattr(self, name)) for name in _INITIALIZER_NAMES}


@keras.saving.register_keras_serializable("tf_sentiment")
class SRU(_BaseSRU):
    """A simple recurrent unit, called like Keras's recurrent layers. Its state is c, `[B, U]`.

    Args:
        units: Output size.
        return_sequences: Whether to return `[B, L, U]` instead of the last unmasked output.
        return_state: Whether to also return the final c.
        go_backwards: Whether to process the input in reverse and return the reversed sequence.
        kernel_initializer: For W, Wf, Wr and the skip projection. Default: the paper's uniform.
        recurrent_initializer: For the vector of vf and vr. Default: the paper's uniform.
        bias_initializer: For the vector of bf and br.

    Example:
        outputs = keras.layers.Bidirectional(SRU(256, return_sequences=True))(sequences)
    """

    stateful, states = False, None  # `keras.layers.Bidirectional` reads both.

    def __init__(self, units: int, *, go_backwards: bool = False, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.go_backwards = go_backwards

    def build(self, input_shape: Shape) -> None:
        input_dim, units = input_shape[-1] or 0, self.units
        scales = [1.0, math.sqrt(0.5), math.sqrt(0.5), 1.0][: 3 if input_dim == units else 4]

        def initialize_kernel(shape: Shape, dtype: str) -> tf.Tensor:
            bounds = tf.repeat(scales, units) * math.sqrt(3 / input_dim)
            return keras.initializers.RandomUniform(-1, 1)(shape, dtype) * bounds

        def add_weight(name: str, initializer: Any, *shape: int) -> keras.Variable:
            return self.add_weight(name=name, shape=shape, initializer=initializer, autocast=False)

        initializer = self.kernel_initializer or initialize_kernel
        self.kernel = add_weight("kernel", initializer, input_dim, len(scales) * units)
        bound = math.sqrt(1.5)
        initializer = self.recurrent_initializer or keras.initializers.RandomUniform(-bound, bound)
        self.peephole = add_weight("peephole", initializer, 2 * units)
        self.bias = add_weight("bias", self.bias_initializer, 2 * units)

    def _get_directions(self) -> Sequence["SRU"]:
        return [self]

    def _order_steps(self, sequences: Any) -> Any:
        return keras.ops.flip(sequences, 1) if self.go_backwards else sequences

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "go_backwards": self.go_backwards}


@keras.saving.register_keras_serializable("tf_sentiment")
class BiSRU(_BaseSRU):
    """Equals `keras.layers.Bidirectional(SRU(...))`, but runs both directions in one scan.

    Args:
        units: Output size of each direction.
        **kwargs: The arguments of `SRU`, except `go_backwards`.

    Example:
        outputs = BiSRU(256, return_sequences=True)(sequences)
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        config = self.get_config()  # A shared initializer instance would repeat its values.
        initializers = {name: config[name] for name in _INITIALIZER_NAMES}
        self.forward_layer, self.backward_layer = (
            SRU(units, go_backwards=reverse, name=name, dtype=self.dtype_policy, **initializers)
            for name, reverse in (("forward", False), ("backward", True))
        )

    def build(self, input_shape: Shape) -> None:
        for layer in self._get_directions():
            layer.build(input_shape)

    def _get_directions(self) -> Sequence[SRU]:
        return [self.forward_layer, self.backward_layer]
