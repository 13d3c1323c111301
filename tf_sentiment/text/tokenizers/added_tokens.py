"""Matches added tokens as Hugging Face's `AddedVocabulary` does."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_text

from tf_sentiment.text import unicode_ops
from tf_sentiment.text.tokenizers.base import FlatTokens
from tf_sentiment.text.unicode_ops import find_true_indices, shift_values

_NO_MATCH = -1


class AddedToken(NamedTuple):
    """The fields have the names and meanings of `tokenizers.AddedToken`."""

    id: int
    content: str
    normalized: bool = True
    lstrip: bool = False
    rstrip: bool = False


def map_offsets(tokens: FlatTokens, alignments: tf.Tensor) -> FlatTokens:
    """Converts offsets in a derived text to offsets in the original text."""
    last_indices = tf.gather(alignments, tf.maximum(tokens.ends - 1, tokens.starts))
    return tokens._replace(
        starts=tf.gather(alignments, tokens.starts),
        ends=last_indices + tf.cast(tokens.ends > tokens.starts, tf.int32),
    )


class AddedTokenMatcher(tf.Module):
    """Finds the leftmost-longest matches of the keys of `tokens`."""

    def __init__(self, tokens: Mapping[str, AddedToken]) -> None:
        super().__init__()
        # In descending order a string precedes its prefixes, so the first alternative is longest.
        contents = sorted(tokens, reverse=True)
        self._pattern = "|".join("".join(rf"\x{{{ord(x):x}}}" for x in key) for key in contents)
        self._indices = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(contents, np.arange(len(contents), dtype=np.int32)),
            len(contents),
        )
        fields = [(tokens[x].id, tokens[x].lstrip, tokens[x].rstrip) for x in contents]
        self._fields = np.array([*fields, (_NO_MATCH, False, False)], np.int32)

    def tokenize_flat(
        self, code_points: tf.RaggedTensor, tokenize_rest: Callable[[tf.RaggedTensor], FlatTokens]
    ) -> FlatTokens:
        """Emits each match as one token. `tokenize_rest` gets one row per unmatched segment."""
        flat, texts = code_points.values, unicode_ops.encode_for_regex(code_points)
        segments = tensorflow_text.regex_split(texts, self._pattern, "(?s).+")
        fields = tf.gather(self._fields, self._indices.lookup(segments.values))
        ids, lstrip, rstrip = tf.unstack(fields, 3, axis=1)
        row_ids = unicode_ops.get_row_ids(segments)
        splits = tf.pad(tf.cumsum(tf.strings.length(segments.values, unit="UTF8_CHAR")), [[1, 0]])
        starts, ends = splits[:-1], splits[1:]

        # Strip an unmatched segment's whitespace after an `rstrip` or before an `lstrip` match.
        # Unlike Python, Unicode does not classify U+001C to U+001F as whitespace.
        non_space = find_true_indices(~unicode_ops.is_space(flat) | ((flat > 0x1B) & (flat < 0x20)))
        padded = tf.concat([[-1], non_space, [tf.size(flat)]], 0)
        strip_start = shift_values(rstrip > 0, 1, False) & (row_ids == shift_values(row_ids, 1, -1))
        strip_end = shift_values(lstrip > 0, -1, False) & (row_ids == shift_values(row_ids, -1, -1))
        stripped_starts = tf.gather(padded, tf.searchsorted(non_space, starts) + 1)
        stripped_ends = tf.gather(padded, tf.searchsorted(non_space, ends)) + 1
        rest_starts = tf.where(strip_start, stripped_starts, starts)
        rest_ends = tf.where(strip_end, stripped_ends, ends)
        rest_ends = tf.where(ids == _NO_MATCH, tf.maximum(rest_starts, rest_ends), rest_starts)
        alignments = tf.ragged.range(rest_starts, rest_ends, row_splits_dtype=tf.int32)
        unmatched = tokenize_rest(alignments.with_values(tf.gather(flat, alignments.values)))

        # Merge both token lists in segment order. Until replaced, `row_ids` holds segment indices.
        match_indices = find_true_indices(ids != _NO_MATCH)
        matched = [*(tf.gather(x, match_indices) for x in (ids, starts, ends)), match_indices]
        pairs = zip(map_offsets(unmatched, alignments.values), matched, strict=True)
        merged = FlatTokens(*(tf.concat(pair, 0) for pair in pairs))
        order = tf.argsort(merged.row_ids, stable=True)
        merged = merged._replace(row_ids=tf.gather(row_ids, merged.row_ids))
        return FlatTokens(*(tf.gather(x, order) for x in merged))
