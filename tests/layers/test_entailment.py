import numpy as np
import tensorflow as tf
from scipy import special

from tf_sentiment.layers.entailment import EntailmentLogits, HypothesisPairs


def test_each_hypothesis_follows_each_rows_last_token():
    token_ids = tf.constant([[2, 5, 3], [2, 3, 0]])
    ids, segments, mask = HypothesisPairs([[7, 8, 3], [9, 3]])(token_ids, token_ids > 0)
    expected = [[2, 5, 3, 7, 8, 3], [2, 5, 3, 9, 3, 0], [2, 3, 7, 8, 3, 0], [2, 3, 9, 3, 0, 0]]
    assert ids.numpy().tolist() == expected
    np.testing.assert_array_equal(mask, np.array(expected) > 0)
    assert segments.numpy().tolist()[1:3] == [[0, 0, 0, 1, 1, 0], [0, 0, 1, 1, 1, 0]]


def test_masked_column_has_empty_pairs():
    token_ids, column_mask = tf.constant([[2, 3]]), tf.constant([[False, True]])
    *_, mask = HypothesisPairs([[4], [5], [6], [7]])(token_ids, token_ids > 0, column_mask)
    assert mask.numpy().sum(1).tolist() == [0, 0, 3, 3]


def test_logits_are_linear_in_the_log_odds():
    generator = np.random.default_rng(0)
    rows, columns, hypotheses, labels = 2, 3, 2, 4
    pair_logits = generator.normal(size=(rows * columns * hypotheses, 3)).astype(np.float32)
    weights, biases = generator.normal(size=(2 * hypotheses, labels)), generator.normal(size=labels)
    layer = EntailmentLogits([1, 0], columns, weights, biases, trained_indices=[1, -1])
    layer.build(pair_logits.shape)
    kernel, bias = generator.normal(size=(4, labels)), generator.normal(size=labels)
    layer.set_weights([kernel, bias])

    features = special.logit(special.softmax(pair_logits, 1))[:, [1, 0]].reshape(rows, columns, -1)
    expected = features @ weights + features[..., 2:] @ kernel[:2] + biases + bias
    np.testing.assert_allclose(layer(pair_logits), expected, atol=1e-4)
