import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_sentiment.layers import AttentiveDecoder, EmbeddingDropout, SeededDropout

X = tf.constant(np.random.default_rng(0).normal(size=(2, 40, 8)), tf.float32)


def test_mask_depends_only_on_seed_and_layer_name():
    ones = tf.ones([200, 500])

    def apply_layer(name, seed, training=True):
        return SeededDropout(0.25, name=name)(ones, tf.constant([seed]), training=training).numpy()

    mask = apply_layer("a", 1)
    assert set(np.unique(mask)) == {0, np.float32(1 / 0.75)}
    assert (mask == 0).mean() == pytest.approx(0.25, abs=0.01)
    np.testing.assert_array_equal(mask, apply_layer("a", 1))
    for other in (apply_layer("a", 2), apply_layer("b", 1), np.roll(mask, 1)):
        assert abs(np.corrcoef(mask.ravel(), other.ravel())[0, 1]) < 0.02
    np.testing.assert_array_equal(apply_layer("a", 1, training=False), ones)


def test_embedding_dropout_zeroes_every_occurrence_without_rescaling():
    token_ids, ones = tf.stack([tf.range(5000), tf.range(5000)[::-1]]), tf.ones([2, 5000, 3])
    layer, seed = EmbeddingDropout(0.1), tf.constant([1, 1])
    actual = layer(ones, token_ids, seed, training=True).numpy()
    assert set(actual.sum(-1).ravel()) == {0, 3}
    np.testing.assert_array_equal(actual[0], actual[1, ::-1])
    assert actual.mean() == pytest.approx(0.9, abs=0.02)
    assert (layer(ones, token_ids, seed + 1, training=True).numpy() != actual).any()
    np.testing.assert_array_equal(layer(ones, token_ids, seed), ones)


@pytest.mark.parametrize(
    ("layer", "inputs"),
    [
        (SeededDropout(0.5), [X]),
        (EmbeddingDropout(0.5), [X, tf.reshape(tf.range(80), [2, 40])]),
        (AttentiveDecoder(3, 8, dropout=0.5), [X, X[:, 0], X[:, 1]]),
    ],
)
def test_layer_without_seed_draws_new_mask_on_each_step(layer, inputs):
    def apply_layer(training):
        return tf.nest.flatten(layer(*inputs, training=training))[0]

    def run_two_steps():
        keras.utils.set_random_seed(0)
        step = tf.function(lambda: apply_layer(True))
        return step().numpy(), step().numpy()

    apply_layer(False)
    first, second = run_two_steps()
    assert (first != second).any()
    np.testing.assert_array_equal(run_two_steps(), (first, second))
    assert len(layer.variables) == len(layer.trainable_weights)
    graph = tf.function(apply_layer).get_concrete_function(False).graph
    assert [op.type for op in graph.get_operations() if "Random" in op.type] == []


@pytest.mark.parametrize("layer_class", [SeededDropout, EmbeddingDropout])
@pytest.mark.parametrize("rate", [-0.1, 1.0])
def test_out_of_range_rate_is_rejected(layer_class, rate):
    with pytest.raises(ValueError, match="at least 0 and less than 1"):
        layer_class(rate)
