import numpy as np
import tensorflow as tf

from tf_sentiment.encoders import sliding_window


def test_rounded_buckets_have_few_shapes_and_cover_every_token():
    shapes = set()

    def encode_bucket(bucket):
        shapes.add(tuple(bucket.mask.shape))
        source = tf.boolean_mask(bucket.source, bucket.mask)
        return [source, tf.cast(source, tf.float32)[:, None]]

    generator = np.random.default_rng(0)
    for _ in range(60):
        max_length, row_count = int(2 ** generator.uniform(2, 9)), int(2 ** generator.uniform(0, 7))
        mask = np.arange(max_length) < generator.integers(2, max_length + 1, (row_count, 1))
        token_ids = tf.zeros(mask.shape, tf.int32)
        (actual,) = sliding_window.encode_windows(
            encode_bucket,
            sliding_window.split_windows(tf.constant(mask), token_ids, 512),
            token_ids,
            [tf.TensorSpec([None, 1])],
            round_shapes=True,
        )
        expected = np.arange(mask.size).reshape(mask.shape) * mask
        np.testing.assert_array_equal(actual[:, :, 0], expected)

    lengths = [*range(16, 128, 16), *range(128, 256, 32), *range(256, 513, 64)]
    allowed = {(2**i, length) for i in range(9) for length in lengths if 2**i * length <= 4096}
    assert len(allowed) == 91
    assert shapes <= allowed
