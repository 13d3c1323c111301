"""Splits rows that exceed the encoder's maximum sequence length into overlapping windows.

Every window repeats the row's first token and its suffix, which is the end token and any second
segment. A row that fits is one window, unchanged. A slot is an index into the flattened batch.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from tf_sentiment.layers.ops.length_bucketing import map_length_buckets
from tf_sentiment.layers.ops.packing import has_fixed_shape, round_up
from tf_sentiment.text import unicode_ops

SLOTS_PER_BUCKET = 4096
_SLOTS_PER_FIXED_BUCKET = 8192
_FIXED_LENGTHS = (64, 256)  # And the maximum. Each costs a compilation.
# Lengths have a step of 16 up to 128, and then four steps per doubling.
_MIN_LENGTH_STEP, _LENGTHS_PER_DOUBLING = 16, 4
# More attention scores per head than this, in padding rows, cost more than a second bucket.
_MAX_PADDING_SCORES = 2**16


class Windows(NamedTuple):
    """Each field is `[windows, length]`."""

    source: tf.Tensor  # The slot that each position reads.
    mask: tf.Tensor


class WindowSizes(NamedTuple):
    """How each row is split. Each field is `int32[rows]`."""

    windows: tf.Tensor  # The number of windows.
    text_length: tf.Tensor  # The number of tokens between the first token and the suffix.
    window_text_length: tf.Tensor  # The number of those in each window.
    suffix_length: tf.Tensor
    overlap: tf.Tensor

    @property
    def window_length(self) -> tf.Tensor:
        return 1 + self.window_text_length + self.suffix_length


def measure_windows(length: tf.Tensor, second_length: tf.Tensor, max_length: int) -> WindowSizes:
    """Returns for each row the fewest equal windows that overlap by a quarter of their capacity.

    `length` counts each row's tokens, and `second_length` those in its second segment.
    """
    suffix_length = 1 + second_length
    text_length = length - 1 - suffix_length
    capacity = tf.maximum(max_length - 1 - suffix_length, 1)
    overlap = tf.maximum(tf.minimum(capacity // 4, capacity - (max_length + 1) // 2), 0)
    count = tf.maximum(-((overlap - text_length) // (capacity - overlap)), 1)
    window_text_length = -(-(text_length + (count - 1) * overlap) // count)
    return WindowSizes(count, text_length, window_text_length, suffix_length, overlap)


def split_windows(
    padding_mask: tf.Tensor,
    segment_ids: tf.Tensor,
    max_length: int,
    layout: tf.Tensor | None = None,
) -> Windows:
    """Returns one window for each row of the result, or the arrangement that `layout` describes.

    `layout` is `int32[sequences, length, 3]`: each element's batch row, window index and position
    in that window. An empty element has the position `max_length`.

    Under a fixed shape without a layout, every row has as many windows as the longest could need,
    and some stay empty. That bound holds if the repeated tokens fill at most half a window.
    """
    is_token = tf.cast(padding_mask, tf.int32)
    second_length = tf.reduce_sum(is_token * tf.minimum(segment_ids, 1), 1)
    sizes = measure_windows(tf.reduce_sum(is_token, 1), second_length, max_length)

    column = tf.range(tf.minimum(tf.shape(padding_mask)[1], max_length))
    if layout is not None:
        row, window_index, column = tf.unstack(layout, 3, axis=-1)
    elif has_fixed_shape(padding_mask):
        row_count, length = padding_mask.shape
        max_windows = max(-(-2 * length // max_length) - 1, 1)
        index = tf.range(row_count * max_windows)[:, None]
        row, window_index = index // max_windows, index % max_windows
    else:
        indices = tf.ragged.range(sizes.windows, row_splits_dtype=tf.int32)
        row, window_index = unicode_ops.get_row_ids(indices)[:, None], indices.values[:, None]
    sizes = WindowSizes(*(tf.gather(x, row) for x in sizes))
    count, text_length, size, _, overlap = sizes
    start = tf.minimum(window_index * (size - overlap), text_length - size)

    mask = (column < sizes.window_length) & (window_index < count)
    offset = column + tf.where(column > size, text_length - size, tf.where(column > 0, start, 0))
    return Windows(row * tf.shape(padding_mask)[1] + tf.where(mask, offset, 0), mask)


def merge_windows(
    states: Sequence[tf.Tensor], source: tf.Tensor, token_ids: tf.Tensor
) -> list[tf.Tensor]:
    """Scatters `[token, hidden]` states to the shape of `token_ids`, averaging over overlaps.

    `source` is each token's slot, or -1 for none. Padding gets zeros.
    """
    size = tf.size(token_ids)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(source, tf.float32), source, size)
    scale = tf.cast(1 / tf.maximum(counts, 1), states[0].dtype)[:, None]
    shape = tf.concat([tf.shape(token_ids), states[0].shape[1:]], 0)
    return [
        tf.reshape(tf.math.unsorted_segment_sum(x, source, size) * scale, shape) for x in states
    ]


def select_first_tokens(
    slots: tf.Tensor, states: tf.Tensor, token_ids: tf.Tensor, compact: bool = False
) -> list[tf.Tensor]:
    """Returns the slots and states with which `merge_windows` fills `token_ids[:, :1]`.

    Other tokens get the slot -1, or are dropped if `compact`.
    """
    length = tf.shape(token_ids)[1]
    rows = tf.where(slots % length == 0, slots // length, -1)
    if not compact:
        return [rows, states]
    indices = unicode_ops.find_true_indices(rows >= 0)
    return [tf.gather(rows, indices), tf.gather(states, indices)]


def _round_up_row_count(row_count: tf.Tensor) -> tf.Tensor:
    """Returns the least power of two that is at least `row_count`, or 0 for 0."""
    return tf.where(row_count > 0, round_up(tf.maximum(row_count, 1), 1, 1), 0)


def _limit_row_count(row_count: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
    """Returns `row_count` if padding it to a power of two is cheap, or else the power below it."""
    padded_count = _round_up_row_count(row_count)
    is_cheap = padded_count - row_count <= _MAX_PADDING_SCORES // length // length
    return tf.where(is_cheap, row_count, padded_count // 2)


def encode_windows(
    encode: Callable[[Windows], list[tf.Tensor]],
    windows: Windows,
    token_ids: tf.Tensor,
    specs: Sequence[tf.TensorSpec],
    single_call: bool = False,
    max_length: int | None = None,
    round_shapes: bool = False,
) -> list[tf.Tensor]:
    """Encodes `windows` in length buckets, which bounds attention's memory, and merges the states.

    Args:
        encode: Returns its tokens' slots, then their hidden states, which `specs` describe.
        single_call: Whether to pass all windows to `encode` at once.
        max_length: If set, each bucket is padded to one of a few fixed shapes, up to this length.
        round_shapes: Whether to pad buckets of windows of up to 512 tokens to one of 91 shapes.
            TensorFlow keeps 1.2 MB of oneDNN primitives for every shape of attention.
    """
    if single_call or (has_fixed_shape(token_ids) and not max_length):
        source, *states = encode(windows)
        return merge_windows(states, source, token_ids)

    def encode_bucket(rows: tf.Tensor, length: tf.Tensor) -> list[tf.Tensor]:
        bucket = [tf.gather(x, rows)[:, :length] for x in windows]
        if max_length:
            row_count = tf.maximum(_SLOTS_PER_FIXED_BUCKET // length, 1)
        elif round_shapes:
            row_count = _round_up_row_count(tf.size(rows))
        else:
            return encode(Windows(*bucket))
        paddings = tf.stack([[0, 0], [row_count, length] - tf.shape(bucket[0])], 1)
        return encode(Windows(*(tf.pad(x, paddings) for x in bucket)))

    lengths = tf.reduce_sum(tf.cast(windows.mask, tf.int32), 1)
    capacity, limit_row_count = SLOTS_PER_BUCKET, None
    if max_length:
        sizes = [*(x for x in _FIXED_LENGTHS if x < max_length), max_length]
        lengths = tf.gather(sizes, tf.searchsorted(sizes, lengths))
        capacity = _SLOTS_PER_FIXED_BUCKET
    elif round_shapes:
        lengths = round_up(tf.maximum(lengths, 1), _MIN_LENGTH_STEP, _LENGTHS_PER_DOUBLING)
        limit_row_count = _limit_row_count
    specs = [tf.TensorSpec([None], tf.int32), *specs]
    source, *states = map_length_buckets(encode_bucket, lengths, capacity, specs, limit_row_count)
    return merge_windows(states, source, token_ids)
