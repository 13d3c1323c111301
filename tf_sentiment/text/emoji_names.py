"""Replaces emoji with their Unicode (CLDR) names in the graph, and preserves offsets.

An emoji may be a sequence of code points. Its lookup key is the first code point and a hash of the
other non-modifiers. So all skin tones have the same name, and a sequence that is missing from the
table gets the name of its first emoji.
"""

import functools
from typing import NamedTuple

import emoji
import numpy as np
import tensorflow as tf

from tf_sentiment.text import unicode_ops
from tf_sentiment.text.character_map import BITS_PER_CODE_POINT, CharacterMap
from tf_sentiment.text.tokenizers.base import Tokenizer, Tokens
from tf_sentiment.text.unicode_ops import find_true_indices, shift_values

_TEXT, _JOINER, _REGIONAL_INDICATOR, _BASE, _MODIFIER = range(5)
ZERO_WIDTH_JOINER = "\u200d"
REGIONAL_INDICATORS = frozenset(map(chr, range(0x1F1E6, 0x1F200)))
# Presentation selectors, the keycap, skin tones, and the tags of regional flags.
MODIFIERS = frozenset(
    map(chr, (0xFE0E, 0xFE0F, 0x20E3, *range(0x1F3FB, 0x1F400), *range(0xE0020, 0xE0080)))
)
_TYPOGRAPHIC = frozenset("#*0123456789©®™")  # Unicode lists these as emoji too.
_HASH_MODULUS = 1_000_003  # A prime below the number of code points.
_LANGUAGES = ("en", "zh")
_MAX_UNKNOWN_FRACTION = 0.05


def list_members(sequence: str) -> list[str]:
    """Returns the code points after the first that distinguish one emoji from another."""
    return [x for x in sequence[1:] if x not in MODIFIERS and x != ZERO_WIDTH_JOINER]


def _compute_key(sequence: str) -> str:
    return sequence[0] + chr(sum(ord(x) ** 2 for x in list_members(sequence)) % _HASH_MODULUS)


@functools.cache
def list_sequences() -> dict[str, str]:
    """Maps each lookup key to its shortest emoji sequence."""
    sequences = sorted(emoji.EMOJI_DATA, key=lambda x: (len(x), x), reverse=True)
    return {_compute_key(x): x for x in sequences if x[0] not in _TYPOGRAPHIC}


def _list_names(language: str) -> list[str]:
    """Returns a name for each of `list_sequences()`, in English where `language` has none."""
    emoji.config.load_language(language)
    entries = (emoji.EMOJI_DATA[sequence] for sequence in list_sequences().values())
    return [x.get(language, x["en"]).strip(":").replace("_", " ") for x in entries]


@functools.cache
def _build_class_table() -> unicode_ops.CharacterClassTable:
    classes = (
        dict.fromkeys((key[0] for key in list_sequences()), _BASE)
        | dict.fromkeys(REGIONAL_INDICATORS, _REGIONAL_INDICATOR)
        | dict.fromkeys(MODIFIERS, _MODIFIER)
        | {ZERO_WIDTH_JOINER: _JOINER}
    )
    characters = unicode_ops.get_representative_code_points()
    return unicode_ops.CharacterClassTable([classes.get(x, _TEXT) for x in characters])


def _tokenize_eagerly(tokenizer: Tokenizer, texts: list[str]) -> list[list[int]]:
    """Returns each text's token ids, omitting whitespace tokens."""
    with tf.init_scope(), tf.device("CPU"):
        ids, starts, ends = tokenizer.tokenize(unicode_ops.decode_utf8(tf.constant(texts)))
        return tf.ragged.boolean_mask(ids, ends.with_values(ends.values > starts.values)).to_list()


def choose_names(tokenizer: Tokenizer) -> list[str]:
    """Returns the names in the language with fewer unknown tokens, then with fewer tokens."""

    def compute_cost(names: list[str]) -> tuple[float, int]:
        (ids,) = _tokenize_eagerly(tokenizer, [" ".join(names[::10])])
        unknown_fraction = float(np.mean(np.equal(ids, tokenizer.unknown_id)))
        return max(unknown_fraction, _MAX_UNKNOWN_FRACTION), len(ids)

    return min(map(_list_names, _LANGUAGES), key=compute_cost)


class ExpandedText(NamedTuple):
    """A batch of texts whose emoji are replaced with names. All offsets are flat indices."""

    code_points: tf.RaggedTensor
    source_starts: tf.Tensor  # For each new code point, the start of its original character.
    source_ends: tf.Tensor
    source_splits: tf.Tensor  # The original's row splits.
    is_emoji_boundary: tf.Tensor  # Whether an emoji starts or ends at each original index.

    def restore_offsets(self, tokens: Tokens) -> Tokens:
        """Converts offsets in `code_points` to the original. A name's tokens all span its emoji."""
        row_ids = unicode_ops.get_row_ids(tokens.ids)
        row_starts = tf.gather(self.code_points.row_splits, row_ids)
        source_row_starts = tf.gather(self.source_splits, row_ids)
        starts, ends = tokens.starts.values + row_starts, tokens.ends.values + row_starts
        new_starts = tf.gather(tf.concat([self.source_starts, self.source_splits[-1:]], 0), starts)
        new_ends = tf.gather(tf.pad(self.source_ends, [[1, 0]]), ends)
        new_ends = tf.where(ends > starts, new_ends, new_starts)
        offsets = (tokens.ids.with_values(x - source_row_starts) for x in (new_starts, new_ends))
        return Tokens(tokens.ids, *offsets)


class EmojiNamer:
    """Replaces each emoji with its name, padded with spaces.

    Args:
        tokenizer: Its vocabulary selects English or Chinese names.
        keep_known: If true, an emoji that is a token of the vocabulary is padded but not replaced.
            Use it if the embeddings are trained on the same texts.
    """

    def __init__(self, tokenizer: Tokenizer, keep_known: bool = False) -> None:
        sequences = list_sequences()
        names = dict(zip(sequences, choose_names(tokenizer), strict=True))
        if keep_known:
            token_ids = _tokenize_eagerly(tokenizer, list(sequences.values()))
            for (key, sequence), ids in zip(sequences.items(), token_ids, strict=True):
                if len(ids) == 1 and ids[0] != tokenizer.unknown_id:
                    names[key] = sequence
        self._names = CharacterMap({key: f" {name} " for key, name in names.items()})

    def expand_emoji(self, code_points: tf.RaggedTensor) -> ExpandedText:
        flat, is_row_start = code_points.values, unicode_ops.find_row_starts(code_points)
        classes, indices = _build_class_table()[flat], tf.range(tf.size(flat))
        previous = tf.where(is_row_start, _TEXT, shift_values(classes, 1, _TEXT))

        is_joiner = (classes == _JOINER) & (previous >= _BASE)  # Some scripts use it too.
        is_run_start = classes != previous
        run_ids = unicode_ops.compute_segment_ids(is_run_start | is_row_start)
        run_offsets = indices - tf.gather(find_true_indices(is_run_start | is_row_start), run_ids)
        is_member = ((classes == _BASE) & shift_values(is_joiner, 1, False)) | (
            (classes == _REGIONAL_INDICATOR) & (run_offsets % 2 == 1)
        )
        is_first = is_row_start | ~(is_member | is_joiner | (classes == _MODIFIER))

        sequence_ids = unicode_ops.compute_segment_ids(is_first)
        first_keys = tf.cast(flat, tf.int64)
        members = first_keys * tf.cast(is_member & ~is_first, tf.int64)
        member_sums = tf.gather(tf.math.segment_sum(members * members, sequence_ids), sequence_ids)
        full_keys = first_keys + member_sums % _HASH_MODULUS * (1 << BITS_PER_CODE_POINT)
        keys = tf.where(self._names.find_entries(full_keys)[1], full_keys, first_keys)
        expanded, source_starts = self._names.replace_code_points(flat, keys, ~is_first)

        boundaries = tf.concat([find_true_indices(is_first), code_points.row_splits[-1:]], 0)
        source_ends = tf.gather(boundaries, tf.gather(sequence_ids, source_starts) + 1)
        row_splits = tf.searchsorted(source_starts, code_points.row_splits)
        is_emoji = (
            tf.gather(tf.gather(classes, boundaries[:-1]), sequence_ids) >= _REGIONAL_INDICATOR
        )
        return ExpandedText(
            tf.RaggedTensor.from_row_splits(expanded, row_splits, validate=False),
            source_starts,
            source_ends,
            code_points.row_splits,
            is_first & (is_emoji | shift_values(is_emoji, 1, False)),
        )
