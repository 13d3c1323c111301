"""The training loop, its callbacks, its schedule and its batches."""

import dataclasses
import signal
import time
import types

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import create_mirrored_strategy
from tests.training.runners import create_runner
from tf_sentiment.core import devices
from tf_sentiment.core.errors import InterruptedBySignal, UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.encoders.factory import create_encoder
from tf_sentiment.layers.dropout import apply_dropout
from tf_sentiment.layers.ops.jit import JitOptions
from tf_sentiment.models import build_model, tweet_span
from tf_sentiment.settings import SpanSettings, TrainerSettings
from tf_sentiment.tasks import dataset_splits
from tf_sentiment.text.preprocessor import Preprocessor
from tf_sentiment.training import batching, callbacks, dynamic_runner, trainer
from tf_sentiment.training.distributed import WorkerGroup
from tf_sentiment.training.ema import ExponentialMovingAverage
from tf_sentiment.training.schedule import Schedule
from tf_sentiment.training.train_step import TrainStep

SETTINGS = SpanSettings(
    train_file="sample:tweet_span.csv",
    folds=0,
    max_train_rows=11,
    whole_text_threshold=2,
    batch_size=5,  # The last batch has one row, so some replicas get none.
    max_steps=4,
    dropout=0,
    clip_norm=0.5,
    learning_rate=1e-2,
    head_learning_rate=1e-2,
    optimizer="radam",  # Its first steps are proportional to the gradient, so errors show.
    precision="float32",
)


@pytest.fixture(scope="module")
def fit(tiny_bert):
    """Returns a function that trains a tiny model, and returns its flat weights and its state."""

    def fit_model(directory, validate=dict, replicas=1, callbacks=(), **overrides):
        settings = dataclasses.replace(SETTINGS, encoder=str(tiny_bert), **overrides)
        settings = dataclasses.replace(settings, encoder_layers=1, encoder_dropout=settings.dropout)
        data = dataset_splits.load_splits(tweet_span.Task, settings)
        encoder = create_encoder(settings, [])
        examples = data.task.build_examples(data.train, Preprocessor(encoder.tokenizer), settings)
        strategy = create_mirrored_strategy(replicas)
        with strategy.scope():
            model = build_model("tweet_span", settings, data.task, encoder, settings.precision)
            encoder.initialize(model.get_layer("encoder"))
        workers = WorkerGroup(strategy)
        runner = trainer.create_runner(model, data.task.compute_loss, examples, settings, workers)
        state = trainer.fit(
            runner, settings=settings, directory=StoragePath(directory), validate=validate,
            monitored_metric="score", callbacks=callbacks,
        )  # fmt: skip
        return np.concatenate([w.ravel() for w in model.get_weights()]), state

    return fit_model


def create_validation(*scores):
    """Returns a `validate` function that raises IndexError after the last score."""
    remaining = list(scores)
    return lambda: {"score": remaining.pop(0)}


def read_scalars(directory, tag):
    return [
        (event.step, float(tf.make_ndarray(value.tensor)))
        for file in (directory / "logs").iterdir()
        for event in tf.compat.v1.train.summary_iterator(str(file))
        for value in event.summary.value
        if value.tag == tag
    ]


class EventRecorder(callbacks.Callback):
    def __init__(self):
        self.events = []

    def on_train_begin(self, state, total_steps):
        self.events.append(("begin", state.step, total_steps))

    def on_steps_end(self, state, losses, learning_rates):
        self.events.append(("steps", state.step, len(losses), learning_rates))

    def on_validation_end(self, state, scores):
        self.events.append(("validation", state.step, scores["score"], state.best_score))

    def on_checkpoint(self, state):
        self.events.append(("checkpoint", state.step))

    def on_train_end(self, state):
        self.events.append(("end", state.step))


@pytest.fixture(scope="module")
def default_weights(fit, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("default_weights"))[0]


@pytest.mark.parametrize(
    ("overrides", "tolerance"),
    [
        ({"replicas": 2}, 1e-6),
        ({"replicas": 4}, 1e-6),
        ({"token_budget": 40}, 1e-6),
        ({"precision": "float16"}, 2e-4),
    ],
)
@pytest.mark.slow
def test_weights_are_independent_of_replicas_budget_and_loss_scale(
    fit, default_weights, overrides, tolerance, tmp_path
):
    weights, state = fit(tmp_path, **overrides)
    np.testing.assert_allclose(weights, default_weights, atol=tolerance)
    assert state.rows in (11 + 1, 11 + 5)  # An epoch, and the first batch of the next.


@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_resume_is_exact_and_restores_best_checkpoint(fit, default_weights, xla, tmp_path):
    options = {"dropout": 0.2, "validation_steps": 1, "checkpoint_steps": 1, "xla": xla}
    uninterrupted, _ = fit(tmp_path / "a", create_validation(0.1, 0.2, 0.9, 0.3), **options)
    with pytest.raises(IndexError):  # The run fails in its third validation.
        fit(tmp_path / "b", create_validation(0.1, 0.2), **options)
    resumed, state = fit(tmp_path / "b", create_validation(0.9, 0.3), **options)

    np.testing.assert_array_equal(resumed, uninterrupted)
    assert np.abs(resumed - default_weights).max() > 1e-3
    assert (state.step, state.best_step) == (4, 3)
    paths = sorted((tmp_path / "b" / "checkpoints").iterdir())
    assert [path.name for path in paths] == ["step-00000003", "step-00000004"]
    reader = tf.train.load_checkpoint(str(paths[0] / "state"))
    embeddings = reader.get_tensor("model/0/.ATTRIBUTES/VARIABLE_VALUE").ravel()
    np.testing.assert_array_equal(resumed[: len(embeddings)], embeddings)


@pytest.mark.parametrize("xla", [False, True])
def test_callbacks_receive_events_in_order(fit, xla, tmp_path):
    recorder, options = EventRecorder(), {"schedule": "constant", "warmup": 0, "xla": xla}
    _, state = fit(tmp_path, create_validation(0.7, 0.2), callbacks=[recorder], **options)
    first_epoch = (
        [("steps", 3, 3, [0.01] * 3)] if xla else [("steps", x, 1, [0.01]) for x in (1, 2, 3)]
    )
    assert recorder.events == [
        ("begin", 0, 4), *first_epoch, ("validation", 3, 0.7, 0.7), ("checkpoint", 3),
        ("steps", 4, 1, [0.01]), ("validation", 4, 0.2, 0.7), ("checkpoint", 4), ("end", 4),
    ]  # fmt: skip
    np.testing.assert_allclose(read_scalars(tmp_path, "train/loss"), state.losses)
    np.testing.assert_allclose(read_scalars(tmp_path, "valid/score"), [(3, 0.7), (4, 0.2)])


def test_seconds_exclude_validation_and_untimed_callbacks(fit, tmp_path, monkeypatch):
    """Each delay advances the clock by a different number of days."""
    delays, seconds_per_day = [], 86_400
    clock = types.SimpleNamespace(perf_counter=lambda: time.perf_counter() + sum(delays))
    monkeypatch.setattr(callbacks, "time", clock)

    class UntimedDelay(callbacks.Callback):
        def add_delay(self, *_):
            delays.append(10 * seconds_per_day)

        on_train_begin = on_steps_end = on_validation_end = on_checkpoint = on_train_end = add_delay

    class TimedDelay(callbacks.Callback):
        IS_TIMED = True

        def on_steps_end(self, *_):
            delays.append(seconds_per_day)

    def validate_with_delay():
        delays.append(100 * seconds_per_day)
        return {}

    _, state = fit(tmp_path, validate_with_delay, callbacks=[UntimedDelay(), TimedDelay()])
    assert state.seconds // seconds_per_day == state.step == 4
    assert state.checkpoint_seconds // seconds_per_day == 0
    _, resumed = fit(tmp_path)
    assert resumed.seconds // seconds_per_day == 4


def test_sigint_in_validation_saves_and_resume_validates(fit, default_weights, tmp_path):
    recorder = EventRecorder()
    with pytest.raises(InterruptedBySignal, match="after step 3, which is saved"):
        fit(tmp_path, lambda: signal.raise_signal(signal.SIGINT), callbacks=[recorder])
    assert recorder.events[-2:] == [("checkpoint", 3), ("end", 3)]
    weights, state = fit(tmp_path)
    assert [step for step, _ in state.scores] == [3, 4]
    np.testing.assert_array_equal(weights, default_weights)


def test_replicas_get_disjoint_rows_and_distinct_dropout_masks():
    examples = {"token_ids": tf.ragged.range([3] * 11, row_splits_dtype=tf.int32), "row": range(11)}
    loader, loaded_rows = batching.BatchLoader(examples, Schedule(SETTINGS, 11), 4, 4096), []
    for batch in map(loader.get_batch, range(3)):
        shards = [loader.load_micro_batch(batch, 0, replica) for replica in range(4)]
        loaded_rows += [row for x in shards for row in x["row"][x["weight"] > 0]]
        masks = {apply_dropout(tf.ones(64), x["seed"], 0.5).numpy().tobytes() for x in shards}
        assert len(masks) == 4
    assert sorted(loaded_rows) == list(range(11))


def test_plateau_restores_best_checkpoint_and_third_stops(fit, tmp_path):
    options = {"schedule": "plateau", "patience": 1, "warmup": 0, "validation_steps": 1}
    options |= {"weight_average": 0.9999, "dropout": 0.2}
    weights, state = fit(tmp_path, create_validation(0.5, 0.1, 0.1, 0.1), max_steps=9, **options)
    assert (state.step, state.best_step, state.plateau_count) == (4, 1, 3)

    logged = [value for _, value in read_scalars(tmp_path, "train/learning_rate")]
    np.testing.assert_allclose(logged, [1e-2, 1e-2, 1e-3, 1e-4], rtol=1e-6)
    best, last = (
        {
            group: tf.train.load_variable(
                str(path / "state"), f"{group}/3/.ATTRIBUTES/VARIABLE_VALUE"
            )
            for group in ("model", "average")
        }
        for path in (tmp_path / f"checkpoints/step-0000000{step}" for step in (1, 4))
    )
    np.testing.assert_array_equal(last["model"], best["model"])
    assert np.isin(best["average"], weights).all() and not np.isin(best["model"], weights).all()


@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_out_of_memory_lowers_token_budget(fit, xla, tmp_path, monkeypatch, caplog):
    expected, _ = fit(tmp_path / "unlimited", xla=xla)
    compute_gradients, max_rows = TrainStep.compute_gradients, 2

    def compute_within_limit(self, batch, *arguments):
        rows = tf.shape(batch["token_ids"])[0]

        def allocate_rows(row_count):
            if row_count > max_rows:
                # TensorFlow converts a MemoryError in a graph to its own error.
                raise tf.errors.ResourceExhaustedError(None, None, "") if xla else MemoryError()

        # XLA allocates before it runs. A graph fails while it runs.
        if xla:
            allocate_rows(batch["token_ids"].shape[0])
        else:
            tf.numpy_function(allocate_rows, [rows], [])
        return compute_gradients(self, batch, *arguments)

    monkeypatch.setattr(TrainStep, "compute_gradients", compute_within_limit)
    caplog.set_level("INFO", "tf_sentiment")
    weights, state = fit(tmp_path / "limited", xla=xla)
    np.testing.assert_allclose(weights, expected, atol=1e-6)
    assert state.step == 4 and "out of memory. Continuing with --token_budget=" in caplog.text
    max_rows = 0
    with pytest.raises(UserError, match="out of memory on a single row"):
        fit(tmp_path / "exhausted", xla=xla)


def test_moving_average_decay_warms_up():
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    layer.build((1, 1))
    average = ExponentialMovingAverage(layer.weights, 0.5)
    layer.kernel.assign([[1.0]])
    average.update(average.get_update_fraction(1))
    average.update(average.get_update_fraction(100))
    with average.use_averaged_weights():
        assert layer.kernel.numpy() == pytest.approx(0.5 * 9 / 11 + 0.5)
    assert layer.kernel.numpy() == 1


def test_divergence_raises_and_keeps_finite_checkpoint(fit, tmp_path):
    with pytest.raises(UserError, match=r"Step \d: .*--learning_rate"):
        fit(tmp_path, learning_rate=1e30, head_learning_rate=1e30, checkpoint_steps=1)
    reader = tf.train.load_checkpoint(str(max(tmp_path.glob("checkpoints/*")) / "state"))
    assert np.isfinite(reader.get_tensor("model/0/.ATTRIBUTES/VARIABLE_VALUE")).all()


def test_epoch_covers_every_row_in_batches_of_similar_length():
    lengths = np.random.default_rng(0).integers(5, 100, 1003)
    batches = batching.make_epoch_batches(lengths, 8, seed=1, epoch=0)
    assert sorted(np.concatenate(batches)) == list(range(1003))
    assert len(batches) == 126
    assert sum(len(rows) * lengths[rows].max() for rows in batches) < 1.05 * lengths.sum()
    assert list(batches[0]) != list(batching.make_epoch_batches(lengths, 8, seed=1, epoch=1)[0])


def test_learning_rate_warms_up_and_decays():
    linear = Schedule(TrainerSettings(warmup=0.2, max_steps=10), 100)
    multipliers = [linear.compute_learning_rate_multiplier(step) for step in range(1, 11)]
    assert multipliers == [0.5, 1, *(x / 8 for x in range(8, 0, -1))]
    constant = Schedule(TrainerSettings(schedule="constant", max_steps=10), 100)
    assert constant.compute_learning_rate_multiplier(9) == 1


def test_cpu_limited_to_avx2_trains_in_float32(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: [])
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert devices.choose_precision() == "float32"


def test_compiled_kernels_give_same_weights(fit, default_weights, tmp_path, monkeypatch):
    monkeypatch.setattr(dynamic_runner, "_GRADIENT_JIT_THRESHOLD", 0)
    monkeypatch.setattr(dynamic_runner, "_UPDATE_JIT_THRESHOLD", 0)
    weights, _ = fit(tmp_path)
    np.testing.assert_allclose(weights, default_weights, atol=1e-6)
    assert (weights != default_weights).any()


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.slow
def test_gradients_are_deterministic(compiled, tiny_bert):
    """A sum whose order depends on thread timing differs in a few percent of calls."""
    _, runner = create_runner("tweet_span", tiny_bert, dropout=0.1)
    runner._gradient_jit = JitOptions(compiled)
    runner.run_steps(0, [0.0])
    shards = [runner._batches.load_micro_batch(runner._batches.get_batch(0), 0, 0)]
    results = (runner._compute_gradients(shards, True)[0] for _ in range(500))
    assert len({result.gradients[3].numpy().tobytes() for result in results}) == 1


@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_layer_decay_scales_each_layers_first_update(xla, tiny_bert):
    def compute_updates(layer_decay):
        step, runner = create_runner("tweet_span", tiny_bert, xla=xla, layer_decay=layer_decay)
        initial_weights = step.model.get_weights()
        runner.run_steps(0, [100.0])
        step.finalize_weights()
        pairs = zip(step.model.weights, initial_weights, strict=True)
        return step.model, [weight.numpy() - initial for weight, initial in pairs]

    _, full_updates = compute_updates(1.0)
    model, updates = compute_updates(0.5)
    encoder = model.get_layer("encoder")
    factors = dict.fromkeys(map(id, encoder.weights), 0.5 ** len(encoder.blocks))
    for block, factor in zip(encoder.blocks[::-1], (1, 0.5, 0.25, 0.125), strict=False):
        factors |= dict.fromkeys(map(id, block.weights), factor)
    assert len(encoder.blocks) > 1 and np.abs(full_updates[0]).max() > 1e-4
    for weight, update, full_update in zip(model.weights, updates, full_updates, strict=True):
        np.testing.assert_allclose(update, factors.get(id(weight), 1) * full_update, atol=3e-7)
