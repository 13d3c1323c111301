"""The attentive decoder's recurrence over the aspects, and its gradient.

Shapes: A aspects, B batch, L length, M memory size, U units.

The gradients of the memory and of the two kernels are matrix multiplications after the backward
loop. Accumulating them at every step, as automatic differentiation does, costs more than the step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tf_sentiment.layers.ops.custom_gradients import custom_gradient
from tf_sentiment.layers.ops.lstm_scan import apply_cell, sum_outer_products
from tf_sentiment.layers.ops.scan import scan
from tf_sentiment.layers.ops.uncached_ops import compute_softmax, multiply_vectors


class DecoderState(NamedTuple):
    h: tf.Tensor  # [B, U]
    c: tf.Tensor  # [B, U]
    context: tf.Tensor  # [B, M]
    attention: tf.Tensor  # [B, L]


def scan_aspects(mask: tf.Tensor, *differentiable_inputs: tf.Tensor) -> DecoderState:
    """Returns the state after each aspect, with a leading axis of A.

    `differentiable_inputs` are the input terms of the gates, `[A, B, 4U]`, the query scales,
    `[A, B, U]`, the initial h and c, the memory, the state kernel and the key kernel.
    """
    score_bias = tf.where(mask, 0.0, -1e9)

    @custom_gradient
    def run_scan(*arguments: tf.Tensor) -> tuple[DecoderState, Callable[..., Any]]:
        projected, query_scales, initial_h, initial_c, memory, state_kernel, key_kernel = map(
            tf.stop_gradient, arguments
        )
        step_inputs = projected, query_scales

        def forward_step(state: Any, inputs: Any) -> tuple[DecoderState, tf.Tensor, tf.Tensor]:
            """Returns the next state, the query and the scores."""
            gates = inputs[0] + tf.concat([state.context, state.h], 1) @ state_kernel
            h, c = apply_cell(gates, state.c)
            # The key kernel is applied to the one query, instead of to every token.
            query = tf.matmul(h * inputs[1], key_kernel, transpose_b=True)
            scores = multiply_vectors(query, memory, transpose_b=True)
            attention = compute_softmax(scores + score_bias)
            return DecoderState(h, c, multiply_vectors(attention, memory), attention), query, scores

        initial = DecoderState(
            initial_h, initial_c, *map(tf.zeros_like, (memory[:, 0], score_bias))
        )
        states = scan(lambda *x: forward_step(*x)[0], step_inputs, initial)

        def backward_step(next_gradients: Any, values: Any) -> Any:
            state, inputs, upstream = values
            with tf.GradientTape() as tape:
                tape.watch([state, inputs])
                next_state, query, scores = forward_step(state, inputs)
            d_next = tf.nest.map_structure(tf.add, upstream, next_gradients[0])
            gradients = tape.gradient(next_state, (state, inputs, query, scores), d_next, "zero")
            return *gradients, d_next.context

        def compute_gradients(*upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            previous = tf.nest.map_structure(
                lambda x, y: tf.concat([x[None], y[:-1]], 0), initial, states
            )
            values = previous, step_inputs, DecoderState(*map(tf.convert_to_tensor, upstream))
            specs = initial, (projected[0], initial_h), initial.context, score_bias, initial.context
            d_states, d_inputs, d_query, d_scores, d_context = scan(
                backward_step, values, tf.nest.map_structure(tf.zeros_like, specs), reverse=True
            )
            scaled_h = states.h * query_scales
            query = tf.matmul(scaled_h, key_kernel, transpose_b=True)
            d_memory = tf.einsum(
                "abl,abm->blm",
                tf.concat([d_scores, states.attention], 0),
                tf.concat([query, d_context], 0),
            )
            d_kernels = (
                sum_outer_products(tf.concat([previous.context, previous.h], -1), d_inputs[0]),
                sum_outer_products(d_query, scaled_h),
            )
            return *d_inputs, d_states.h[0], d_states.c[0], d_memory, *d_kernels

        return states, compute_gradients

    return run_scan(*differentiable_inputs)
