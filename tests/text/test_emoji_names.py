import random

import emoji
import pytest
import tensorflow as tf

from tests import helpers
from tf_sentiment.text import unicode_ops
from tf_sentiment.text.emoji_names import EmojiNamer
from tf_sentiment.text.preprocessor import Preprocessor
from tf_sentiment.text.tokenizers.word_level import WhitespaceTokenizer
from tf_sentiment.text.tokenizers.wordpiece import NormalizerOptions, WordPiece


@pytest.fixture(scope="module")
def namer(tiny_encoder):
    return EmojiNamer(tiny_encoder.tokenizer)


def expand_texts(namer, texts):
    code_points = namer.expand_emoji(unicode_ops.decode_utf8(tf.constant(texts))).code_points
    return ["".join(map(chr, row)) for row in code_points.to_list()]


def preprocess_texts(preprocessor, texts):
    features = preprocessor(tf.constant(texts), whole_words=True)
    return {name: values.to_list() for name, values in features.items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("awful😡day", "awful enraged face day"),
        ("👍🏽👎", " thumbs up  thumbs down "),
        ("🇺🇦🇦🇺", " Ukraine  Australia "),
        ("❤️\u200d🔥", " heart on fire "),
        ("😡\u200d👍", " enraged face "),
        ("1️⃣ café©", "1 café©"),
        ("क्\u200dष", "क्\u200dष"),
    ],
)
def test_emoji_is_replaced_with_name(namer, text, expected):
    assert expand_texts(namer, ["🇺", text, "", "🏽"])[1] == expected


def test_sequences_without_modifiers_get_their_cldr_names(namer):
    entries = {
        sequence: entry["en"]
        for sequence, entry in emoji.EMOJI_DATA.items()
        if "skin_tone" not in entry["en"] and sequence[0] not in "#*0123456789©®™🏴"
    }
    expected = [f" {name.strip(':').replace('_', ' ')} " for name in entries.values()]
    assert expand_texts(namer, list(entries)) == expected


def test_name_tokens_span_their_emoji(tiny_encoder, namer):
    text = "so happy👍🏽today"
    features = preprocess_texts(
        Preprocessor(tiny_encoder.tokenizer, emoji_namer=namer), ["😡", text]
    )
    for prefix in ("", "word_"):
        spans = zip(features[f"{prefix}starts"][1], features[f"{prefix}ends"][1], strict=True)
        pieces = dict.fromkeys(text[start:end] for start, end in spans if end > start)
        assert list(pieces) == ["so", "happy", "👍🏽", "today"]
    assert tiny_encoder.tokenizer.unknown_id not in features["token_ids"][1]


def test_texts_without_emoji_are_unchanged(tiny_encoder, namer):
    texts = [emoji.replace_emoji(text) for text in helpers.generate_edge_case_texts(500)]
    expected = preprocess_texts(Preprocessor(tiny_encoder.tokenizer), texts)
    actual = preprocess_texts(Preprocessor(tiny_encoder.tokenizer, emoji_namer=namer), texts)
    assert actual == expected


def test_random_texts_are_independent_of_batch(tiny_encoder, namer):
    generator = random.Random(0)
    texts = [
        "".join(generator.choices("a 😡👍🏽\u200d\ufe0f🇺🇦", k=index % 7)) for index in range(60)
    ]
    preprocessor = Preprocessor(tiny_encoder.tokenizer, emoji_namer=namer)
    batched = preprocess_texts(preprocessor, texts)
    for index, text in enumerate(texts):
        expected = preprocess_texts(preprocessor, [text])
        assert {name: [rows[index]] for name, rows in batched.items()} == expected
        assert max(expected["ends"][0]) <= len(text)


def test_masked_emoji_get_no_name(tiny_encoder, namer):
    preprocessor = Preprocessor(tiny_encoder.tokenizer, mask_pattern="😡", emoji_namer=namer)
    with_emoji, without = preprocess_texts(preprocessor, ["sad😡", "sad"])["token_ids"]
    assert with_emoji == without


def test_chinese_vocabulary_gets_chinese_names():
    pieces = [*helpers.build_vocabulary()[:5], *map(chr, range(0x4E00, 0xA000))]
    tokenizer = WordPiece(
        {piece: index for index, piece in enumerate(pieces)}, NormalizerOptions(True)
    )
    assert expand_texts(EmojiNamer(tokenizer), ["💔"]) == [" 心碎 "]


def test_keep_known_preserves_emoji_in_vocabulary():
    tokenizer = WhitespaceTokenizer(
        ["<unk>", "<sos>", "<eos>", "😡", *"abcdefghijklmnopqrstuvwxyz"]
    )
    namer = EmojiNamer(tokenizer, keep_known=True)
    assert expand_texts(namer, ["a😡💔"]) == ["a 😡  broken heart "]
