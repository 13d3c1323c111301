"""Compares the exported `tokenizer.json` with the in-graph preprocessing."""

import random

import emoji
import pytest
import tensorflow as tf
import tokenizers

from tests import helpers
from tests.text.test_tokenizers import ROBERTA, XLM, download_tokenizer_files
from tf_sentiment.core.errors import UserError
from tf_sentiment.tasks.aspects import AspectsTask, _remove_quotes
from tf_sentiment.text import cleaning
from tf_sentiment.text.emoji_names import EmojiNamer
from tf_sentiment.text.preprocessor import Preprocessor
from tf_sentiment.text.tokenizer_json.conversion import convert_preprocessor, find_whitespace_ids
from tf_sentiment.text.tokenizer_json.patterns import translate_pattern
from tf_sentiment.text.tokenizers import definitions, loading

pytestmark = pytest.mark.slow
EMOJI_FRAGMENTS = [
    *'👨👩👧👦❤☺😀🏽🏴🇫🇷🇦🇺\u200d\u200d\u200d\ufe0f\u20e3\u0301\U000e002b\U000e007f1a "\n',
    *("👨‍👩‍👧", "<s>", "<mask>", "[SEP]"),
]
MASK_FRAGMENTS = [
    *"[]:;=()DpoOT_.-' \t\u3000\0éſK好😀\ufe0fa1",
    "T_T",
    "o(^)o",
    "[泪]",
    "ok",
    "sad",
]


def generate_texts(fragments, count=1500):
    rng = random.Random(0)
    return ["".join(rng.choices(fragments, k=rng.randrange(10))) for _ in range(count)]


def build_preprocessor(directory, names_emoji=True, **options):
    """Returns it and its definition."""
    definition = definitions.read_definition(directory)
    tokenizer = loading.build_tokenizer(definition, str(directory))
    namer = EmojiNamer(tokenizer) if names_emoji else None
    return Preprocessor(tokenizer, emoji_namer=namer, **options), definition


def convert_and_reload(*arguments):
    return tokenizers.Tokenizer.from_str(convert_preprocessor(*arguments).to_str())


def check_ids(tokenizer, texts, expected):
    for text, ids in zip(texts, expected["token_ids"].to_list(), strict=True):
        assert tokenizer.encode(text).ids == ids, ascii(text)


@pytest.mark.parametrize("name", ["tiny", ROBERTA, XLM])
def test_emoji_and_quotes_give_the_same_ids(name, tiny_bert):
    directory = tiny_bert if name == "tiny" else download_tokenizer_files(name)
    preprocessor, definition = build_preprocessor(directory)
    tokenizer = convert_and_reload(preprocessor, definition, AspectsTask.BLANKED_PATTERNS)
    texts = generate_texts(EMOJI_FRAGMENTS) + helpers.generate_edge_case_texts(300)
    texts += [f'"{x}"' for x in texts[:100]] + ["".join(emoji.EMOJI_DATA)]
    check_ids(tokenizer, texts, preprocessor(_remove_quotes(tf.constant(texts))))
    assert bool(find_whitespace_ids(tokenizer)) == (name != "tiny")


def test_name_has_the_offsets_of_the_first_code_point(tiny_bert):
    text = "a 👍🏽 👨‍👩‍👧🇫🇷b"
    offsets = convert_and_reload(*build_preprocessor(tiny_bert)).encode(text).offsets[1:-1]
    assert [*dict.fromkeys(text[start:end] for start, end in offsets)] == [*"a👍👨🇫b"]


@pytest.mark.parametrize(
    "pattern", [cleaning.PATTERNS["paper"], r"(?i:\bok\s*\.|\[[^\[\]]{1,20}\]|\bs(?:ad)?\b)|\W\d+?"]
)
def test_mask_gives_the_same_ids(pattern, tiny_bert):
    preprocessor, definition = build_preprocessor(tiny_bert, mask_pattern=pattern)
    texts = generate_texts(MASK_FRAGMENTS)
    check_ids(convert_and_reload(preprocessor, definition), texts, preprocessor(tf.constant(texts)))


@pytest.mark.parametrize("pattern", ["^a", "a$", "(?s)a", "a*", r"\Qa\E", "a{2}?"])
def test_untranslatable_pattern_raises(pattern):
    with pytest.raises(UserError, match="no translation|empty string"):
        translate_pattern(pattern)


def test_mask_with_whitespace_tokens_raises():
    arguments = build_preprocessor(download_tokenizer_files(ROBERTA), False, mask_pattern="a")
    with pytest.raises(UserError, match="cannot express the run's --clean or --hide"):
        convert_preprocessor(*arguments)


@pytest.mark.parametrize("max_length", [None, 8])
def test_only_the_preprocessor_sets_truncation_and_padding(max_length, tiny_bert):
    preprocessor, definition = build_preprocessor(tiny_bert, False, max_length=max_length)
    definition |= {"truncation": {"max_length": 4}, "padding": {"strategy": {"Fixed": 128}}}
    pairs = [("a b c d e f g h", "x y z"), ("a", "x y z")]
    rows = convert_and_reload(preprocessor, definition).encode_batch(pairs)
    pair_ids = tf.ragged.constant([rows[1].ids[3:6]] * 2, row_splits_dtype=tf.int32)
    expected = preprocessor(tf.constant([text for text, _ in pairs]), pair_ids)
    assert [x.ids for x in rows] == expected["token_ids"].to_tensor().numpy().tolist()
    assert [x.type_ids for x in rows] == expected["segment_ids"].to_tensor().numpy().tolist()
