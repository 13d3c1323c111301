import numpy as np
import pytest
import tensorflow as tf

from tests import helpers
from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets.vector_files import read_vectors
from tf_sentiment.encoders.factory import DEFAULT_ENCODERS, choose_default_encoder, create_encoder
from tf_sentiment.settings import Settings
from tf_sentiment.text.language import find_languages
from tf_sentiment.text.preprocessor import Preprocessor

TEXTS = list(helpers.read_sample("weibo_polarity.csv").text)


@pytest.mark.parametrize(
    ("texts", "language"),
    [
        (list(helpers.read_sample("tweet_span.csv").text), "en"),
        (TEXTS, "zh"),
        (["这家KFC真好吃 http://t.cn/abc"], "zh"),
        (["今日はとても楽しかったです"], "other"),
        (["La comida estaba muy rica y el servicio fue rápido", "No me gusta nada"], "other"),
        (["Het eten was lekker, maar de bediening kan echt een stuk beter"], "other"),
        (["Makanannya enak sekali dan harganya murah"], "other"),
        (list(helpers.read_sample("review_aspects.csv").text), "en"),
        (["Очень хороший день"], "other"),
        (["Schöne Grüße, das Essen war köstlich"], "other"),
        (["a good day, all things considered", "很好"], "other"),
    ],
)
def test_default_encoder_follows_language(texts, language):
    actual = choose_default_encoder(find_languages(texts), "base")
    assert actual == DEFAULT_ENCODERS[language, "base"]


@pytest.mark.parametrize("header", ["", "3 2\r\n"])
def test_vector_file_initializes_embeddings(header, tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text(f"{header}好吃 1 2 \r\n\u3000 9 9\r\n很 3 4\r\n", encoding="utf-8")
    encoder = create_encoder(Settings(encoder="word2vec", vectors_file=str(path)), [])
    ids = Preprocessor(encoder.tokenizer)(tf.constant(["很好吃"]))["token_ids"].to_list()
    np.testing.assert_array_equal(helpers.run_encoder(encoder, ids)[-1][0, 1:3], [[3, 4], [1, 2]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\nb 1\n", "line 2"),
        ("2 2\na 1 2\nb 1 2 3\n", "line 3"),
        ("a 1 2\nb 1 x\n", "line 2"),
        ("3 2\na 1 2\n", "promises 3"),
        ("", "0 vectors"),
    ],
)
def test_corrupt_vector_file_is_rejected(content, message, tmp_path):
    (tmp_path / "vectors.txt").write_text(content)
    with pytest.raises(UserError, match=message):
        read_vectors(str(tmp_path / "vectors.txt"))


def test_trained_vectors_are_deterministic():
    ids = [list(range(6, 30))]
    first, second = (
        helpers.run_encoder(create_encoder(Settings(encoder="word2vec"), TEXTS), ids) for _ in "ab"
    )
    np.testing.assert_array_equal(first[0], second[0])


def test_language_models_are_causal():
    layer = create_encoder(Settings(encoder="elmo"), TEXTS).create_layer()
    ids = tf.constant([[7, 8, 9, 10, 11, 0], [7, 8, 20, 10, 11, 30]])
    mask = tf.constant([[True] * 5 + [False]] * 2)
    forward, backward = layer.encode_directions(ids, mask, None, training=False)
    for states, changed in ((forward, [0, 0, 1, 1, 1]), (backward, [1, 1, 1, 0, 0])):
        difference = np.abs(states[-1][0] - states[-1][1]).max(1)[:5]
        assert list(difference > 1e-6) == changed


@pytest.mark.parametrize(("initial_gamma", "expected"), [(None, 1), (0.001, 0.001)])
def test_initial_gamma_reaches_the_scalar_mix(initial_gamma, expected):
    settings = Settings(encoder="bilstm", initial_gamma=initial_gamma, vector_width=4)
    layer = create_encoder(settings, [" ".join(x) for x in TEXTS]).create_layer()
    assert layer.mix.gamma.numpy() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["word2vec", "bilstm"])
def test_derived_vectors_keep_the_similarities_of_token_embeddings(name, tiny_bert, tiny_encoder):
    settings = Settings(encoder=name, vectors_encoder=str(tiny_bert), vector_width=32)
    encoder, words = create_encoder(settings, [" ".join(x) for x in TEXTS]), list("很好的了我不")
    layer = encoder.create_layer()
    encoder.initialize(layer)

    def embed_words(tokenizer, embeddings):
        ids = Preprocessor(tokenizer)(tf.constant(words))["token_ids"].to_list()
        return embeddings[[row[1] for row in ids]]

    actual = np.corrcoef(embed_words(encoder.tokenizer, layer.embeddings.numpy()))
    expected = np.corrcoef(
        embed_words(tiny_encoder.tokenizer, tiny_encoder.read_token_embeddings())
    )
    np.testing.assert_allclose(actual, expected, atol=0.15)
    assert np.abs(expected - np.eye(6)).max() > 0.25  # Unrelated vectors would fail.
