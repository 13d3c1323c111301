"""Detects in the graph the texts that get no label: blank, or mostly unknown tokens."""

from collections.abc import Mapping

import tensorflow as tf

from tf_sentiment.text.preprocessor import Tensors

NO_LABEL_REASON = "no_label_reason"  # An output of `detailed`, a key and a column. "" if readable.
BLANK_TEXT, UNKNOWN_TOKENS = "blank text", "mostly unknown tokens"


def find_no_label_reasons(features: Tensors, unknown_id: int) -> tf.Tensor:
    """Returns `string[batch]` for padded features.

    Tokens are weighted by length, because one unknown token can span an entire sentence.
    A text is blank if it has no token, including when cleaning masks all of it.
    """
    lengths = features["ends"] - features["starts"]
    is_unknown = tf.cast(features["token_ids"] == unknown_id, tf.int32)
    total, unknown = tf.reduce_sum(lengths, 1), tf.reduce_sum(lengths * is_unknown, 1)
    return tf.where(total == 0, BLANK_TEXT, tf.where(2 * unknown > total, UNKNOWN_TOKENS, ""))


def describe_reasons(counts: Mapping[str, int]) -> str:
    """Returns, for example, `9 (blank text), 2 (mostly unknown tokens)`."""
    return ", ".join(f"{count:,} ({reason})" for reason, count in sorted(counts.items()))
