"""Converts a labelled span of text to its first and last token, and corrects Kaggle's offsets."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_sentiment.text import unicode_ops


class Offsets(NamedTuple):
    """The code point offsets of one row's tokens, and of the word that contains each."""

    starts: np.ndarray
    ends: np.ndarray
    word_starts: np.ndarray
    word_ends: np.ndarray


Span = tuple[int, int]
_END_SHIFT_TOLERANCE = 2  # Extra spaces that do not shift a label's end.
_MIN_MISALIGNED_FRACTION = 0.25


def _get_word_boundaries(offsets: Offsets) -> set[int]:
    return {*offsets.word_starts.tolist(), *offsets.word_ends.tolist()}


def find_label(text: str, label: str, offsets: Offsets, known_start: int = -1) -> Span:
    """Without a `known_start`, returns the first occurrence that splits the fewest words."""
    label = label.strip()
    if known_start >= 0:
        return known_start, known_start + len(label)
    boundaries = _get_word_boundaries(offsets)
    best_start, min_split_count, start = 0, 3, text.find(label)
    while start >= 0 and min_split_count:
        split_count = (start not in boundaries) + (start + len(label) not in boundaries)
        if split_count < min_split_count:
            best_start, min_split_count = start, split_count
        start = text.find(label, start + 1)
    return best_start, best_start + len(label)


def _unshift_span(span: Span, offsets: Offsets, shifted: Sequence[np.ndarray]) -> Span:
    """Replaces each boundary by the word boundary that is `shifted` onto it, if there is one."""
    is_text = offsets.ends > offsets.starts
    start, end = (
        int(next(iter(originals[is_text & (shifted_offsets == boundary)]), boundary))
        for boundary, originals, shifted_offsets in zip(span, offsets[2:], shifted, strict=True)
    )
    return (start, end) if start < end else span


def undo_kaggle_shift(
    spans: list[Span], offsets: list[Offsets], shifted: Iterable[Sequence[np.ndarray]]
) -> list[Span]:
    """Corrects every span, if enough of those that would change are off word boundaries.

    `shifted` holds each row's word starts and ends after `apply_kaggle_shift`.
    """
    corrected = list(itertools.starmap(_unshift_span, zip(spans, offsets, shifted, strict=True)))
    rows = zip(spans, corrected, offsets, strict=True)
    misaligned = [not _get_word_boundaries(x) >= set(old) for old, new, x in rows if old != new]
    return corrected if misaligned and np.mean(misaligned) >= _MIN_MISALIGNED_FRACTION else spans


def find_label_tokens(start: int, end: int, offsets: Offsets, repair: str) -> Span | None:
    """Returns the first and last token of `text[start:end]`, or `None` if it overlaps none."""
    left, right = offsets[:2] if repair == "none" else offsets[2:]
    overlap = np.minimum(right, end) - np.maximum(left, start)
    is_included = overlap > 0
    if repair == "nearest" and (is_included & (2 * overlap >= right - left)).any():
        is_included &= 2 * overlap >= right - left
    indices = np.flatnonzero(is_included)
    return (int(indices[0]), int(indices[-1])) if len(indices) else None


def apply_kaggle_shift(
    text: tf.Tensor, rows: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the offsets that Kaggle's labels would have. `rows` indexes each span's `text`.

    Kaggle's labels were marked on text with collapsed spaces, then sliced from the raw text. So a
    label after k extra spaces starts k characters early, and ends max(k - 2, 0) characters early.
    """
    code_points = unicode_ops.decode_utf8(text)
    is_space = unicode_ops.is_space(code_points.values)
    follows_space = unicode_ops.shift_values(is_space, 1, True)
    is_extra = is_space & (follows_space | unicode_ops.find_row_starts(code_points))
    counts = tf.pad(tf.cumsum(tf.cast(is_extra, tf.int32)), [[1, 0]])
    origin = tf.gather(code_points.row_splits, rows)
    starts, ends = origin + starts, origin + ends
    shifts = [tf.gather(counts, x) - tf.gather(counts, origin) for x in (starts, ends)]
    left, right = starts - shifts[0], ends - tf.maximum(shifts[1] - _END_SHIFT_TOLERANCE, 0)
    left = unicode_ops.strip_spans(code_points.values, left, ends)[0]
    right = unicode_ops.strip_spans(code_points.values, origin, right)[1]
    return left - origin, right - origin
