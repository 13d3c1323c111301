"""The optimizers against their formulas and their reference implementations."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_sentiment.training.optimizers import AdamW, RAdam, RMSProp

RANDOM = np.random.default_rng(0)
INITIAL_WEIGHTS, GRADIENTS = RANDOM.normal(size=(3, 2)), RANDOM.normal(size=(12, 3, 2))


def iterate_weights(optimizer):
    variable = keras.Variable(INITIAL_WEIGHTS, dtype="float32")
    for gradient in GRADIENTS:
        optimizer.apply([tf.constant(gradient, tf.float32)], [variable])
        yield variable.numpy()


@pytest.mark.parametrize("beta_2", [0.999, 0.9])
def test_radam_matches_formula_before_and_after_rectification(beta_2):
    weight, mean, square, rectified = INITIAL_WEIGHTS.copy(), 0, 0, []
    limit = 2 / (1 - beta_2) - 1
    actual = iterate_weights(RAdam(0.1, beta_2=beta_2))
    for t, (gradient, value) in enumerate(zip(GRADIENTS, actual, strict=True), 1):
        mean = 0.9 * mean + 0.1 * gradient
        square = beta_2 * square + (1 - beta_2) * gradient**2
        rho = limit - 2 * t * beta_2**t / (1 - beta_2**t)
        step = mean / (1 - 0.9**t)
        rectified.append(rho > 5)
        if rho > 5:
            step *= np.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
            step /= np.sqrt(square / (1 - beta_2**t)) + 1e-8
        weight -= 0.1 * step
        np.testing.assert_allclose(value, weight, atol=2e-6)
    assert rectified == [False] * 5 + [True] * 7


def test_adamw_matches_keras():
    actual = iterate_weights(AdamW(0.1, matrix_decay=0.3))
    expected = iterate_weights(keras.optimizers.AdamW(0.1, weight_decay=0.3, epsilon=1e-8))
    np.testing.assert_allclose(list(actual), list(expected), atol=2e-5)


def test_sparse_gradient_updates_only_used_rows():
    dense, sparse = (keras.Variable(INITIAL_WEIGHTS, dtype="float32") for _ in "ab")
    slices = tf.IndexedSlices(tf.constant(GRADIENTS[0], tf.float32), tf.constant([2, 0, 2]), [3, 2])
    RAdam(0.1).apply([tf.convert_to_tensor(slices), slices], [dense, sparse])
    np.testing.assert_allclose(sparse.numpy(), dense.numpy(), atol=1e-7)
    assert list((sparse.numpy() == INITIAL_WEIGHTS.astype(np.float32)).all(1)) == [
        False,
        True,
        False,
    ]


def test_radam_serializes_and_works_in_fit():
    optimizer = keras.optimizers.deserialize(keras.optimizers.serialize(RAdam(0.1, beta_1=0.5)))
    assert (type(optimizer), optimizer.beta_1) == (RAdam, 0.5)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(optimizer, "mse")
    x = RANDOM.normal(size=(64, 2))
    history = model.fit(x, x @ [[1.0], [-2.0]], epochs=25, batch_size=8, verbose=0).history
    assert history["loss"][-1] < 0.01


def test_rmsprop_matches_tensorflow_1():
    gradients = np.random.default_rng(0).normal(size=(300, 4)) * [1, 1e-3, 1e-6, 0]
    actual, expected = keras.Variable(np.ones(4, np.float32)), tf.Variable(np.ones(4, np.float32))
    optimizer, reference = RMSProp(1e-3), tf.compat.v1.train.RMSPropOptimizer(1e-3)
    for gradient in tf.constant(gradients, tf.float32):
        optimizer.apply([gradient], [actual])
        reference.apply_gradients([(gradient, expected)])
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-5)


def test_rmsprop_decays_mean_square_of_unused_rows():
    embeddings, optimizer = keras.Variable(np.zeros((2, 1), np.float32)), RMSProp(1e-3)
    for row in [0] * 150 + [1]:
        optimizer.apply(
            [tf.IndexedSlices(tf.constant([[0.01]]), tf.constant([row]), [2, 1])], [embeddings]
        )
    expected = -1e-3 * 0.01 / np.sqrt(0.9**151 + 0.1 * 0.01**2)
    assert embeddings.numpy()[1, 0] == pytest.approx(expected, rel=1e-3)
