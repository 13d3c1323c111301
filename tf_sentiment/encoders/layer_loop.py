"""Runs transformer layers as the iterations of a loop, so that XLA compiles only one of them."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_sentiment.layers.ops.scan import scan

# Takes the input, one layer's parameters and the matrix multiplication function.
type LayerFunction = Callable[[tf.Tensor, Any, Callable[..., tf.Tensor]], tf.Tensor]


def _replace_value(computed: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Returns `value` with the gradient of `computed`, which XLA then does not compute."""
    return tf.custom_gradient(lambda _: (tf.identity(value), lambda upstream: upstream))(computed)


def run_layers(layer: LayerFunction, x: tf.Tensor, stacked: Any) -> tf.Tensor:
    """Returns the layers' stacked outputs from their `stacked` parameters, without a gradient."""
    return tf.stop_gradient(scan(lambda y, values: layer(y, values, tf.matmul), stacked, x))


def run_trainable_layers(layer: LayerFunction, x: tf.Tensor, stacked: Any) -> tf.Tensor:
    """As `run_layers`, with a gradient. Every shape must be fixed.

    The forward loop keeps the results of the matrix multiplications. The backward loop recomputes
    the elementwise operations between them.
    """
    first_parameters = tf.nest.map_structure(lambda values: values[0], stacked)

    @tf.function(autograph=False)
    def run_forward(y: tf.Tensor, values: Any) -> tuple[tf.Tensor, list[tf.Tensor]]:
        matmuls = []

        def record_matmul(*operands: tf.Tensor, **options: bool) -> tf.Tensor:
            matmuls.append(tf.matmul(*operands, **options))
            return matmuls[-1]

        return layer(y, values, record_matmul), matmuls

    def run_backward(carry: tuple[tf.Tensor, Any], inputs: Any) -> tuple[tf.Tensor, Any]:
        y, values, matmuls, upstream = inputs
        remaining = iter(matmuls)

        def replay_matmul(*operands: tf.Tensor, **options: bool) -> tf.Tensor:
            return _replace_value(tf.matmul(*operands, **options), next(remaining))

        with tf.GradientTape() as tape:
            tape.watch([y, [x for x in tf.nest.flatten(values) if x.dtype.is_floating]])
            output = layer(y, values, replay_matmul)
        return tape.gradient(output, (y, values), carry[0] + upstream, "zero")

    def create_zeros(structure: Any) -> Any:
        return tf.nest.map_structure(lambda y: tf.zeros(y.shape, y.dtype), structure)

    @tf.custom_gradient
    def run_loop(first_input: tf.Tensor, *leaves: tf.Tensor) -> tuple[tf.Tensor, Any]:
        first_input = tf.stop_gradient(first_input)
        values = tf.nest.pack_sequence_as(stacked, list(map(tf.stop_gradient, leaves)))
        state = run_forward.get_concrete_function(first_input, first_parameters).structured_outputs
        outputs, matmuls = scan(
            lambda carry, parameters: run_forward(carry[0], parameters),
            values,
            (first_input, create_zeros(state[1])),
        )

        def compute_gradients(upstream: tf.Tensor) -> list[tf.Tensor | None]:
            inputs = tf.concat([first_input[None], outputs[:-1]], 0), values, matmuls, upstream
            initial = create_zeros((first_input, first_parameters))
            d_inputs, d_values = scan(run_backward, inputs, initial, reverse=True)
            gradients = d_inputs[0], *tf.nest.flatten(d_values)
            return [x if x.dtype.is_floating else None for x in gradients]

        return outputs, compute_gradients

    return run_loop(x, *tf.nest.flatten(stacked))
