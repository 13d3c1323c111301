"""Cached frozen layers, the sampling of easy rows, and when each is automatic."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import tf_sentiment
from tests import helpers
from tf_sentiment import UserError
from tf_sentiment.encoders import factory, sliding_window
from tf_sentiment.layers.precision import precision_scope
from tf_sentiment.models import import_model_module
from tf_sentiment.serving.onnx.frozen_layers import FrozenLayerCache
from tf_sentiment.settings import TrainerSettings
from tf_sentiment.training.batching import SAMPLING_PROBABILITY, BatchLoader
from tf_sentiment.training.callbacks import Callback
from tf_sentiment.training.schedule import Schedule
from tf_sentiment.workflows import cpu_savings
from tf_sentiment.workflows.run_setup import prepare_run


def prepare_sample_run(experiment, encoder, **values):
    values = {"train_file": f"sample:{experiment}.csv", "folds": 0, "min_steps": 16} | values
    values["encoder"] = str(encoder)
    return prepare_run(experiment, import_model_module(experiment).Settings(**values), values)


@pytest.fixture
def long_runs(monkeypatch):
    """Makes a tiny encoder's run count as a long run of a deep encoder."""
    for name in ("MIN_CACHED_COST", "MIN_AUTOMATIC_COST", "MIN_AUTOMATIC_LAYERS"):
        monkeypatch.setattr(cpu_savings, name, 0)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, (1, True, 0.2, 2)),
        ({"folds": 2}, (1, True, 1.0, 2)),
        ({"epochs": 7, "easy_row_rate": 1.0, "cache_frozen_layers": False}, (1, False, 1.0, 7)),
        ({"frozen_layers": 0}, (0, False, 1.0, 4)),
        ({"frozen_layers": 2}, (2, True, 1.0, 4)),
        ({"xla": True}, (0, False, 1.0, 4)),
    ],
)
def test_savings_of_a_long_run(tiny_bert, long_runs, values, expected):
    settings = prepare_sample_run("weibo_polarity", tiny_bert, **values).settings
    assert (*(getattr(settings, x) for x in cpu_savings.NAMES), settings.epochs) == expected


def test_short_run_trains_every_layer_and_row(tiny_bert):
    settings = prepare_sample_run("weibo_polarity", tiny_bert).settings
    assert [getattr(settings, x) for x in cpu_savings.NAMES] == [0, False, 1.0]


def test_truncated_default_encoder_is_frozen_for_aspects(tiny_bert, monkeypatch):
    monkeypatch.setattr(factory, "choose_default_encoder", lambda *_: (str(tiny_bert), 1))
    defaults = {"encoder_layers": 2, "frozen_layers": 2, "min_steps": 99}
    module = import_model_module("review_aspects")
    monkeypatch.setattr(module, "TRUNCATED_ENCODER_DEFAULTS", defaults)
    for values, expected in [({}, (2, 2, 16)), ({"frozen_layers": 0}, (1, 0, 16))]:
        settings = prepare_sample_run("review_aspects", "", head="decoder", **values).settings
        assert (settings.encoder_layers, settings.frozen_layers, settings.min_steps) == expected


@pytest.mark.parametrize(
    ("experiment", "values"),
    [
        ("weibo_polarity", {"cache_frozen_layers": True}),
        ("weibo_polarity", {"easy_row_rate": 0.5, "xla": True}),
        ("tweet_span", {"easy_row_rate": 0.5}),
    ],
)
def test_inapplicable_saving_is_rejected(tiny_bert, experiment, values):
    with pytest.raises(UserError, match=f"--{next(iter(values))}.* needs"):
        prepare_sample_run(experiment, tiny_bert, **values)


def test_mislabelled_row_is_always_sampled(tiny_bert, tmp_path):
    rows = [f"{word} day {x},{word}" for x in range(40) for word in ("lovely", "awful")]
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", "lovely night,awful", *rows]))
    file = str(tmp_path / "rows.csv")
    run = prepare_sample_run("weibo_polarity", tiny_bert, train_file=file, valid_file=file)
    settings = dataclasses.replace(run.settings, easy_row_rate=0.3)
    examples = cpu_savings.add_sampling_probabilities(run.examples, run.data, settings)
    probabilities = examples[SAMPLING_PROBABILITY].numpy()
    assert probabilities[0] == 1
    assert np.median(probabilities) == pytest.approx(0.3)


def test_sampled_batches_preserve_the_mean_loss():
    is_hard = np.arange(400) % 4 == 0
    examples = {
        "token_ids": tf.ragged.constant([[1] * (2 + x % 7) for x in range(400)], tf.int32),
        "loss": tf.constant(1.0 * is_hard),
        SAMPLING_PROBABILITY: tf.constant(np.where(is_hard, 1, 0.25), tf.float32),
    }
    schedule = Schedule(TrainerSettings(batch_size=32), 400)
    loader, losses = BatchLoader(examples, schedule, 1, 4096), []
    for step in range(4 * schedule.steps_per_epoch):
        batch = loader.get_batch(step)
        assert batch.row_count == 14
        arrays = loader.load_micro_batch(batch, 0, 0)
        losses.append(arrays["weight"] @ arrays["loss"])
    assert np.mean(losses) == pytest.approx(0.25, abs=0.03)  # Unweighted, it is 0.55.


def test_cached_states_depend_on_neither_the_batch_nor_the_capacity(tiny_encoder):
    with precision_scope("bfloat16"):
        layer = tiny_encoder.create_layer()
    tiny_encoder.initialize(layer)
    ids = np.random.default_rng(0).integers(5, 90, (4, 9), np.int32)
    mask = np.arange(9) < np.array([[9], [4], [9], [6]])
    expected = helpers.run_encoder(tiny_encoder, ids, mask=mask)[1].numpy()[mask]
    cache = FrozenLayerCache(layer, 1, max_bytes=10 * expected[0].size * 2)  # One long row fits.

    def compute_states(rows):
        windows = sliding_window.split_windows(tf.constant(mask[rows]), 0 * ids[rows], 16)
        return cache(*map(np.asarray, windows), ids[rows], 0 * ids[rows])

    together = compute_states([0, 1, 2, 3])
    assert np.abs(together - expected).mean() < 0.05
    np.testing.assert_array_equal(np.concatenate([compute_states([x]) for x in range(4)]), together)


class FailAtStep(Callback):
    def on_steps_end(self, state, *_):
        if state.step == 7:
            raise RuntimeError("Injected failure.")


@pytest.mark.slow
def test_frozen_encoder_trains_in_bfloat16_and_under_xla(tiny_bert, tmp_path):
    options = {"train_file": "sample:review_aspects.csv", "encoder": tiny_bert, "frozen_layers": 2}
    options |= {"folds": 0, "max_steps": 2, "units": 4, "dropout": 0.0, "batch_size": 256}
    variants = {
        "cache": {"precision": "bfloat16", "cache_frozen_layers": True},
        "xla": {"xla": True},
    }
    first, second = (
        tf_sentiment.train("review_aspects", output_dir=tmp_path / name, **options, **values)
        for name, values in variants.items()
    )
    np.testing.assert_allclose(first["curves"]["loss"], second["curves"]["loss"], rtol=0.05)


@pytest.mark.slow
def test_resumed_run_with_savings_equals_an_uninterrupted_one(tiny_bert, long_runs, tmp_path):
    options = {"train_file": "sample:weibo_polarity.csv", "encoder": tiny_bert, "max_length": 16}
    options |= {"folds": 0, "head": "cls", "max_steps": 10, "checkpoint_steps": 3}
    tf_sentiment.train("weibo_polarity", output_dir=tmp_path / "a", **options)
    with pytest.raises(RuntimeError, match="Injected"):
        tf_sentiment.train(
            "weibo_polarity", output_dir=tmp_path / "b", callbacks=[FailAtStep()], **options
        )
    tf_sentiment.train("weibo_polarity", output_dir=tmp_path / "b", **options)

    assert "--cache_frozen_layers=true" in (tmp_path / "b/run.flags").read_text()
    first, second = (tf_sentiment.load_keras_model(tmp_path / name) for name in "ab")
    for expected, actual in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)
    initial = first.pipeline.encoder.create_layer()
    first.pipeline.encoder.initialize(initial)
    pairs = zip(initial.blocks, first.get_layer("encoder").blocks, strict=True)
    assert [np.array_equal(x.qkv[0], y.qkv[0]) for x, y in pairs] == [True, False]


def test_cache_directory_is_shared_only_between_equal_layers(tiny_encoder, tmp_path, monkeypatch):
    layer = tiny_encoder.create_layer()
    tiny_encoder.initialize(layer)
    ids = np.arange(5, 15, dtype=np.int32)[None]
    inputs = ids - 5, ids > 0, ids, 0 * ids
    expected = FrozenLayerCache(layer, 1, 0, tmp_path)(*inputs)

    layer.blocks[1].up[1].assign_add(np.ones(48))  # This layer is not frozen.
    with monkeypatch.context() as patch:
        patch.setattr(FrozenLayerCache, "_encode_windows", None)
        np.testing.assert_array_equal(FrozenLayerCache(layer, 1, 0, tmp_path)(*inputs), expected)
    layer.blocks[0].up[1].assign_add(np.ones(48))
    assert not np.array_equal(FrozenLayerCache(layer, 1, 0, tmp_path)(*inputs), expected)
