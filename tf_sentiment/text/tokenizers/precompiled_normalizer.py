"""Hugging Face's `Precompiled` normalizer, which applies SentencePiece's rules per grapheme."""

import functools
import unicodedata

import sentencepiece
import tensorflow as tf
from sentencepiece import sentencepiece_model_pb2

from tf_sentiment.text import unicode_ops
from tf_sentiment.text.character_map import BITS_PER_CODE_POINT, CharacterMap
from tf_sentiment.text.unicode_ops import find_row_starts, find_true_indices, shift_values

# If a grapheme has fewer bytes, the rule for its shortest matching prefix replaces all of it.
_BYTE_LIMIT = 6
_BASE, _EXTEND, _CONTROL = range(3)  # Grapheme cluster break classes.


@functools.cache
def _build_class_table() -> unicode_ops.CharacterClassTable:
    def classify_character(character: str) -> int:
        category = unicodedata.category(character)
        is_extender = character in "\u200c\u200d\uff9e\uff9f\u0e33\u0eb3"
        if category[0] == "M" or is_extender or "\U0001f3fb" <= character <= "\U0001f3ff":
            return _EXTEND
        return _CONTROL if category in ("Cc", "Cf", "Zl", "Zp") else _BASE

    characters = unicode_ops.get_representative_code_points()
    return unicode_ops.CharacterClassTable(list(map(classify_character, characters)))


class PrecompiledNormalizer:
    def __init__(self, precompiled_charsmap: bytes) -> None:
        rules = {}
        if precompiled_charsmap:
            model = sentencepiece_model_pb2.ModelProto()
            model.normalizer_spec.precompiled_charsmap = precompiled_charsmap
            reader = sentencepiece.SentencePieceNormalizer(model_proto=model.SerializeToString())
            rules = {old: new for old, new in reader.decompile() if len(old) < 4}
        self._map = CharacterMap({x: rules[x] for x in rules if len(x.encode()) < _BYTE_LIMIT})

    def __call__(self, code_points: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the flat normalized code points and their alignments."""
        flat = code_points.values
        classes = _build_class_table()[flat]
        follows_control = shift_values(classes, 1, _CONTROL) == _CONTROL
        is_start = (classes != _EXTEND) | follows_control | find_row_starts(code_points)
        grapheme_ids = unicode_ops.compute_segment_ids(is_start)
        byte_counts = tf.math.segment_sum(unicode_ops.get_utf8_lengths(flat), grapheme_ids)
        byte_counts = tf.gather(byte_counts, grapheme_ids)

        keys = prefix_keys = tf.cast(flat, tf.int64)
        is_replaced = self._map.find_entries(keys)[1]
        for distance in (1, 2):
            next_values = tf.cast(shift_values(flat, -distance, 0), tf.int64)
            prefix_keys += tf.bitwise.left_shift(next_values, BITS_PER_CODE_POINT * distance)
            is_prefix = is_start & (grapheme_ids == shift_values(grapheme_ids, -distance, -1))
            is_candidate = is_prefix & (byte_counts < _BYTE_LIMIT) & ~is_replaced
            is_match = is_candidate & self._map.find_entries(prefix_keys)[1]
            keys, is_replaced = tf.where(is_match, prefix_keys, keys), is_replaced | is_match
        is_grapheme_replaced = tf.gather(is_replaced, find_true_indices(is_start))
        is_tail = tf.gather(is_grapheme_replaced, grapheme_ids) & ~is_start
        return self._map.replace_code_points(flat, keys, is_tail & (byte_counts < _BYTE_LIMIT))
