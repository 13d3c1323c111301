"""Attention scores that depend on the offset i - j of a query at i from a key at j.

Shapes: R rows, L slots per row, H heads, D units per head, W hidden size.
Concatenated sequences need no special case, since offsets do not depend on a sequence's start.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_sentiment.encoders.transformer_config import TransformerConfig
from tf_sentiment.layers.ops.jit import fusable


def _compute_offsets(length: tf.Tensor) -> tf.Tensor:
    return tf.range(length)[:, None] - tf.range(length)


def gather_offset_embeddings(
    embeddings: tf.Tensor, length: tf.Tensor, config: TransformerConfig
) -> tf.Tensor:
    """Returns MPNet's `[H, L, L]` biases, or DeBERTa's `[2L + 1, W]` for the offsets L to -L.

    `embeddings` has one row for each offset, from minus to plus `max_sequence_length`.
    """
    is_bias, limit = config.position_encoding == "relative_bias", config.max_sequence_length
    offsets = _compute_offsets(length) if is_bias else length - tf.range(2 * length + 1)
    rows = tf.gather(embeddings, tf.minimum(tf.maximum(offsets, -limit), limit) + limit)
    return tf.stop_gradient(tf.transpose(rows, [2, 0, 1]) if is_bias else rows)


def _skew_scores(scores: tf.Tensor) -> tf.Tensor:
    """Maps `[R, H, L, 2L + 1]` to `[R, H, L, L]`: `result[a, b] = scores[a, b - a + L]`."""
    row_count, head_count, length, width = tf.unstack(tf.shape(scores), 4)
    flat = tf.reshape(scores, [row_count, head_count, length * width])[:, :, length:]
    return tf.reshape(flat, [row_count, head_count, length, width - 1])[:, :, :, :length]


def compute_disentangled_scores(
    query: tf.Tensor, key: tf.Tensor, offset_qkv: tf.Tensor, matmul: Callable[..., tf.Tensor]
) -> tf.Tensor:
    """Returns DeBERTa's content-to-position plus position-to-content scores, unscaled.

    `offset_qkv` is the layer's `[2L + 1, 3W]` projection of `gather_offset_embeddings`.
    """
    projections = tf.reshape(offset_qkv, [-1, 3, *query.shape[1::2]])
    offset_query, offset_key, _ = tf.unstack(tf.transpose(projections, [1, 2, 0, 3]), 3)
    query_scores = matmul(query, offset_key, transpose_b=True)
    key_scores = matmul(key, tf.reverse(offset_query, [1]), transpose_b=True)
    return _skew_scores(query_scores) + tf.transpose(_skew_scores(key_scores), [0, 1, 3, 2])


@fusable
def _rotate_pairs(x: tf.Tensor, cosine: tf.Tensor, sine: tf.Tensor) -> tf.Tensor:
    first, second = tf.split(tf.cast(x, tf.float32), 2, -1)
    rotated = [first * cosine - second * sine, second * cosine + first * sine]
    return tf.cast(tf.concat(rotated, -1), x.dtype)


def apply_rotary_encoding(
    query: tf.Tensor,
    key: tf.Tensor,
    attention_mask: tf.Tensor,
    layer_index: tf.Tensor,
    config: TransformerConfig,
    fuse: bool,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the rotated `[R, H, L, D]` query and key, and the layer's attention mask."""
    is_global, length = layer_index % config.global_layer_interval == 0, tf.shape(query)[2]
    exponents = -np.arange(0, query.shape[3], 2) / query.shape[3]
    wavelengths = config.global_wavelength, config.local_wavelength
    frequencies = tf.where(is_global, *((x**exponents).astype(np.float32) for x in wavelengths))
    angles = tf.cast(tf.range(length), tf.float32)[:, None] * frequencies
    query, key = (_rotate_pairs(x, tf.cos(angles), tf.sin(angles), fuse=fuse) for x in (query, key))
    is_in_window = tf.abs(_compute_offsets(length)) <= config.local_radius
    return query, key, attention_mask & (is_global | is_in_window)
