"""Replaces code points by table lookup, and returns alignments to the original text."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tf_sentiment.text import unicode_ops

BITS_PER_CODE_POINT = 21  # Three code points fit into an int64 key.


def _pack_key(sequence: str) -> int:
    """Packs up to three code points, the first in the lowest bits."""
    return sum(ord(x) << BITS_PER_CODE_POINT * index for index, x in enumerate(sequence))


class CharacterMap:
    """An in-graph mapping from sequences of up to three code points to replacement strings."""

    def __init__(self, replacements: Mapping[str, str]) -> None:
        sequences = sorted(replacements, key=_pack_key)
        values = [replacements[sequence] for sequence in sequences]
        self._keys = np.array([*map(_pack_key, sequences), 2**63 - 1], np.int64)  # A sentinel.
        self._row_splits = np.cumsum([0, *map(len, values), 0], dtype=np.int32)
        self._values = np.array([ord(character) for character in "".join(values)], np.int32)

    def find_entries(self, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each packed key's entry index, and whether the key is in the map."""
        keys = tf.cast(keys, tf.int64)
        entries = tf.searchsorted(self._keys, keys)
        return entries, tf.gather(self._keys, entries) == keys

    def replace_code_points(
        self, code_points: tf.Tensor, keys: tf.Tensor, is_removed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Replaces `code_points[i]` if `keys[i]` is in the map. Also returns the alignments."""
        entries, is_mapped = self.find_entries(keys)
        starts = tf.gather(self._row_splits, entries)
        lengths = tf.where(is_mapped, tf.gather(self._row_splits, entries + 1) - starts, 1)
        starts = tf.where(is_mapped, starts, len(self._values) + tf.range(tf.size(code_points)))
        limits = starts + tf.where(is_removed, 0, lengths)
        indices = tf.ragged.range(starts, limits, row_splits_dtype=tf.int32)
        replaced = tf.gather(tf.concat([self._values, code_points], 0), indices.values)
        return replaced, unicode_ops.get_row_ids(indices)
