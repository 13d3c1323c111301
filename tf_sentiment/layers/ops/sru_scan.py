"""The SRU's recurrence over several directions at once, and its gradient.

Shapes: B batch, L length, D directions, U units. `projected` is `[B, L, D, 4, U]`: W x, Wf x,
Wr x and the skip. `gates` is `[D, 4, U]`: vf, vr, bf and br. The state is always float32.

Only the state c is sequential. The outputs, and every term of the gradient but one linear
recurrence, are computed for all time steps at once.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_sentiment.layers.ops.custom_gradients import custom_gradient
from tf_sentiment.layers.ops.jit import maybe_jit_compile
from tf_sentiment.layers.ops.scan import scan_elementwise

Directions = tuple[bool, ...]  # `go_backwards` of each direction.
_SATURATING_LOGIT = 1e4  # Its sigmoid is exactly 1, so as a forget logit it preserves the state.


def _scan_directions(
    step: Callable[..., tf.Tensor], inputs: list[tf.Tensor], backwards: Directions
) -> tf.Tensor:
    """Returns the state before each step. The inputs and the result are `[B, L, D, U]`."""

    def reorder_time(x: tf.Tensor, axis: int) -> tf.Tensor:
        directions = zip(tf.unstack(x, len(backwards), axis=2), backwards, strict=True)
        x = tf.stack([tf.reverse(y, [axis]) if reverse else y for y, reverse in directions], 2)
        return tf.transpose(x, [1, 0, 2, 3])

    return reorder_time(scan_elementwise(step, [reorder_time(x, 1) for x in inputs]), 0)


def _split_terms(projected: tf.Tensor, gates: tf.Tensor, mask: tf.Tensor) -> list[tf.Tensor]:
    """Returns W x, the forget and reset logits without their state terms, the skip, vf and vr."""
    candidate, forget, reset, skip = tf.unstack(tf.cast(projected, tf.float32), 4, axis=-2)
    vf, vr, bf, br = tf.unstack(gates, 4, axis=-2)
    forget = tf.where(mask[:, :, None, None], forget + bf, _SATURATING_LOGIT)
    return [candidate, forget, reset + br, skip, vf, vr]


def _interpolate(gate: tf.Tensor, at_one: tf.Tensor, at_zero: tf.Tensor) -> tf.Tensor:
    return gate * at_one + (1 - gate) * at_zero


def _compute_forward(
    projected: tf.Tensor, gates: tf.Tensor, mask: tf.Tensor, backwards: Directions
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the outputs and the state before each step, each `[B, L, D, U]`."""
    candidate, forget, reset, skip, vf, vr = _split_terms(projected, gates, mask)

    def advance_state(state: tf.Tensor, candidate: tf.Tensor, forget: tf.Tensor) -> tf.Tensor:
        return _interpolate(tf.sigmoid(forget + vf * state), state, candidate)

    previous = _scan_directions(advance_state, [candidate, forget], backwards)
    state = advance_state(previous, candidate, forget)
    outputs = _interpolate(tf.sigmoid(reset + vr * previous), state, skip)
    return tf.cast(tf.where(mask[:, :, None, None], outputs, 0.0), projected.dtype), previous


def _compute_backward(
    upstream: tf.Tensor,
    previous: tf.Tensor,
    projected: tf.Tensor,
    gates: tf.Tensor,
    mask: tf.Tensor,
    backwards: Directions,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the gradients of `projected` and `gates`."""
    candidate, forget, reset, skip, vf, vr = _split_terms(projected, gates, mask)
    forget, reset = tf.sigmoid(forget + vf * previous), tf.sigmoid(reset + vr * previous)
    d_output = tf.where(mask[:, :, None, None], tf.cast(upstream, tf.float32), 0.0)
    d_reset = d_output * (_interpolate(forget, previous, candidate) - skip) * reset * (1 - reset)
    forget_slope = (previous - candidate) * forget * (1 - forget)  # dc[t] / d(forget logit)
    state_slope = forget + forget_slope * vf  # dc[t] / dc[t-1]

    d_from_output = d_output * reset
    d_state = d_from_output + _scan_directions(
        lambda d_next, slope, offset: d_next * slope + offset,
        [state_slope, d_from_output * state_slope + d_reset * vr],
        tuple(not reverse for reverse in backwards),
    )
    d_forget = d_state * forget_slope
    d_projected = [d_state * (1 - forget), d_forget, d_reset, d_output * (1 - reset)]
    d_gates = [d_forget * previous, d_reset * previous, d_forget, d_reset]
    return (
        tf.cast(tf.stack(d_projected, 3), projected.dtype),
        tf.stack([tf.reduce_sum(x, [0, 1]) for x in d_gates], 1),
    )


_KERNELS = maybe_jit_compile(_compute_forward), maybe_jit_compile(_compute_backward)


def scan(
    projected: tf.Tensor, gates: tf.Tensor, mask: tf.Tensor, backwards: Directions, fuse: bool
) -> tf.Tensor:
    """Returns the outputs, `[B, L, D, U]`. With `fuse`, each pass is a single op."""
    forward, backward = _KERNELS if fuse else (_compute_forward, _compute_backward)

    @custom_gradient
    def run_scan(x: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        outputs, states = forward(tf.stop_gradient(x), tf.stop_gradient(weights), mask, backwards)
        return outputs, lambda upstream: backward(upstream, states, x, weights, mask, backwards)

    return run_scan(projected, gates)


def scan_with_state(
    projected: tf.Tensor,
    gates: tf.Tensor,
    mask: tf.Tensor,
    backwards: Directions,
    fuse: bool,
    initial_state: Any,
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Runs `scan` from one `[B, U]` state per direction, or None. Also returns the final states.

    Each direction gets two extra steps with saturated gates: the first overwrites c with the
    initial state, and the last outputs c.
    """
    zeros = tf.zeros([tf.shape(projected)[0], 1, projected.shape[-1]], projected.dtype)
    states = [zeros[:, 0]] * len(backwards) if initial_state is None else initial_state
    if len(states := tf.nest.flatten(states)) != len(backwards):
        raise ValueError(f"initial_state needs {len(backwards)} tensor(s). Received: {len(states)}")
    logit = zeros + _SATURATING_LOGIT
    read_step, boundaries = tf.stack([zeros, logit, logit, zeros], 2), []
    for state, reverse in zip(states, backwards, strict=True):
        write_step = tf.stack([tf.cast(state, zeros.dtype)[:, None], -logit, zeros, zeros], 2)
        boundaries.append((read_step, write_step) if reverse else (write_step, read_step))
    prefix, suffix = (tf.stack(steps, 2) for steps in zip(*boundaries, strict=True))
    mask = tf.pad(mask, [[0, 0], [1, 1]], constant_values=True)
    outputs = scan(tf.concat([prefix, projected, suffix], 1), gates, mask, backwards, fuse)
    return outputs[:, 1:-1], [outputs[:, 0 if x else -1, i] for i, x in enumerate(backwards)]


def gather_last_outputs(outputs: tf.Tensor, mask: tf.Tensor, backwards: Directions) -> tf.Tensor:
    """Returns the output of the last unmasked step that each direction processes, `[B, D * U]`."""
    last_outputs = []
    for index, reverse in enumerate(backwards):
        is_last = tf.equal(tf.cumsum(tf.cast(mask, tf.int32), 1, reverse=not reverse), 1) & mask
        last_outputs.append(tf.reduce_sum(tf.where(is_last[..., None], outputs[:, :, index], 0), 1))
    return tf.concat(last_outputs, 1)
