"""A module in TF Hub's text-encoder layout, built here and served on loopback."""

import functools
import http.server
import shutil
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sentiment
from tests import helpers
from tests.training.runners import create_runner
from tf_sentiment.core.errors import UserError
from tf_sentiment.encoders.factory import create_encoder
from tf_sentiment.models import review_aspects, weibo_polarity
from tf_sentiment.settings import Settings
from tf_sentiment.workflows.saved_run import SavedRun

INPUT_NAMES = ("input_word_ids", "input_mask", "input_type_ids")


class TextEncoderModule(tf.Module):
    def __init__(self, vocabulary):
        normal = functools.partial(tf.random.stateless_normal, seed=[1, 2])
        self.token_embeddings = tf.Variable(
            normal([len(helpers.build_vocabulary()), 8]), name="word_embeddings"
        )
        self.position_embeddings = tf.Variable(
            normal([16, 8]), name="position_embedding/embeddings"
        )
        self.scale = tf.Variable(0.5, trainable=False)
        self.vocab_file = tf.saved_model.Asset(str(vocabulary))
        self.do_lower_case = tf.Variable(True, trainable=False)

    @tf.function
    def __call__(self, inputs, training=False):
        mask = tf.cast(inputs["input_mask"], tf.float32)[:, :, None]
        x = (
            tf.gather(self.token_embeddings, inputs["input_word_ids"])
            + self.position_embeddings[: tf.shape(mask)[1]]
        )
        y = tf.tanh(x * self.scale + tf.reduce_sum(x * mask, 1, keepdims=True) / 16)
        return {"sequence_output": y, "pooled_output": y[:, 0], "encoder_outputs": [x, y]}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hub")
    helpers.write_vocabulary(directory)
    module = TextEncoderModule(directory / "vocab.txt")
    specs = {name: tf.TensorSpec([None, None], tf.int32) for name in INPUT_NAMES}
    module.__call__.get_concrete_function(specs, training=False)
    tf.saved_model.save(module, str(directory / "module"))
    shutil.make_archive(directory / "module", "gztar", directory / "module")
    return directory


def test_downloaded_module_is_fine_tuned_and_exported(directory, tmp_path, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    monkeypatch.setenv("TFHUB_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        tf_sentiment.train(
            "tweet_span", train_file="sample:tweet_span.csv", output_dir=tmp_path / "run",
            folds=0,
            encoder=f"http://127.0.0.1:{server.server_port}/module.tar.gz", learning_rate=0.05,
            max_steps=30, validation_steps=30,
        )  # fmt: skip
        server.shutdown()
    shutil.rmtree(tmp_path / "cache")

    initial = tf.saved_model.load(str(directory / "module"))
    trained = tf.saved_model.load(str(tmp_path / "run/saved_model"))
    for weight in (initial.token_embeddings, initial.position_embeddings):
        (tuned,) = [x for x in trained.weights if x.shape == weight.shape]
        assert np.abs(tuned - weight).max() > 0.1
    text = "😀 " + "the bus is at the stop , " * 9 + "LOVELY"  # Several windows.
    (prediction,) = tf_sentiment.load(tmp_path / "run").predict(text, "positive")
    assert text[prediction["start"] : prediction["end"]] == prediction["selected_text"] != ""
    run = SavedRun(str(tmp_path / "run"))  # The server and the cache are gone.
    assert run.create_encoder(run.settings).tokenizer.vocabulary_size == len(
        helpers.build_vocabulary()
    )


@pytest.mark.parametrize(
    ("handle", "model_module", "fields"),
    [("module", weibo_polarity, {}), ("module.tar.gz", review_aspects, {"aspects": ["a", "b"]})],
)
def test_directory_and_archive_get_gradients(directory, handle, model_module, fields):
    keras.utils.set_random_seed(1)  # Some initializations leave every ReLU unit at zero.
    settings = model_module.Settings(encoder=str(directory / handle), units=4)
    encoder = create_encoder(settings, [])
    schema = model_module.Task.SCHEMA_TYPE(columns={}, labels=["x", "y"], **fields)
    model = model_module.build(settings, model_module.Task(schema=schema), encoder)
    ids = tf.constant([[2, 9, 10, 3]])
    inputs = {"token_ids": ids, "segment_ids": 0 * ids, "padding_mask": ids > 0, "seed": ids[:, 0]}
    with tf.GradientTape() as tape:
        logits = model(inputs, training=True)["logits"]
    gradients = tape.gradient(logits, model.get_layer("encoder").trainable_variables)
    assert [np.any(tf.convert_to_tensor(x)) for x in gradients] == [True, True]
    assert encoder.max_length == 16


def test_other_module_layout_is_rejected(tmp_path):
    tf.saved_model.save(tf.Module(), str(tmp_path))
    with pytest.raises(UserError, match="not in TF Hub's text-encoder layout"):
        create_encoder(Settings(encoder=str(tmp_path)), [])


def test_module_trains_on_two_replicas_under_xla(directory):
    changes = {"encoder": str(directory / "module"), "replicas": 2, "xla": True, "head": "cls"}
    step, runner = create_runner("weibo_polarity", None, **changes)
    layer = step.model.get_layer("encoder")
    initial = layer.get_weights()
    runner.run_steps(0, [1.0], dropout=False)
    assert all((x != y).any() for x, y in zip(initial, layer.get_weights(), strict=True))
