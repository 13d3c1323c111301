"""Runs a function over buckets of rows of similar length, to minimize padding."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf


def argsort_by_length(lengths: tf.Tensor) -> tf.Tensor:
    return tf.argsort(lengths, direction="DESCENDING", stable=True)


def map_length_buckets(
    function: Callable[[tf.Tensor, tf.Tensor], Sequence[tf.Tensor]],
    lengths: tf.Tensor,
    budget: int,
    specs: Sequence[tf.TensorSpec],
    limit_row_count: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None,
) -> list[tf.Tensor]:
    """Calls `function(row_indices, max_length)` on buckets with `rows * max_length <= budget`.

    The results, which `specs` describe, are concatenated in the order of `argsort_by_length`.
    `limit_row_count(row_count, max_length)` may shrink a bucket, which has at least one row.
    """
    order = argsort_by_length(lengths)

    def run_bucket(start: tf.Tensor, arrays: list[tf.TensorArray]) -> Any:
        length = tf.maximum(tf.reduce_max(tf.gather(lengths, order[start : start + 1])), 1)
        rows = order[start : start + tf.maximum(budget // length, 1)]
        if limit_row_count:
            rows = rows[: limit_row_count(tf.size(rows), length)]
        results, index = function(rows, length), arrays[0].size()
        arrays = [array.write(index, x) for array, x in zip(arrays, results, strict=True)]
        return start + tf.maximum(tf.size(rows), 1), arrays

    arrays = [
        tf.TensorArray(x.dtype, 0, dynamic_size=True, infer_shape=False, element_shape=x.shape)
        for x in specs
    ]
    end = tf.maximum(tf.size(order), 1)  # An empty batch is one empty bucket.
    _, arrays = tf.while_loop(
        lambda start, _: start < end, run_bucket, (0, arrays), parallel_iterations=1
    )
    return [array.concat() for array in arrays]
