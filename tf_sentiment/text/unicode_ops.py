"""Graph ops on code points: UTF-8 conversion, character classes and word boundaries."""

import functools
import string
import sys
import unicodedata
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

_IDEOGRAPH_RANGES = ((0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x323AF))
_WHITESPACE, _ISOLATED, _MARK, _LETTER = range(4)  # An isolated character is a word by itself.


@functools.cache
def get_representative_code_points() -> str:
    """Returns, in order, every character whose class may differ from its predecessor's.

    An omitted range is unassigned or private, and has the class of the preceding code point.
    """
    ranges = ((0, 0xD800), (0xE000, 0x33500), (0xE0000, 0xE0200), (0xF0000, 0xF0001))
    return "".join(chr(code_point) for start, end in ranges for code_point in range(start, end))


class CharacterClassTable:
    """A run-length encoded lookup, given one class per `get_representative_code_points()`."""

    def __init__(self, classes: Sequence[int] | np.ndarray) -> None:
        encoded = get_representative_code_points().encode(f"utf-32-{sys.byteorder[0]}e")
        array = np.asarray(classes, np.int32)
        changes = np.flatnonzero(np.diff(array, prepend=-1))
        self._run_starts, self._classes = np.frombuffer(encoded, np.int32)[changes], array[changes]

    def __getitem__(self, code_points: tf.Tensor) -> tf.Tensor:
        run_indices = tf.searchsorted(self._run_starts, code_points, side="right") - 1
        return tf.gather(self._classes, run_indices)


def is_ideograph(character: str) -> bool:
    code_point = ord(character)
    return any(start <= code_point <= end for start, end in _IDEOGRAPH_RANGES)


@functools.cache
def _build_class_table() -> CharacterClassTable:
    def classify_character(character: str) -> int:
        category = unicodedata.category(character)
        if character.isspace():
            return _WHITESPACE
        if category[0] == "P" or character in string.punctuation or is_ideograph(character):
            return _ISOLATED
        return _MARK if category[0] == "M" else _LETTER

    return CharacterClassTable(list(map(classify_character, get_representative_code_points())))


def decode_utf8(texts: tf.Tensor) -> tf.RaggedTensor:
    """Converts `string[batch]` to `int32[batch, None]`. Invalid UTF-8 becomes U+FFFD."""
    return tf.strings.unicode_decode(texts, "UTF-8").with_row_splits_dtype(tf.int32)


def encode_utf8(code_points: tf.RaggedTensor) -> tf.Tensor:
    return tf.raw_ops.UnicodeEncode(
        input_values=code_points.values,
        input_splits=code_points.row_splits,
        output_encoding="UTF-8",
    )


def encode_for_regex(code_points: tf.RaggedTensor) -> tf.Tensor:
    """Encodes NUL as U+0001, because tensorflow-text's `regex_split` stops at NUL."""
    return encode_utf8(code_points.with_values(tf.maximum(code_points.values, 1)))


def slice_by_code_points(texts: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Returns each `text[start:end]` as a byte slice: re-encoding would replace noncharacters."""
    _, offsets = tf.strings.unicode_decode_with_offsets(tf.strings.join([texts, " "]), "UTF-8")
    row_starts = tf.cast(offsets.row_starts(), tf.int32)
    byte_starts, byte_ends = (tf.gather(offsets.values, row_starts + x) for x in (starts, ends))
    return tf.strings.substr(texts, byte_starts, byte_ends - byte_starts)


def find_true_indices(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(mask)[:, 0], tf.int32)


def shift_values(values: tf.Tensor, shift: int, fill_value: object) -> tf.Tensor:
    """Returns `result[i] = values[i - shift]`, or `fill_value` where that is out of range."""
    padded = tf.pad(values, [[max(shift, 0), max(-shift, 0)]], constant_values=fill_value)
    return padded[:-shift] if shift > 0 else padded[-shift:]


def compute_segment_ids(is_start: tf.Tensor) -> tf.Tensor:
    """Returns zero-based segment ids, given the mask of each segment's first element."""
    return tf.cumsum(tf.cast(is_start, tf.int32)) - 1


def get_row_ids(ragged: tf.RaggedTensor) -> tf.Tensor:
    """Returns `ragged.value_rowids()` as int32, with far fewer ops."""
    row_splits = tf.cast(ragged.row_splits, tf.int32)
    return tf.searchsorted(row_splits, tf.range(row_splits[-1]), side="right") - 1


def find_row_starts(ragged: tf.RaggedTensor) -> tf.Tensor:
    """Returns a flat mask of the first value of each row."""
    row_ids = get_row_ids(ragged)
    return row_ids != shift_values(row_ids, 1, -1)


def is_space(code_points: tf.Tensor) -> tf.Tensor:
    return _build_class_table()[code_points] == _WHITESPACE


def strip_spans(
    code_points: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Strips whitespace from both ends of flat spans. A whitespace-only span becomes empty."""
    non_whitespace = find_true_indices(~is_space(code_points))
    first, limit = tf.searchsorted(non_whitespace, starts), tf.searchsorted(non_whitespace, ends)
    padded = tf.pad(non_whitespace, [[1, 1]])
    is_nonempty = limit > first
    return (
        tf.where(is_nonempty, tf.gather(padded, first + 1), starts),
        tf.where(is_nonempty, tf.gather(padded, limit) + 1, starts),
    )


def expand_to_words(
    code_points: tf.RaggedTensor,
    starts: tf.RaggedTensor,
    ends: tf.RaggedTensor,
    is_extra_boundary: tf.Tensor | bool = False,
) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
    """Expands each row's nonempty spans to word boundaries.

    A word ends at whitespace, punctuation or an ideograph, but not before a combining mark. It also
    ends before each flat index where `is_extra_boundary` is true.
    """
    classes = _build_class_table()[code_points.values]
    previous = shift_values(classes, 1, _WHITESPACE)
    is_boundary = (previous == _WHITESPACE) | (classes <= _ISOLATED)
    is_boundary |= (previous == _ISOLATED) & (classes != _MARK)
    is_boundary |= find_row_starts(code_points) | is_extra_boundary
    boundaries = tf.concat([find_true_indices(is_boundary), code_points.row_splits[-1:]], 0)

    row_starts = tf.gather(code_points.row_splits, get_row_ids(starts))
    first = tf.searchsorted(boundaries, starts.values + row_starts, side="right") - 1
    last = tf.searchsorted(boundaries, ends.values + row_starts)
    word_starts, word_ends = (tf.gather(boundaries, x) - row_starts for x in (first, last))
    is_nonempty = ends.values > starts.values
    return (
        starts.with_values(tf.where(is_nonempty, word_starts, starts.values)),
        ends.with_values(tf.where(is_nonempty, word_ends, ends.values)),
    )


def get_utf8_lengths(code_points: tf.Tensor) -> tf.Tensor:
    return tf.searchsorted(tf.constant([0, 0x80, 0x800, 0x10000]), code_points, side="right")


def convert_byte_offsets(code_points: tf.RaggedTensor, offsets: tf.RaggedTensor) -> tf.Tensor:
    """Converts each row's byte `offsets` to flat indices into `code_points`."""
    byte_splits = tf.pad(tf.cumsum(get_utf8_lengths(code_points.values)), [[1, 0]])
    row_starts = tf.gather(tf.gather(byte_splits, code_points.row_splits), get_row_ids(offsets))
    return tf.searchsorted(byte_splits, tf.cast(offsets.values, tf.int32) + row_starts)
