"""Each layer against its equations in NumPy, and its gradient against finite differences."""

import numpy as np
import pytest
import tensorflow as tf

from tf_sentiment.layers import SRU, BiSRU, ScalarMix, SoftAttention

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 5, 6)).astype(np.float32)
MASK = np.array([[1, 1, 1, 1, 1], [0, 1, 0, 1, 0]], bool)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def compute_sru(x, kernel, peephole, bias, backwards=False):
    (vf, vr), (bf, br) = np.split(peephole, 2), np.split(bias, 2)
    w, wf, wr, *skip = np.split(kernel, kernel.shape[1] // len(vf), axis=1)
    h = np.zeros((*x.shape[:2], len(vf)))
    for row in range(len(x)):
        c = np.zeros(len(vf))
        for t in np.flatnonzero(MASK[row])[:: -1 if backwards else 1]:
            f = sigmoid(x[row, t] @ wf + vf * c + bf)
            r = sigmoid(x[row, t] @ wr + vr * c + br)
            c = f * c + (1 - f) * (x[row, t] @ w)
            h[row, t] = r * c + (1 - r) * (x[row, t] @ skip[0] if skip else x[row, t])
    return h


def compute_bisru(x, *weights):
    return np.concatenate(
        [compute_sru(x, *weights[:3]), compute_sru(x, *weights[3:], backwards=True)], -1
    )


def compute_attention(x, kernel, bias, context):
    scores = np.exp(np.tanh(x @ kernel + bias) @ context) * MASK[:, :, None]
    return (scores / scores.sum(1, keepdims=True) * x).sum(1)


@pytest.mark.parametrize(
    ("layer", "equations", "training"),
    [
        (SRU(6, return_sequences=True), compute_sru, False),
        (SRU(4, return_sequences=True), compute_sru, False),
        (BiSRU(6, return_sequences=True), compute_bisru, False),
        (BiSRU(4, return_sequences=True), compute_bisru, False),
        (BiSRU(4, return_sequences=True), compute_bisru, True),
        (SoftAttention(3), compute_attention, False),
    ],
)
def test_outputs_and_gradients_match_equations(layer, equations, training):
    layer.build(X.shape)
    layer.set_weights([RANDOM.normal(size=w.shape) / 2 for w in layer.weights])
    values = [array.astype(np.float64) for array in (X, *layer.get_weights())]
    expected = equations(*values)
    upstream = RANDOM.normal(size=expected.shape)

    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        actual = layer(x, mask=tf.constant(MASK), training=training)
    np.testing.assert_allclose(actual, expected, atol=1e-5)

    gradients = tape.gradient(actual, [x, *layer.weights], tf.constant(upstream, tf.float32))
    for index, gradient in enumerate(gradients):
        direction = RANDOM.normal(size=gradient.shape)
        perturbed = [x + 1e-6 * direction if i == index else x for i, x in enumerate(values)]
        slope = ((equations(*perturbed) - expected) * upstream).sum() / 1e-6
        assert (gradient.numpy() * direction).sum() == pytest.approx(slope, abs=1e-3)


def test_scalar_mix_matches_equation():
    mix = ScalarMix(0.5)
    np.testing.assert_allclose(mix([X, 3 * X]), X, atol=1e-6)
    mix.set_weights([np.log([1.0, 3.0]), np.array(2.0)])
    np.testing.assert_allclose(mix([X, 3 * X]), 2 * (0.25 * X + 0.75 * 3 * X), atol=1e-5)
