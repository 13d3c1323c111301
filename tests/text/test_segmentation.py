import tensorflow as tf

from tests.helpers import generate_edge_case_texts
from tf_sentiment.text import segmentation, unicode_ops
from tf_sentiment.text.tokenizers.word_level import SegmentingTokenizer, WhitespaceTokenizer

VOCABULARY = [*segmentation.RESERVED_TOKENS, "的", "好吃", "<place>", "烤鸭", "很", "香", "，"]


def get_tokens_and_spans(tokenizer, texts):
    actual = tokenizer.tokenize(unicode_ops.decode_utf8(tf.constant(texts, tf.string)))
    return [
        [(VOCABULARY[i], text[start:end]) for i, start, end in zip(*row, strict=True)]
        for text, *row in zip(texts, *(x.to_list() for x in actual), strict=True)
    ]


def test_entities_are_replaced_unless_frequent_or_in_vocabulary():
    actual = segmentation.SegmentedTexts(["北京的烤鸭， 清华大学", *["很新鲜"] * 20])
    assert actual.texts[:2] == [["<place>", "的", "烤鸭", "，", "<org>"], ["很", "新鲜"]]
    assert actual.names == {"北京": "<place>", "清华大学": "<org>"}
    assert segmentation.SegmentedTexts(["北京很新鲜"], ["北京"]).texts == [
        ["北京", "很", "<place>"]
    ]


def test_vocabulary_keeps_most_frequent_words():
    actual = segmentation.build_vocabulary(["b", "a", "c", "a", "<unk>", "a", "c"], 5)
    assert actual == [*segmentation.RESERVED_TOKENS, "a", "c"]


def test_out_of_vocabulary_word_falls_back_to_characters():
    expected = [
        ("<place>", "<place>"),
        ("很", "很"),
        ("<unk>", "鲜"),
        ("香", "香"),
        ("好吃", "好吃"),
    ]
    actual = get_tokens_and_spans(
        WhitespaceTokenizer(VOCABULARY), ["<place>  很鲜香 好吃", "", "的"]
    )
    assert actual == [expected, [], [("的", "的")]]


def test_whitespace_tokenizer_covers_all_non_whitespace():
    texts = generate_edge_case_texts(500)
    for text, row in zip(
        texts, get_tokens_and_spans(WhitespaceTokenizer(VOCABULARY), texts), strict=True
    ):
        assert "".join(piece for _, piece in row) == "".join(text.split())


def test_raw_text_is_segmented_in_the_graph():
    (actual,) = get_tokens_and_spans(
        SegmentingTokenizer(VOCABULARY, {"北京": "<place>"}), ["北京的烤鸭，很好吃啊"]
    )
    assert [word for word, _ in actual] == ["<place>", "的", "烤鸭", "，", "很", "好吃", "<unk>"]
    assert [piece for _, piece in actual][:2] == ["北京", "的"]


def test_segmented_text_is_detected():
    assert segmentation.is_segmented(["这家 店 的 烤鸭 很 好吃 。"])
    assert not segmentation.is_segmented(["这家店的烤鸭 很好吃。"])
    assert not segmentation.is_segmented(["the duck is good"])
