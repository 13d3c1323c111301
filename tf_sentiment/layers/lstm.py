"""The LSTM, unidirectional and bidirectional, with Keras's weights and initializers.

    i, f, g, o = x[t] W + h[t-1] R + b
    c[t] = sigmoid(f) * c[t-1] + sigmoid(i) * tanh(g)
    h[t] = sigmoid(o) * tanh(c[t])

All of x W is one matrix multiplication before the scan. A masked step keeps the state and outputs
zeros. No cuDNN op is used, so a SavedModel from a GPU runs on a CPU.

Shapes: B batch, L length, U units.
"""

from typing import Any

import keras
import tensorflow as tf

from tf_sentiment.layers.ops import lstm_scan
from tf_sentiment.layers.ops.packing import Permutation
from tf_sentiment.layers.ops.uncached_ops import apply_affine

Shape = tuple[int | None, ...]


def initialize_unit_forget_bias(shape: tuple[int], dtype: str) -> tf.Tensor:
    return tf.repeat(tf.constant([0, 1, 0, 0], dtype), shape[0] // 4)


def _create_step_permutation(mask: tf.Tensor, lengths: tf.Tensor, reverse: bool) -> Permutation:
    """Maps `[B, L]` to `[L, B]`, with each row's unmasked tokens first, in processing order."""
    batch_size, length = tf.shape(mask)[0], tf.shape(mask)[1]
    token_rank = tf.cumsum(tf.cast(mask, tf.int32), 1, exclusive=True, reverse=reverse)
    padding_rank = tf.cumsum(tf.cast(~mask, tf.int32), 1, exclusive=True)
    step = tf.where(mask, token_rank, lengths[:, None] + padding_rank)
    destination = tf.reshape(step * batch_size + tf.range(batch_size)[:, None], [-1])
    size = batch_size * length
    return Permutation(tf.scatter_nd(destination[:, None], tf.range(size), [size]), destination)


class _BaseLSTM(keras.layers.Layer):
    """Selects the results of `_compute_outputs` that the layer returns."""

    _DIRECTION_COUNT = 1

    def __init__(
        self, units: int, *, return_sequences: bool = True, return_state: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.return_sequences, self.return_state = units, return_sequences, return_state
        self.input_spec = keras.InputSpec(ndim=3)

    def _compute_outputs(self, x: tf.Tensor, mask: tf.Tensor, fuse: bool) -> list[tf.Tensor]:
        """Returns the sequence of h, the final h and the final c."""
        raise NotImplementedError

    def _select_outputs(self, sequences: Any, h: Any, c: Any) -> Any:
        outputs = sequences if self.return_sequences else h
        return (outputs, h, c) if self.return_state else outputs

    def call(
        self, sequences: tf.Tensor, mask: tf.Tensor | None = None, training: bool = False
    ) -> Any:
        mask = tf.ones(tf.shape(sequences)[:2], tf.bool) if mask is None else mask
        return self._select_outputs(*self._compute_outputs(sequences, mask, bool(training)))

    def compute_mask(self, sequences: Any, mask: Any = None) -> Any:
        return self._select_outputs(mask, None, None)

    def compute_output_shape(self, input_shape: Shape) -> Any:
        size = self._DIRECTION_COUNT * self.units
        return self._select_outputs((*input_shape[:2], size), *[(input_shape[0], size)] * 2)

    def get_config(self) -> dict[str, Any]:
        names = ("units", "return_sequences", "return_state")
        return super().get_config() | {name: getattr(self, name) for name in names}


@keras.saving.register_keras_serializable("tf_sentiment")
class LSTM(_BaseLSTM):
    """An LSTM with a hand-written gradient. Unlike Keras's, it returns everything by default.

    Args:
        units: Output size.
        return_sequences: Whether to return `[B, L, U]` instead of the last unmasked output.
        return_state: Whether to also return the final h and c.
        go_backwards: Whether to process the input in reverse. Outputs keep the input's order.

    Example:
        outputs, h, c = LSTM(256)(sequences)
    """

    def __init__(self, units: int, *, go_backwards: bool = False, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.go_backwards = go_backwards

    def build(self, input_shape: Shape) -> None:
        def add_weight(name: str, initializer: Any, *input_dims: int | None) -> keras.Variable:
            shape = (*input_dims, 4 * self.units)
            return self.add_weight(name=name, shape=shape, initializer=initializer, autocast=False)

        self.kernel = add_weight("kernel", "glorot_uniform", input_shape[-1])
        self.recurrent_kernel = add_weight("recurrent_kernel", "orthogonal", self.units)
        self.bias = add_weight("bias", initialize_unit_forget_bias)

    def _compute_outputs(self, x: tf.Tensor, mask: tf.Tensor, fuse: bool) -> list[tf.Tensor]:
        batch_size, length, units = tf.shape(x)[0], tf.shape(x)[1], self.units
        kernel, recurrent_kernel, bias = (
            tf.cast(weight, x.dtype) for weight in (self.kernel, self.recurrent_kernel, self.bias)
        )
        lengths = tf.reduce_sum(tf.cast(mask, tf.int32), 1)
        to_steps = _create_step_permutation(mask, lengths, self.go_backwards)
        projected = apply_affine(to_steps.apply(x, x.shape[-1]), kernel, bias)
        projected = tf.reshape(projected, [length, batch_size, 4 * units])
        h, c = lstm_scan.scan(projected, recurrent_kernel, fuse)
        outputs = tf.reshape(to_steps.invert().apply(h, units), [batch_size, length, units])
        last_indices = tf.stack([tf.maximum(lengths - 1, 0), tf.range(batch_size)], 1)
        states = (tf.cast(tf.gather_nd(state, last_indices), x.dtype) for state in (h, c))
        outputs *= tf.cast(mask, x.dtype)[:, :, None]
        return [outputs, *(tf.where(lengths[:, None] > 0, state, 0) for state in states)]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "go_backwards": self.go_backwards}


@keras.saving.register_keras_serializable("tf_sentiment")
class BiLSTM(_BaseLSTM):
    """Concatenates the outputs, the final h and the final c of a forward and a backward `LSTM`.

    Args:
        units: Output size of each direction.
        **kwargs: The arguments of `LSTM`, except `go_backwards`.

    Example:
        outputs = BiLSTM(256, return_state=False)(sequences)
    """

    _DIRECTION_COUNT = 2

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.directions = [
            LSTM(units, go_backwards=name == "backward", name=name, dtype=self.dtype_policy)
            for name in ("forward", "backward")
        ]

    def build(self, input_shape: Shape) -> None:
        for layer in self.directions:
            layer.build(input_shape)

    def _compute_outputs(self, x: tf.Tensor, mask: tf.Tensor, fuse: bool) -> list[tf.Tensor]:
        results = (layer(x, mask=mask, training=fuse) for layer in self.directions)
        return [tf.concat(pair, -1) for pair in zip(*results, strict=True)]
