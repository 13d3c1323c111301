import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_sentiment.layers import Dense, ParallelDense


@pytest.mark.parametrize(
    ("layer", "reference", "input_shape"),
    [
        (Dense(4), keras.layers.Dense(4), (3, 6)),
        (Dense(4), keras.layers.Dense(4), (0, 5, 6)),
        (Dense(4, "relu"), keras.layers.Dense(4, "relu"), (3, 5, 6)),
        (
            ParallelDense(2, 4),
            keras.layers.EinsumDense("bw,awu->bau", (2, 4), "relu", "au"),
            (3, 6),
        ),
    ],
)
def test_layer_matches_keras_after_config_round_trip(layer, reference, input_shape):
    random = np.random.default_rng(0)
    x = tf.constant(random.normal(size=input_shape), tf.float32)
    layer = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    layer.build(input_shape)
    reference.build(input_shape)
    weights = [random.normal(size=weight.shape) for weight in reference.weights]
    layer.set_weights(weights)
    reference.set_weights(weights)
    assert [weight.name for weight in layer.weights] == ["kernel", "bias"]
    np.testing.assert_allclose(layer(x), reference(x), atol=1e-5, strict=True)
