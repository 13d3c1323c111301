import numpy as np
import pytest
import tensorflow as tf

from tf_sentiment.tasks.losses import compute_focal_loss


@pytest.mark.parametrize("gamma", [0.0, 0.5, 2.0])
def test_focal_loss_matches_equation_and_has_finite_gradient(gamma):
    logits = tf.constant([[1.0, 0.0, -1.0], [0.5, 2.0, 0.0], [80.0, 0.0, 0.0]])
    labels, alpha = np.array([2, 1, 0]), np.array([0.25, 2.0, 1.0], np.float32)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        actual = compute_focal_loss(tf.one_hot(labels, logits.shape[-1]), logits, alpha, gamma)
    p = tf.nn.softmax(logits).numpy()[range(3), labels]
    np.testing.assert_allclose(actual, -alpha * (1 - p) ** gamma * np.log(p), atol=1e-6)
    assert np.isfinite(tape.gradient(actual, logits)).all()
