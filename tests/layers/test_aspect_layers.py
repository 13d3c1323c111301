"""The aspects paper's layers against their equations in NumPy."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_sentiment.encoders.residual_bilstm import ResidualBiLSTM
from tf_sentiment.layers import AttentiveDecoder

RANDOM = np.random.default_rng(0)
LENGTHS = [5, 2]
MASK, SEED = tf.sequence_mask(LENGTHS), tf.constant([1, 1])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def apply_lstm_cell(gates, c):
    input_gate, forget_gate, candidate, output_gate = np.split(gates, 4)
    c = sigmoid(forget_gate) * c + sigmoid(input_gate) * np.tanh(candidate)
    return sigmoid(output_gate) * np.tanh(c), c


def create_randomized_copy(layer, *inputs):
    """Returns a layer built from the config of `layer`, with random weights."""
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    copy(*inputs)
    copy.set_weights([RANDOM.normal(size=weight.shape) / 2 for weight in copy.weights])
    return copy


def test_decoder_matches_equations():
    memory, initial_h, initial_c = (
        RANDOM.normal(size=shape).astype(np.float32) for shape in ((2, 5, 6), (2, 4), (2, 4))
    )
    inputs = *map(tf.constant, (memory, initial_h, initial_c)), MASK, SEED
    layer = create_randomized_copy(AttentiveDecoder(3, 4, dropout=0.5, scale=0.7), *inputs)
    embeddings, input_kernel, state_kernel, bias, key_kernel, gain = layer.get_weights()
    actual, attention = layer(*inputs)
    for row, length in enumerate(LENGTHS):
        tokens, h, c, context = memory[row, :length], initial_h[row], initial_c[row], np.zeros(6)
        for aspect, embedding in enumerate(embeddings):
            gates = embedding @ input_kernel + np.r_[context, h] @ state_kernel + bias
            h, c = apply_lstm_cell(gates, c)
            weights = softmax(0.7 * gain * (tokens @ key_kernel) @ h)
            context = weights @ tokens
            np.testing.assert_allclose(actual[row, aspect], np.r_[h, context], atol=1e-5)
            np.testing.assert_allclose(attention[row, aspect, :length], weights, atol=1e-5)
    assert np.abs(layer(*inputs, training=True)[0] - actual).max() > 0.01


@pytest.mark.parametrize("ablations", [{}, {"residual_link": False, "scalar_mix": False}])
def test_residual_bilstm_matches_equations(ablations):
    def run_lstm(xs, cell):
        kernel, recurrent, bias = cell.get_weights()
        h, c, outputs = np.zeros(3), np.zeros(3), []
        for x in xs:
            h, c = apply_lstm_cell(x @ kernel + h @ recurrent + bias, c)
            outputs.append(h)
        return np.array(outputs), h, c

    def run_bilstm(xs, layer):
        forward, backward = itertools.starmap(
            run_lstm, zip((xs, xs[::-1]), layer.directions, strict=True)
        )
        states.extend([forward[1:], backward[1:]])
        return np.c_[forward[0], backward[0][::-1]]

    token_ids = tf.constant(RANDOM.integers(9, size=(2, 5)), tf.int32)
    original = ResidualBiLSTM(
        vocabulary_size=9, embedding_dim=3, row_dropout=0.1, dropout=0.2, **ablations
    )
    assert ablations or original.mix.gamma.numpy() == pytest.approx(1)
    layer = create_randomized_copy(original, token_ids, token_ids, MASK, SEED)
    *_, mixed, last_h, last_c = layer(token_ids, token_ids, MASK, SEED)
    for row, length in enumerate(LENGTHS):
        states, e = [], layer.embeddings.numpy()[token_ids[row, :length]]
        o1 = run_bilstm(e, layer.bilstms[0])
        o2 = run_bilstm(o1, layer.bilstms[1])
        expected = o3 = run_bilstm(o2 if ablations else o1 + o2, layer.bilstms[2])
        if not ablations:
            scores, gamma = layer.mix.get_weights()
            expected = gamma * np.tensordot(softmax(scores), [np.c_[e, e], o1, o2, o3], 1)
        np.testing.assert_allclose(mixed[row, :length], expected, atol=1e-5)
        expected = np.concatenate(states, 1)
        np.testing.assert_allclose([last_h[row], last_c[row]], expected, atol=1e-5)


def test_decoder_gradient_matches_finite_differences():
    inputs = [
        tf.Variable(RANDOM.normal(size=x), dtype=tf.float32) for x in ((2, 5, 6), (2, 4), (2, 4))
    ]
    layer = create_randomized_copy(
        AttentiveDecoder(3, 4, dropout=0.5, scale=0.7), *inputs, MASK, SEED
    )
    upstream = [RANDOM.normal(size=shape).astype(np.float32) for shape in ((2, 3, 10), (2, 3, 5))]

    def compute_loss():
        outputs = layer(*inputs, MASK, SEED, training=True)
        return sum(tf.reduce_sum(x * y) for x, y in zip(outputs, upstream, strict=True))

    sources = inputs + [weight.value for weight in layer.weights]
    with tf.GradientTape() as tape:
        loss = compute_loss()
    for source, gradient in zip(sources, tape.gradient(loss, sources), strict=True):
        value, direction, losses = source.numpy(), RANDOM.normal(size=source.shape), []
        for offset in (2e-3, -2e-3, 0):
            source.assign(np.float32(value + offset * direction))
            losses.append(float(compute_loss()))
        expected = (losses[0] - losses[1]) / 4e-3
        assert np.sum(gradient * direction) == pytest.approx(expected, rel=5e-3, abs=2e-3)
