"""Recurrences over the first axis, in forms that an accelerator runs without the host.

These loops have no automatic gradient under XLA; their callers define one.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_sentiment.layers.ops.packing import has_fixed_shape

_STEPS_PER_BLOCK = 16


def scan(step: Callable[[Any, Any], Any], inputs: Any, initial: Any, reverse: bool = False) -> Any:
    """Returns the state after each `step(state, inputs[t])`, as `tf.scan` does.

    `tf.scan`'s loop has two counters, which hides its trip count from XLA. A GPU then copies the
    loop condition to the host at every iteration.
    """
    first_input = tf.nest.flatten(inputs)[0]
    length = first_input.shape[0] or tf.shape(first_input)[0]

    def run_step(count: tf.Tensor, state: Any, history: Any) -> Any:
        index = length - 1 - count if reverse else count
        state = step(state, tf.nest.map_structure(lambda x: tf.gather(x, index), inputs))
        for x, spec in zip(tf.nest.flatten(state), tf.nest.flatten(initial), strict=True):
            x.set_shape(spec.shape)
        history = tf.nest.map_structure(lambda array, x: array.write(index, x), history, state)
        return count + 1, state, history

    history = tf.nest.map_structure(
        lambda x: tf.TensorArray(x.dtype, length, element_shape=x.shape), initial
    )
    *_, history = tf.while_loop(lambda count, *_: count < length, run_step, (0, initial, history))
    return tf.nest.map_structure(lambda array: array.stack(), history)


def shift_states(states: tf.Tensor) -> tf.Tensor:
    """Converts the state after each step to the state before it, which starts at zero."""
    return tf.concat([tf.zeros_like(states[:1]), states[:-1]], 0)


def scan_elementwise(step: Callable[..., tf.Tensor], inputs: list[tf.Tensor]) -> tf.Tensor:
    """Returns the state before each elementwise `step(state, *inputs[t])`, starting from zero.

    The state has the shape of `inputs[0][t]`. Under a fixed shape, one loop iteration advances a
    block of steps, which XLA fuses into one kernel. The states inside all blocks are then computed
    in parallel.
    """
    initial = tf.zeros_like(inputs[0][0])
    if not has_fixed_shape(inputs[0]):
        return shift_states(scan(lambda state, values: step(state, *values), inputs, initial))

    length, block_size = inputs[0].shape[0], min(_STEPS_PER_BLOCK, inputs[0].shape[0])
    blocks = [
        tf.reshape(
            tf.pad(x, [[0, -length % block_size]] + [[0, 0]] * (x.shape.rank - 1)),
            [-1, block_size, *x.shape[1:]],
        )
        for x in inputs
    ]

    def advance_block(state: tf.Tensor, block: list[tf.Tensor]) -> tf.Tensor:
        for values in zip(*map(tf.unstack, block), strict=True):
            state = step(state, *values)
        return state

    states = [shift_states(scan(advance_block, blocks, initial))]
    for values in list(zip(*(tf.unstack(x, axis=1) for x in blocks), strict=True))[:-1]:
        states.append(step(states[-1], *values))
    return tf.reshape(tf.stack(states, 1), [-1, *initial.shape])[:length]
