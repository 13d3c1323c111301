"""The LSTM and its hand-written gradient against Keras's layer."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_sentiment.layers import BiLSTM

# Keras 3.16.0 warns that its own recurrent layers do not propagate the mask.
pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

RANDOM = np.random.default_rng(0)
MASK = tf.cast([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 1, 0, 1, 1], [0, 0, 0, 0, 0]], tf.bool)
X = tf.constant(RANDOM.normal(size=(4, 5, 4)), tf.float32)
UPSTREAM = [tf.constant(RANDOM.normal(size=x), tf.float32) for x in ((4, 5, 6), (4, 6), (4, 6))]


def compute_outputs_and_gradients(layer, call):
    @tf.function(input_signature=[tf.TensorSpec([None, None, 4])])
    def run_step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = call(x)
            loss = sum(tf.reduce_sum(a * b) for a, b in zip(outputs, UPSTREAM, strict=True))
        return *outputs, *tape.gradient(loss, [x, *(weight.value for weight in layer.weights)])

    return run_step(X)


@pytest.mark.parametrize("training", [False, True])
def test_bilstm_matches_keras_with_same_weights(training):
    layer, lstm = BiLSTM(3), keras.layers.LSTM(3, return_sequences=True, return_state=True)
    reference = keras.layers.Bidirectional(lstm)
    reference.build(X.shape)
    layer.build(X.shape)
    np.testing.assert_array_equal(layer.get_weights()[2], reference.get_weights()[2])
    layer.set_weights([RANDOM.normal(size=weight.shape) for weight in reference.weights])
    reference.set_weights(layer.get_weights())

    def call_reference(x):
        outputs, *states = reference(x, mask=MASK)
        return outputs, tf.concat(states[::2], 1), tf.concat(states[1::2], 1)

    actual = compute_outputs_and_gradients(layer, lambda x: layer(x, mask=MASK, training=training))
    expected = compute_outputs_and_gradients(reference, call_reference)
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_tensor, expected_tensor, atol=1e-5)


def test_bilstm_without_sequences_returns_final_h():
    layer = BiLSTM(3, return_sequences=False, return_state=False)
    reference = keras.layers.Bidirectional(keras.layers.LSTM(3))
    expected = reference(X, mask=MASK)
    layer.build(X.shape)
    layer.set_weights(reference.get_weights())
    np.testing.assert_allclose(layer(X, mask=MASK), expected, atol=1e-5)
