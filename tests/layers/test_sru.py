"""The recurrent-layer arguments of `SRU` and `BiSRU`, against `keras.layers.RNN`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_sentiment.layers import SRU, BiSRU

# Keras 3.16.0 warns that its own recurrent layers do not propagate the mask.
pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

RANDOM = np.random.default_rng(0)
X = tf.constant(RANDOM.normal(size=(4, 5, 6)), tf.float32)
MASK = tf.cast([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 1, 0, 1, 0], [0, 0, 0, 0, 0]], tf.bool)
STATES = [tf.constant(RANDOM.normal(size=(4, 3)), tf.float32) for _ in range(2)]


class ReferenceCell(keras.layers.Layer):
    """The SRU's equations, on the weights of `layer`."""

    def __init__(self, layer):
        super().__init__()
        self.layer, self.state_size, self.built = layer, layer.units, True

    def call(self, x, states):
        (c,) = states
        candidate, forget, reset, skip = tf.split(x @ self.layer.kernel, 4, 1)
        vf, vr, bf, br = *tf.split(self.layer.peephole, 2), *tf.split(self.layer.bias, 2)
        f, r = tf.sigmoid(forget + vf * c + bf), tf.sigmoid(reset + vr * c + br)
        c = f * c + (1 - f) * candidate
        return r * c + (1 - r) * skip, [c]


def compute_outputs_and_gradients(layer, states):
    with tf.GradientTape() as tape:
        tape.watch([X, states])
        outputs = tf.nest.flatten(layer(X, initial_state=states or None, mask=MASK))
        loss = sum(tf.reduce_sum(tf.sin(x)) for x in outputs)
    return [*outputs, *tape.gradient(loss, [X, *states, *layer.trainable_weights])]


def assert_same_outputs_and_gradients(layer, reference, states):
    results = (compute_outputs_and_gradients(x, states) for x in (layer, reference))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("return_sequences", [False, True])
@pytest.mark.parametrize("go_backwards", [False, True])
@pytest.mark.parametrize("has_state", [False, True])
def test_sru_matches_keras_rnn(return_sequences, go_backwards, has_state):
    options = {"return_sequences": return_sequences, "go_backwards": go_backwards}
    layer = SRU(3, return_state=has_state, bias_initializer="random_normal", **options)
    layer.build(X.shape)
    reference = keras.layers.RNN(
        ReferenceCell(layer),
        return_state=has_state,
        zero_output_for_mask=return_sequences,
        **options,
    )
    assert_same_outputs_and_gradients(layer, reference, STATES[:has_state])


@pytest.mark.parametrize("return_sequences", [False, True])
@pytest.mark.parametrize("has_state", [False, True])
def test_bisru_matches_keras_bidirectional(return_sequences, has_state):
    options = {"return_sequences": return_sequences, "return_state": has_state}
    layer, reference = BiSRU(3, **options), keras.layers.Bidirectional(SRU(3, **options))
    symbolic = [tf.nest.flatten(x(keras.Input((None, 6)))) for x in (layer, reference)]
    assert [x.shape for x in symbolic[0]] == [x.shape for x in symbolic[1]]
    reference.set_weights(layer.get_weights())
    assert_same_outputs_and_gradients(layer, reference, STATES if has_state else [])


def test_mask_is_inferred_when_initial_state_is_given():
    layer, x = SRU(3), tf.where(MASK[..., None], X, 0)
    actual = layer(keras.layers.Masking()(x), initial_state=STATES[0])
    np.testing.assert_array_equal(actual, layer(x, initial_state=STATES[0], mask=MASK))


def test_wrong_initial_state_count_is_rejected():
    with pytest.raises(ValueError, match=r"initial_state needs 2 tensor\(s\). Received: 1"):
        BiSRU(3)(X, initial_state=STATES[0])


def test_bisru_initializes_directions_independently():
    layer = BiSRU(3, kernel_initializer=keras.initializers.RandomUniform(2, 3), name="bisru")
    layer(X)
    weights = {weight.path: weight.numpy() for weight in layer.weights}
    forward, backward = weights["bisru/forward/kernel"], weights["bisru/backward/kernel"]
    assert min(forward.min(), backward.min()) >= 2 and (forward != backward).any()


def test_bisru_uses_one_projection_and_one_scan():
    layer = BiSRU(4, return_sequences=True)
    layer.build(X.shape)
    graph = tf.function(lambda x: layer(x)).get_concrete_function(X).graph
    op_types = [op.type for op in graph.get_operations()]
    assert op_types.count("MatMul") == 1
    assert sum("While" in op_type for op_type in op_types) == 1
