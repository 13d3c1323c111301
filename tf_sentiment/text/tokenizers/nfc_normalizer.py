"""Unicode's canonical composition (NFC), with alignments to the original text."""

import functools
import unicodedata

import tensorflow as tf
import tensorflow_text

from tf_sentiment.text import unicode_ops


@functools.cache
def _build_combining_table() -> unicode_ops.CharacterClassTable:
    """Marks the characters that may compose with their predecessor: marks and Hangul jamo."""
    characters = unicode_ops.get_representative_code_points()
    return unicode_ops.CharacterClassTable(
        [unicodedata.category(x)[0] == "M" or "\u1161" <= x <= "\u11c2" for x in characters]
    )


def normalize_nfc(code_points: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the flat normalized code points and their alignments."""
    flat = code_points.values
    is_start = (_build_combining_table()[flat] == 0) | unicode_ops.find_row_starts(code_points)
    splits = tf.concat([unicode_ops.find_true_indices(is_start), [tf.size(flat)]], 0)
    clusters = tf.RaggedTensor.from_row_splits(flat, splits, validate=False)
    strings = tensorflow_text.normalize_utf8(unicode_ops.encode_utf8(clusters), "NFC")
    normalized = unicode_ops.decode_utf8(tf.ensure_shape(strings, [None]))
    cluster_ids = unicode_ops.get_row_ids(normalized)
    offsets = tf.range(tf.size(cluster_ids)) - tf.gather(normalized.row_splits, cluster_ids)
    starts, limits = tf.gather(splits, cluster_ids), tf.gather(splits, cluster_ids + 1)
    return normalized.values, tf.minimum(starts + offsets, limits - 1)
