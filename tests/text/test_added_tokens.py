"""Compares added tokens, casing and tokenizer classes with Hugging Face's behavior."""

import json
import random
import shutil

import pytest
import tensorflow as tf
import tokenizers

from tests import helpers
from tests.text.test_tokenizers import (
    BERT,
    ROBERTA,
    XLM,
    download_tokenizer_files,
    get_token_texts,
    load_reference_tokenizer,
    tokenize,
)
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.text import unicode_ops
from tf_sentiment.text.tokenizers import definitions, loading
from tf_sentiment.workflows import saved_run

ADDED_TOKENS = [
    *(tokenizers.AddedToken(x) for x in ("covid", "covid19", "Café", "haha", "a.b", "new york")),
    *(tokenizers.AddedToken(x) for x in ("好吃", "하", "😀", "fi")),
    tokenizers.AddedToken("[URL]", special=True),
    tokenizers.AddedToken("@USER", normalized=False),
    tokenizers.AddedToken("<left>", normalized=False, lstrip=True),
    tokenizers.AddedToken("<right>", normalized=False, rstrip=True),
    tokenizers.AddedToken("<both>", lstrip=True, rstrip=True),
]
BASE_VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def generate_texts(count):
    generator = random.Random(0)
    fragments = [token.content for token in ADDED_TOKENS] + helpers.generate_edge_case_texts(20)
    fragments += ["COVID", "cafe", "ha", "axb", "[url]", "@user", "한", "ﬁ", "19", *"    \n\x1c"]
    return ["".join(generator.choices(fragments, k=generator.randrange(7))) for _ in range(count)]


def write_config(directory, **config):
    (directory / "tokenizer_config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLM])
@pytest.mark.slow
def test_added_tokens_match_hugging_face(name, tmp_path):
    reference = load_reference_tokenizer(name)
    reference.add_tokens(ADDED_TOKENS)
    reference.save(str(tmp_path / "tokenizer.json"))
    tokenizer, texts = loading.load_tokenizer(tmp_path), generate_texts(2000)
    expected = reference.encode_batch(texts, add_special_tokens=False)
    ids, starts, ends = tokenize(tokenizer, texts)
    assert ids == [x.ids for x in expected]
    assert tokenizer.vocabulary_size == reference.get_vocab_size()
    if name == BERT:
        for text, *offsets, encoding in zip(texts, starts, ends, expected, strict=True):
            if "<both>" in text:  # Hugging Face's offsets include an adjacent ideograph.
                continue
            actual = [text[start:end] for start, end in zip(*offsets, strict=True)]
            assert actual == [text[start:end].strip() for start, end in encoding.offsets]
    assert get_token_texts(tokenizer, "😀  <left>covid19[URL]") == [
        "😀",
        "<left>",
        "covid19",
        "[URL]",
    ]
    assert tokenize(tokenizer, []) == [[], [], []]

    graph = tf.function(lambda x: tokenizer.tokenize(unicode_ops.decode_utf8(x)), autograph=False)
    function = graph.get_concrete_function(tf.TensorSpec([None], tf.string))
    serving_ops = (helpers.ROOT / "tests/serving_ops.txt").read_text().split()
    assert {x.type for x in function.graph.get_operations()} <= set(serving_ops)


@pytest.mark.parametrize("source", ["added_tokens.json", "added_tokens_decoder"])
def test_added_tokens_outside_tokenizer_json_match_transformers(source, tmp_path):
    import transformers

    helpers.write_vocabulary(tmp_path, [*BASE_VOCABULARY, "good", "[", "]"])
    if source == "added_tokens.json":
        (tmp_path / source).write_text(json.dumps({"covid": 8, "[URL]": 9}))
        write_config(tmp_path, do_lower_case=True, additional_special_tokens=["[URL]"])
    else:
        tokens = {"8": {"content": "covid"}, "9": {"content": "[URL]", "special": True}}
        write_config(tmp_path, do_lower_case=True, added_tokens_decoder=tokens)
    text = "goodCOVID [URL] [url]"
    expected = transformers.BertTokenizer.from_pretrained(tmp_path)(text, add_special_tokens=False)
    (actual,) = tokenize(loading.load_tokenizer(tmp_path), [text])[0]
    assert actual == expected["input_ids"] == [5, 8, 9, 6, 1, 7]


@pytest.mark.parametrize("config", [{"do_lower_case": False}, {}])
def test_forced_lowercasing_keeps_accents(config, tmp_path):
    helpers.write_vocabulary(tmp_path, [*BASE_VOCABULARY, "ma", "má", "한국", "हिंदी"])
    write_config(tmp_path, **config)
    assert tokenize(loading.load_tokenizer(tmp_path), ["MÁ ma 한국 हिंदी"])[0] == [[6, 5, 7, 8]]
    legacy = loading.build_tokenizer(definitions.read_definition(tmp_path, legacy=True), "")
    assert tokenize(legacy, ["MÁ ma 한국 हिंदी"])[0] == [[5, 5, 1, 1]]


def test_cased_cyrillic_vocabulary_is_not_lowercased(tmp_path):
    helpers.write_vocabulary(tmp_path, [*BASE_VOCABULARY, "мир", "Мир"])
    assert tokenize(loading.load_tokenizer(tmp_path), ["Мир мир"])[0] == [[6, 5]]


@pytest.mark.parametrize(
    ("file", "config", "message"),
    [
        ("tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapanese"),
        ("config.json", {"tokenizer_class": "BertweetTokenizer"}, "BertweetTokenizer"),
        ("tokenizer_config.json", {"word_tokenizer_type": "mecab"}, "mecab"),
        (
            "tokenizer_config.json",
            {"added_tokens_decoder": {"5": {"content": "ing", "single_word": True}}},
            "'ing' have single_word",
        ),
    ],
)
def test_unsupported_tokenizer_is_rejected_by_name(file, config, message, tmp_path):
    helpers.write_vocabulary(tmp_path, BASE_VOCABULARY)
    (tmp_path / file).write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        loading.load_tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("name", "files"),
    [
        (BERT, ["vocab.txt"]),
        (ROBERTA, ["vocab.json", "merges.txt"]),
        (XLM, ["sentencepiece.bpe.model"]),
    ],
)
@pytest.mark.slow
def test_definition_loads_in_hugging_face_and_identifies_its_graph(name, files, tmp_path):
    for file in files:
        shutil.copy(download_tokenizer_files(name) / file, tmp_path)
    definition, texts = definitions.read_definition(tmp_path), helpers.generate_edge_case_texts(200)
    reference = tokenizers.Tokenizer.from_str(json.dumps(definition))
    tokenizer = loading.build_tokenizer(definition, name)
    assert tokenize(tokenizer, texts)[0] == [x.ids for x in reference.encode_batch(texts)]

    module = tf.Module()
    module.tokenizer = tokenizer
    module.run = tf.function(
        lambda x: tokenizer.tokenize(unicode_ops.decode_utf8(x)), autograph=False
    )
    module.run.get_concrete_function(tf.TensorSpec([None], tf.string))
    tf.saved_model.save(module, str(tmp_path / "model"))
    constants = saved_run._read_graph_constants(StoragePath(tmp_path / "model/saved_model.pb"))
    assert tokenizer.matches_graph(constants)

    vocabulary = definition["model"]["vocab"]
    first, second = (3000, 3001) if name == XLM else ("good", "bad")
    vocabulary[first], vocabulary[second] = vocabulary[second], vocabulary[first]
    assert not loading.build_tokenizer(definition, name).matches_graph(constants)
