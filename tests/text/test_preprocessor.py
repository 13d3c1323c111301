import pytest
import tensorflow as tf

from tests import helpers
from tf_sentiment.text import cleaning, unicode_ops
from tf_sentiment.text.cleaning import PATTERNS
from tf_sentiment.text.preprocessor import Preprocessor

VOCABULARY = helpers.build_vocabulary()


def preprocess_text(preprocessor, text, *arguments, **options):
    features = preprocessor(tf.constant([text]), *arguments, **options)
    return {name: x.to_list()[0] for name, x in features.items()}


def get_span_texts(text, features, prefix=""):
    spans = zip(features[f"{prefix}starts"], features[f"{prefix}ends"], strict=True)
    return [text[start:end] for start, end in spans if end > start]


def test_pair_gets_special_tokens_and_is_truncated(tiny_encoder):
    pair_ids = tf.ragged.constant([[VOCABULARY.index("positive")]], row_splits_dtype=tf.int32)
    features = preprocess_text(
        Preprocessor(tiny_encoder.tokenizer, max_length=6), "so happy today", pair_ids
    )
    assert [VOCABULARY[x] for x in features["token_ids"]] == [
        *("[CLS]", "so", "happy", "[SEP]", "positive", "[SEP]")
    ]
    assert features["segment_ids"] == [0, 0, 0, 0, 1, 1]
    assert features["ends"] == [0, 2, 8, 0, 0, 0]


def test_words_end_at_spaces_punctuation_and_ideographs(tiny_encoder):
    text = " sox,cafe\u0301  好吃"
    features = preprocess_text(Preprocessor(tiny_encoder.tokenizer), text, whole_words=True)
    assert get_span_texts(text, features)[:3] == ["so", "x", ","]
    words = list(dict.fromkeys(get_span_texts(text, features, "word_")))
    assert words == ["sox", ",", "cafe\u0301", "好", "吃"]


@pytest.mark.parametrize(
    ("clean", "expected"),
    [
        ("none", "好[泪]，happy😀day:)★@吃"),
        ("emoticon_codes", "好，happy😀day:)★@吃"),
        ("paper", "好，happyday吃"),
    ],
)
def test_cleaning_preserves_offsets(tiny_encoder, clean, expected):
    text = "好[泪]，happy😀day :) ★@吃"
    features = preprocess_text(Preprocessor(tiny_encoder.tokenizer, PATTERNS[clean]), text)
    assert "".join(get_span_texts(text, features)) == expected


def test_mask_matches_only_replaces_characters_with_spaces():
    texts = helpers.generate_edge_case_texts(1000)
    masked = cleaning.mask_matches(unicode_ops.decode_utf8(tf.constant(texts)), PATTERNS["paper"])
    for text, code_points in zip(texts, masked.to_list(), strict=True):
        for before, after in zip(text, map(chr, code_points), strict=True):
            assert after in (before, " ")
            assert after == before or not before.isalnum() or "t.t" in text  # An emoticon.
            assert after != "😀"
