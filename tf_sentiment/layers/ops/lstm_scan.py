"""The LSTM's recurrence, and its gradient.

Shapes: L length, B batch, U units. `projected` is `[L, B, 4U]`: the input terms of the gates, with
the bias. c is always float32.

The gradient of the recurrent kernel is one matrix multiplication after the backward loop.
Accumulating it at every step, as automatic differentiation does, costs more than the step.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_sentiment.layers.ops import scan as loops
from tf_sentiment.layers.ops.custom_gradients import custom_gradient
from tf_sentiment.layers.ops.jit import maybe_jit_compile

Pair = tuple[tf.Tensor, tf.Tensor]


def apply_cell(gates: tf.Tensor, c: tf.Tensor) -> Pair:
    """Returns the next h and c. The logits in `gates` are in Keras's order."""
    input_gate, forget_gate, candidate, output_gate = tf.split(tf.cast(gates, tf.float32), 4, 1)
    c = tf.sigmoid(forget_gate) * c + tf.sigmoid(input_gate) * tf.tanh(candidate)
    return tf.cast(tf.sigmoid(output_gate) * tf.tanh(c), gates.dtype), c


def sum_outer_products(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """Contracts `[L, B, m]` and `[L, B, n]` to `[m, n]`."""
    return tf.matmul(*(tf.reshape(x, [-1, x.shape[-1]]) for x in (left, right)), transpose_a=True)


def _compute_cell_gradients(gates: tf.Tensor, c: tf.Tensor, upstream: Pair, d_next: Pair) -> Pair:
    with tf.GradientTape() as tape:
        tape.watch([gates, c])
        state = apply_cell(gates, c)
    return tape.gradient(state, (gates, c), tf.nest.map_structure(tf.add, upstream, d_next))


_KERNELS = maybe_jit_compile(apply_cell), maybe_jit_compile(_compute_cell_gradients)


def scan(projected: tf.Tensor, recurrent_kernel: tf.Tensor, fuse: bool) -> Pair:
    """Returns h and c after every step, each `[L, B, U]`. With `fuse`, a cell is a single op."""
    forward, backward = _KERNELS if fuse else (apply_cell, _compute_cell_gradients)

    @custom_gradient
    def run_scan(x: tf.Tensor, kernel: tf.Tensor) -> tuple[Pair, Callable[..., Any]]:
        x, kernel = tf.stop_gradient(x), tf.stop_gradient(kernel)
        zero_gates, zero_c = tf.zeros_like(x[0]), tf.zeros([tf.shape(x)[1], kernel.shape[0]])

        def forward_step(state: tuple[tf.Tensor, ...], inputs: tf.Tensor) -> tuple[tf.Tensor, ...]:
            gates = inputs + state[0] @ kernel
            return (*forward(gates, state[1]), gates)

        h, c, gates = loops.scan(forward_step, x, (tf.cast(zero_c, x.dtype), zero_c, zero_gates))

        def compute_gradients(*upstream: tf.Tensor) -> Pair:
            transposed = tf.transpose(kernel)

            def backward_step(d_next: Pair, step: tuple[tf.Tensor, ...]) -> Pair:
                return backward(step[0], step[1], step[2:], (d_next[0] @ transposed, d_next[1]))

            steps = (gates, loops.shift_states(c), *map(tf.convert_to_tensor, upstream))
            d_gates, _ = loops.scan(backward_step, steps, (zero_gates, zero_c), reverse=True)
            return d_gates, sum_outer_products(loops.shift_states(h), d_gates)

        return (h, c), compute_gradients

    return run_scan(projected, recurrent_kernel)
