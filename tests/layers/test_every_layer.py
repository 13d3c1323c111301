"""The Keras contract of every exported layer: `fit`, masks, mixed precision, XLA and saving."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import run_python
from tf_sentiment import layers
from tf_sentiment.layers.precision import precision_scope

TOKEN_IDS = np.array([[3, 1, 4, 1, 5], [2, 6, 0, 0, 0], [0, 0, 5, 0, 3]], np.int32)
LABELS = np.array([0, 1, 1])
ARGUMENTS = {
    "SRU": {"units": 6, "return_sequences": True, "go_backwards": True},
    "BiSRU": {"units": 4, "return_state": True, "kernel_initializer": "he_normal"},
    "LSTM": {"units": 4, "return_sequences": False, "return_state": False},
    "BiLSTM": {"units": 4},
    "SoftAttention": {"units": 5, "return_attention_scores": True},
    "ScalarMix": {"initial_gamma": 0.5},
    "AttentiveDecoder": {"num_aspects": 2, "units": 6, "dropout": 0.2, "scale": 0.7},
    "EmbeddingDropout": {"rate": 0.2},
    "SeededDropout": {"rate": 0.2, "num_masks": 2},
    "Dense": {"units": 4, "use_bias": False},
    "ParallelDense": {"num_heads": 2, "units": 8},
}
LOAD_SCRIPT = """
import pathlib, sys
import keras, numpy as np
import tf_sentiment.layers

directory = pathlib.Path(sys.argv[1])
for path in directory.glob("*.keras"):
    logits = keras.saving.load_model(path)(np.load(directory / "token_ids.npy"))
    np.save(path.with_suffix(".npy"), logits)
"""

for_every_layer = pytest.mark.parametrize("name", layers.__all__)


def build_classifier(name):
    """Returns a model around the layer `name`, which is given neither a mask nor a seed."""
    keras.utils.set_random_seed(0)
    token_ids = keras.Input((None,), dtype="int32")
    x = keras.layers.Embedding(7, 6, "he_normal", mask_zero=True)(token_ids)
    pooled = keras.layers.GlobalAveragePooling1D()(x)
    inputs = {
        "ScalarMix": [[x, keras.layers.Activation("tanh")(x)]],
        "AttentiveDecoder": [x, pooled, pooled],
        "EmbeddingDropout": [x, token_ids],
        "ParallelDense": [pooled],
    }.get(name, [x])
    x = tf.nest.flatten(getattr(layers, name)(**ARGUMENTS[name], name="tested")(*inputs))[0]
    if x.ndim == 3:
        x = keras.layers.GlobalAveragePooling1D()(x)
    return keras.Model(token_ids, keras.layers.Dense(2)(x))


@for_every_layer
def test_config_holds_constructor_arguments(name):
    config = getattr(layers, name)(**ARGUMENTS[name]).get_config()
    assert getattr(layers, name).from_config(config).get_config() == config
    expected = {key: value for key, value in ARGUMENTS[name].items() if "initializer" not in key}
    assert expected.items() <= config.items()


@for_every_layer
def test_fit_reduces_loss_and_updates_every_weight(name):
    model = build_classifier(name)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    weights = model.get_layer("tested").weights
    initial_values, initial_loss = [x.numpy() for x in weights], loss(LABELS, model(TOKEN_IDS))
    model.compile(keras.optimizers.SGD(0.2), loss)
    model.fit(TOKEN_IDS, LABELS, epochs=10, verbose=0)
    assert loss(LABELS, model(TOKEN_IDS)) < 0.9 * initial_loss
    for weight, initial_value in zip(weights, initial_values, strict=True):
        assert initial_value.any() or weight.name in {"bias", "scores"}, weight.path
        assert (weight.numpy() != initial_value).any(), weight.path


@for_every_layer
@pytest.mark.filterwarnings("error:.*does not support masking")
def test_inferred_mask_makes_padding_irrelevant(name):
    model = build_classifier(name)
    expected = [model(row[row > 0][None])[0] for row in TOKEN_IDS]
    np.testing.assert_allclose(model(TOKEN_IDS), expected, atol=1e-5)


@for_every_layer
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision_matches_float32(name, dtype):
    reference = build_classifier(name)
    with precision_scope(dtype):
        model = build_classifier(name)
    model.set_weights(reference.get_weights())
    with tf.GradientTape() as tape:
        logits = model(TOKEN_IDS)
    assert tf.nest.flatten(model.get_layer("tested").output)[0].dtype == dtype
    np.testing.assert_allclose(tf.cast(logits, tf.float32), reference(TOKEN_IDS), atol=0.05)
    for gradient in map(tf.convert_to_tensor, tape.gradient(logits, model.trainable_weights)):
        assert gradient.dtype == tf.float32 and np.isfinite(gradient).all() and np.any(gradient)


@for_every_layer
def test_xla_matches_eager_execution(name):
    model = build_classifier(name)
    compiled = tf.function(model, jit_compile=True, autograph=False)
    np.testing.assert_allclose(compiled(TOKEN_IDS), model(TOKEN_IDS), atol=1e-5)


@pytest.mark.slow
def test_keras_files_load_in_fresh_process(tmp_path):
    models = {name: build_classifier(name) for name in layers.__all__}
    for name, model in models.items():
        model.save(tmp_path / f"{name}.keras")
    np.save(tmp_path / "token_ids.npy", TOKEN_IDS)
    result = run_python("-c", LOAD_SCRIPT, tmp_path)
    assert result.returncode == 0, result.stderr
    for name, model in models.items():
        actual = np.load(tmp_path / f"{name}.npy")
        np.testing.assert_allclose(actual, model(TOKEN_IDS), atol=1e-6, err_msg=name)
