"""Times the forward and backward pass of BiSRU and of Keras's BiLSTM, which on a GPU is cuDNN's."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_sentiment.core import devices
from tf_sentiment.layers.precision import precision_scope
from tf_sentiment.layers.sru import BiSRU


def _create_timer(layer: keras.layers.Layer, x: tf.Tensor, compiled: bool) -> Callable[[], float]:
    layer.build(x.shape)
    x = tf.cast(x, layer.compute_dtype)

    @tf.function(jit_compile=compiled)
    def compute_gradients(x: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(x)  # As under an encoder that is being fine-tuned.
            loss = tf.nn.l2_loss(tf.cast(layer(x, training=True), tf.float32))
        return tape.gradient(loss, [x, *layer.trainable_variables])

    def measure_seconds() -> float:
        start = time.perf_counter()
        gradients = compute_gradients(x)
        tf.test.experimental.sync_devices()
        del gradients
        return time.perf_counter() - start

    measure_seconds()  # Traces and compiles.
    return measure_seconds


def compare_bisru(
    shape: tuple[int, ...] = (64, 200, 768), units: int = 256, repeats: int = 15
) -> dict[str, Any]:
    """Alternates between the layers, so that a change in the machine's load affects both.

    On a GPU both run in float16, cuDNN's fastest, and XLA compiles BiSRU as training does.
    """
    x, has_gpu = tf.random.normal(shape), devices.has_gpu()
    precision = "float16" if has_gpu else "float32"
    with precision_scope(precision):
        lstm = keras.layers.LSTM(units, return_sequences=True, use_cudnn=has_gpu)
        timers = (
            _create_timer(BiSRU(units, return_sequences=True), x, compiled=has_gpu),
            _create_timer(keras.layers.Bidirectional(lstm), x, compiled=False),
        )
    rounds = [[timer() for timer in timers] for _ in range(repeats)]
    actual, reference = map(statistics.median, zip(*rounds, strict=True))
    times = {"ours": {"seconds": actual}, "peer": {"seconds": reference}}
    return {"precision": precision, **times, "times_faster": reference / actual}
