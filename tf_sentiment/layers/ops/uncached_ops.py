"""Forms of common ops for which TensorFlow keeps no oneDNN primitive per input shape.

On a CPU, TensorFlow caches up to 1,024 primitives per thread, and has no setting for that limit.
`BatchMatMulV2`, `Einsum` and a `MatMul` that Grappler fuses with its bias each keep about 600 KB
for every distinct shape, and `Softmax` keeps about 30 KB. Use these functions wherever a shape
depends on the batch size or the sequence length.
"""

import tensorflow as tf


def multiply_unfused(x: tf.Tensor, y: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
    """Returns `tf.matmul(x, y)`. At rank 2, a no-op stops Grappler from fusing a bias into it."""
    result = tf.matmul(x, y, transpose_b=transpose_b)
    return tf.ensure_shape(result, result.shape) if result.shape.rank == 2 else result


def apply_affine(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """Returns `x @ kernel + bias` over the last axis of `x`, which may have any rank."""
    result = tf.nn.bias_add(multiply_unfused(tf.reshape(x, [-1, x.shape[-1]]), kernel), bias)
    return tf.reshape(result, [*tf.unstack(tf.shape(x))[:-1], kernel.shape[-1]])


def multiply_vectors(
    vectors: tf.Tensor, matrices: tf.Tensor, transpose_b: bool = False
) -> tf.Tensor:
    """Multiplies each of `[batch, m]` by its matrix of `[batch, m, n]`. Returns `[batch, n]`."""
    if matrices.dtype != tf.float32:  # Only training uses 16 bits. A CPU has no float16 kernel.
        return tf.squeeze(tf.matmul(vectors[:, None], matrices, transpose_b=transpose_b), 1)
    # TensorFlow does not rewrite version 3 of the op to oneDNN.
    result = tf.raw_ops.BatchMatMulV3(
        x=vectors[:, None], y=matrices, Tout=matrices.dtype, adj_y=transpose_b
    )
    return tf.squeeze(result, 1)


def compute_softmax(logits: tf.Tensor) -> tf.Tensor:
    """Returns the softmax over the last axis."""
    return tf.exp(tf.nn.log_softmax(logits))
