import hashlib

import numpy as np
import pytest
import tensorflow as tf

from tests import helpers
from tf_sentiment.encoders.skip_gram import get_keep_probabilities, sample_batches
from tf_sentiment.encoders.word2vec import train_vectors
from tf_sentiment.settings import Settings

TOPIC_SIZE = 50


def train_on_texts(texts, **settings):
    token_ids = np.array([token for text in texts for token in text], np.int32)
    return train_vectors(token_ids, np.cumsum([0, *map(len, texts)]), Settings(**settings))


def make_topic_texts():
    """Each text draws its tokens from one of two disjoint id ranges."""
    generator = np.random.default_rng(0)
    return [generator.integers(TOPIC_SIZE, size=12) + TOPIC_SIZE * (i % 2) for i in range(400)]


def hash_trained_vectors(seed=1):
    return hashlib.sha256(train_on_texts(make_topic_texts(), seed=seed)[1]).hexdigest()


@pytest.mark.parametrize("frequent_token_count", [0, 100])
def test_tokens_of_one_topic_have_similar_vectors(frequent_token_count):
    padding = [2 * TOPIC_SIZE] * frequent_token_count
    _, vectors = train_on_texts([[*text, *padding] for text in make_topic_texts()], vector_width=16)
    vectors = vectors[: 2 * TOPIC_SIZE]
    topics = np.arange(2 * TOPIC_SIZE) // TOPIC_SIZE
    similarities, same_topic = vectors @ vectors.T, topics == topics[:, None]
    assert similarities[same_topic].min() > similarities[~same_topic].max()


@pytest.mark.slow
def test_vectors_depend_only_on_the_seed():
    expected = hash_trained_vectors()
    assert hash_trained_vectors(seed=2) != expected
    with helpers.create_mirrored_strategy(2).scope():
        assert hash_trained_vectors() == expected
    code = (
        "import tf_sentiment; tf_sentiment.start_tensorflow();"
        "import tensorflow as tf; tf.random.set_seed(7);"
        f"from {__name__} import hash_trained_vectors; print(hash_trained_vectors())"
    )
    result = helpers.run_python("-c", code)
    assert result.stdout.strip() == expected, result.stderr


def test_training_creates_no_distributed_variable():
    """Under a multi-worker strategy, creating a variable is a collective operation."""
    created_names = []

    def record_variable(next_creator, **arguments):
        created_names.append(arguments.get("name"))
        return next_creator(**arguments)

    with tf.variable_creator_scope(record_variable):
        train_on_texts(make_topic_texts(), vector_width=4)
    assert not created_names


@pytest.mark.parametrize("vector_width", [1, 8])
@pytest.mark.parametrize(
    "texts",
    [[], [[], []], [[3]], [[3], [], [9]], [[3] * 5000], [[], [3, 9] * 2500, []]],
    ids=["no_texts", "empty_texts", "one_token", "no_pairs", "one_id", "two_ids"],
)
def test_degenerate_corpus_gives_scaled_vectors(texts, vector_width):
    ids, vectors = train_on_texts(texts, vector_width=vector_width)
    assert ids.tolist() == sorted({token for text in texts for token in text})
    assert vectors.shape == (len(ids), vector_width)
    np.testing.assert_allclose(np.sqrt(np.square(vectors).mean(1)), 0.5, rtol=1e-4)


def test_contexts_come_from_a_dynamic_window_in_the_same_text():
    row_splits = np.array([0, 0, 1, 3, 20_000, 20_000, 20_004])
    batches = sample_batches(np.arange(20_004), row_splits, np.random.default_rng(0))
    centers, contexts = map(np.concatenate, zip(*batches, strict=True))
    assert sorted(centers) == list(range(1, 20_004))  # Position 0 is a one-token text.
    assert (np.digitize(contexts, row_splits) == np.digitize(centers[:, None], row_splits)).all()
    distance_fractions = np.bincount(np.abs(contexts - centers[:, None]).ravel()) / contexts.size
    np.testing.assert_allclose(distance_fractions, np.array([0, 5, 4, 3, 2, 1]) / 15, atol=0.01)


def test_only_frequent_tokens_are_subsampled():
    actual = get_keep_probabilities(np.array([100_000, 400, 899_600]))
    np.testing.assert_allclose(actual[:2], [0.11, 1])
