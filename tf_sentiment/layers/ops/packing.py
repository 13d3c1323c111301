"""Packs a batch's tokens into one flat array, so that matrix multiplications skip padding.

Shapes: R rows, L slots per row, T packed tokens, H heads, D units per head.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tf_sentiment.layers.ops.custom_gradients import custom_gradient
from tf_sentiment.layers.ops.jit import get_jit_options


def round_up(size: tf.Tensor, min_step: int, steps_per_doubling: int) -> tf.Tensor:
    """Rounds `size` up to a roughly geometric grid, so that XLA compiles few shapes."""
    exponent = tf.cast(tf.math.log(tf.cast(size, tf.float32) + 0.5) / tf.math.log(2.0), tf.int32)
    step = tf.maximum(min_step, 2**exponent // steps_per_doubling)
    return (size + step - 1) // step * step


class Permutation(NamedTuple):
    """The input index of each output row, and the output index of each input row."""

    source: tf.Tensor
    destination: tf.Tensor

    def invert(self) -> "Permutation":
        return Permutation(self.destination, self.source)

    def apply(self, x: tf.Tensor, row_size: int) -> tf.Tensor:
        """Permutes rows of `row_size` values. The gradient is a gather, not a slow scatter."""

        @custom_gradient
        def gather_rows(rows: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
            return tf.gather(rows, self.source), lambda dy: tf.gather(dy, self.destination)

        return gather_rows(tf.reshape(x, [-1, row_size]))


class PackedLayout(NamedTuple):
    """How `[R, L]` slots map to T tokens. A row holds one sequence, or several concatenated.

    Unmasked tokens come first, and padding tokens fill the rest of T. A slot without a token reads
    the last one. `Permutation` drops its gradient, so no result may depend on such a slot.
    """

    mask: tf.Tensor  # bool[R, L]
    attention_mask: tf.Tensor  # bool[R, 1 or L, L]: the keys that each query attends to
    slots: tf.Tensor  # int32[T]: each token's slot
    positions: tf.Tensor  # int32[T]: each token's position in its sequence
    to_heads: Permutation  # from [T, 3, H, D] to [3, R, H, L, D]
    from_heads: Permutation  # from [R, H, L, D] to [T, H, D]
    offset_embeddings: tf.Tensor | None = None  # Of a transformer with relative positions.


def has_fixed_shape(x: tf.Tensor) -> bool:
    """Returns whether `x` is traced with a static shape, so no size may depend on the data."""
    return not tf.executing_eagerly() and x.shape.is_fully_defined()


def pack_tokens(
    mask: tf.Tensor,
    num_heads: int,
    bucket_token_count: bool,
    positions: tf.Tensor | None = None,
    token_capacity: tf.Tensor | int | None = None,
) -> PackedLayout:
    """Returns the layout of the tokens where `mask` is True.

    Args:
        mask: `bool[R, L]`.
        num_heads: The number of attention heads.
        bucket_token_count: Whether to round T up to a bucket size.
        positions: `int32[R, L]`, if rows hold several sequences. Attention is then block-diagonal.
        token_capacity: T, if it must not depend on `mask`.
    """
    row_count, length = tf.shape(mask)[0], tf.shape(mask)[1]
    slot_count, flat = row_count * length, tf.reshape(mask, [-1])
    is_token, is_padding = tf.cast(flat, tf.int32), tf.cast(~flat, tf.int32)
    size = token_count = tf.reduce_sum(is_token)
    if token_capacity is not None:
        size = token_capacity
    elif has_fixed_shape(mask):
        size = flat.shape[0]
    elif bucket_token_count:
        size = tf.minimum(round_up(size, 32, get_jit_options().buckets_per_doubling), slot_count)

    rank = tf.where(flat, tf.cumsum(is_token), token_count + tf.cumsum(is_padding)) - 1
    slots = tf.scatter_nd(rank[:, None], tf.range(slot_count), [slot_count])[:size]
    tokens = tf.reshape(tf.minimum(rank, size - 1), [row_count, 1, length])
    row, column = slots[:, None, None] // length, slots[:, None, None] % length

    attention_mask, token_positions = mask[:, None], slots % length
    if positions is not None:
        first_column = tf.range(length) - positions
        attention_mask &= tf.equal(first_column[:, :, None], first_column[:, None])
        token_positions = tf.gather(tf.reshape(tf.where(mask, positions, 0), [-1]), slots)

    def create_permutation(projection_count: int) -> Permutation:
        index, head = tf.range(projection_count)[:, None], tf.range(num_heads)
        source = (tokens * projection_count + index[:, :, None, None]) * num_heads + head[:, None]
        destination = ((index * row_count + row) * num_heads + head) * length + column
        return Permutation(tf.reshape(source, [-1]), tf.reshape(destination, [-1]))

    to_heads, from_heads = create_permutation(3), create_permutation(1).invert()
    return PackedLayout(mask, attention_mask, slots, token_positions, to_heads, from_heads)
