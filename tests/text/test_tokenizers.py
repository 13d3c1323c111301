"""Compares the in-graph tokenizers with Hugging Face's, on pretrained vocabularies."""

import functools
import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import tensorflow as tf
import tokenizers

from tests import helpers
from tf_sentiment.core.errors import UserError
from tf_sentiment.text import unicode_ops
from tf_sentiment.text.tokenizers import definitions, loading
from tf_sentiment.text.tokenizers.dictionary import DictionaryTokenizer, train_vocabulary

BERT, ROBERTA, XLM = (
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
)
MODERNBERT, MPNET = "answerdotai/ModernBERT-base", "sentence-transformers/all-mpnet-base-v2"
TEXTS = [
    *helpers.read_sample("tweet_span.csv").text,
    *helpers.read_sample("weibo_polarity.csv").text,
    *helpers.generate_edge_case_texts(3000),
    *("", "x" * 100, "x" * 101, "a" * 4000, "what? whyyyy? partyyyyy!?!?!", "I'll 're we've"),
]


@functools.cache
def download_tokenizer_files(name):
    patterns = [*definitions.TOKENIZER_FILES, "config.json"]
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except OSError as error:  # The hub client's HTTP and cache errors derive from it.
        if name != MODERNBERT:
            raise
        pytest.skip(f"Not every mirror of the hub has {name}: {error}")


@functools.cache
def load_tokenizer_cached(name):
    return loading.load_tokenizer(download_tokenizer_files(name))


def load_reference_tokenizer(name):
    path = download_tokenizer_files(name) / "tokenizer.json"
    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def tokenize(tokenizer, texts):
    graph = tf.function(lambda x: tokenizer.tokenize(unicode_ops.decode_utf8(x)), autograph=False)
    return [x.to_list() for x in graph(tf.constant(texts, tf.string))]


def get_token_texts(tokenizer, text):
    _, (starts,), (ends,) = tokenize(tokenizer, [text])
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLM, MPNET, MODERNBERT])
@pytest.mark.slow
def test_ids_and_offsets_match_hugging_face(name):
    expected = load_reference_tokenizer(name).encode_batch(TEXTS, add_special_tokens=False)
    ids, starts, ends = tokenize(load_tokenizer_cached(name), TEXTS)
    assert ids == [x.ids for x in expected]
    if name != XLM:  # Hugging Face's offsets for a lone metaspace overlap the next token.
        for text, *offsets, encoding in zip(TEXTS, starts, ends, expected, strict=True):
            actual = [text[start:end] for start, end in zip(*offsets, strict=True)]
            assert actual == [text[start:end].strip() for start, end in encoding.offsets]


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLM])
@pytest.mark.slow
def test_offsets_count_code_points(name):
    assert get_token_texts(load_tokenizer_cached(name), "😀   café ＡＢ  good")[-1] == "good"
    assert tokenize(load_tokenizer_cached(name), []) == [[], [], []]


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLM])
@pytest.mark.slow
def test_special_token_strings_are_plain_text(name):
    tokenizer = load_tokenizer_cached(name)
    (ids,), *_ = tokenize(tokenizer, ["<s> [CLS] a [SEP] </s>"])
    assert not {tokenizer.special_ids.start, tokenizer.special_ids.end} & set(ids)


@pytest.mark.parametrize(
    ("name", "files"),
    [
        (BERT, ["vocab.txt"]),
        (ROBERTA, ["vocab.json", "merges.txt"]),
        (XLM, ["sentencepiece.bpe.model"]),
    ],
)
@pytest.mark.slow
def test_vocabulary_files_match_tokenizer_json(name, files, tmp_path):
    for file in files:
        shutil.copy(download_tokenizer_files(name) / file, tmp_path)
    texts = TEXTS[:400]
    assert tokenize(loading.load_tokenizer(tmp_path), texts) == tokenize(
        load_tokenizer_cached(name), texts
    )


@pytest.mark.parametrize(
    ("is_cased", "config", "expect_lowercase"),
    [
        (False, "", True),
        (False, "{}", True),
        (False, '{"do_lower_case": false}', True),
        (True, "{}", False),
        (True, '{"do_lower_case": false}', False),
        (True, '{"do_lower_case": true}', True),
    ],
)
def test_lowercasing_depends_on_vocabulary_and_config(is_cased, config, expect_lowercase, tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "<S>", "kfc", *["KFC"] * is_cased]
    helpers.write_vocabulary(tmp_path, words)
    (tmp_path / "tokenizer_config.json").write_text(config)
    assert tokenize(loading.load_tokenizer(tmp_path), ["KFC"])[0] == [
        [5 if expect_lowercase else 6]
    ]


def test_unsupported_pre_tokenizer_is_rejected(tmp_path):
    definition = {"model": {"vocab": {}}, "pre_tokenizer": {"type": "Digits"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    with pytest.raises(UserError, match="Digits"):
        loading.load_tokenizer(tmp_path)


def test_dictionary_segments_and_falls_back_to_characters():
    dictionary = DictionaryTokenizer(["，", "好", "吃", "好吃", "Good", "很", "\u3000"])
    actual = get_token_texts(dictionary, "很好吃，吃好 GOOD 鱼")
    assert actual == ["很", "好吃", "，", "吃", "好", "GOOD", "鱼"]
    assert list(dictionary.word_indices.values()) == [0, 1, 2, 3, 4, 5]


def test_learn_words_is_deterministic():
    texts = list(helpers.read_sample("tweet_span.csv").text)
    assert "the" in train_vocabulary(texts)
    assert train_vocabulary(texts) == train_vocabulary(texts)
