"""The step and the prediction path that GPUs run, executed on the CPU."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import tf_sentiment
from tests.helpers import create_mirrored_strategy, create_table, read_sample
from tests.training.runners import create_runner, flatten_weights
from tf_sentiment.core import devices
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.serving.batching import predict_in_batches
from tf_sentiment.serving.predictor import Predictor
from tf_sentiment.training import hardware
from tf_sentiment.training.checkpoints import CheckpointManager, TrainerState
from tf_sentiment.workflows.loading import load_accelerated_function

pytestmark = pytest.mark.slow  # Each test compiles a training step with XLA.

SMALL = {"units": 4}
MODELS = [
    ("tweet_span", {"max_length": 16, "replicas": 2}),  # Most rows take several windows.
    ("weibo_polarity", {**SMALL, "attention_width": 4, "weight_average": 0.9}),
    ("review_aspects", {**SMALL, "encoder": "bilstm", "vector_width": 4}),
]


def train_steps(step, runner, step_count, dropout=True):
    """Returns the losses, and the change of the weights and of their average."""
    initial_weights, losses = flatten_weights(step), []
    while len(losses) < step_count:
        results = runner.run_steps(len(losses), [1.0] * (step_count - len(losses)), dropout)
        losses += [result.loss for result in results]
    assert step.optimizer.iterations.numpy() == step_count
    return losses, flatten_weights(step) - initial_weights


def assert_same_training(actual, expected, tolerance=2e-6):
    np.testing.assert_allclose(actual[0], expected[0], rtol=50 * tolerance)
    np.testing.assert_allclose(actual[1], expected[1], atol=tolerance)
    assert np.abs(expected[1]).max() > 1e-3


@pytest.mark.parametrize(("experiment", "overrides"), MODELS)
def test_compiled_step_matches_dynamic_step(experiment, overrides, tiny_bert):
    """Each batch holds every row, so both paths train on the same rows. A call has padding."""
    overrides = overrides | {"batch_size": 7, "interval": 5}
    expected = train_steps(*create_runner(experiment, tiny_bert, xla=False, **overrides), 4)
    step, runner = create_runner(experiment, tiny_bert, xla=True, **overrides)
    assert_same_training(train_steps(step, runner, 4), expected)
    (graph,) = runner._graphs.values()
    assert graph.experimental_get_tracing_count() == 1


def test_stacked_training_and_checkpoints_match_unstacked(tiny_bert, tmp_path):
    """The plateau schedule turns dropout off. A stack's checkpoint has the unstacked format."""
    options = {"batch_size": 7, "frozen_layers": 1, "weight_average": 0.9, "weight_decay": 0.5}
    options |= {"dropout": 0.5, "encoder_dropout": 0.5}
    pairs = [create_runner("tweet_span", tiny_bert, xla=xla, **options) for xla in (False, True)]
    expected, actual = (train_steps(*pair, 3, dropout=False) for pair in pairs)
    assert_same_training(actual, expected)

    groups = "model", "optimizer", "average"
    (unstacked, _), (stacked, _) = pairs
    for source, target in ((stacked, unstacked), (unstacked, stacked)):
        source.variables[0].assign(source.variables[0] + 1)
        source.variables[-3].assign(source.variables[-3] + 1)
        writer = CheckpointManager(
            StoragePath(tmp_path), source is stacked, **source.get_checkpoint_groups()
        )
        writer.save(TrainerState(step=1))
        writer.wait_for_write()
        CheckpointManager(StoragePath(tmp_path), **target.get_checkpoint_groups()).restore(1)
        np.testing.assert_array_equal(*(flatten_weights(x, groups) for x in (source, target)))


@pytest.fixture(scope="module")
def compiled_result(tiny_bert):
    return train_steps(*create_runner("tweet_span", tiny_bert, xla=True), 5)


@pytest.mark.parametrize(
    "overrides",
    [{"replicas": 4}, {"token_budget": 30}, {"token_budget": 20, "replicas": 2}, {"interval": 1}],
    ids=str,
)
def test_weights_are_independent_of_replicas_budget_and_call_size(
    overrides, compiled_result, tiny_bert
):
    step, runner = create_runner("tweet_span", tiny_bert, xla=True, **overrides)
    assert_same_training(train_steps(step, runner, 5), compiled_result)
    assert bool(runner._accumulators) == ("token_budget" in overrides)


def test_float16_overflow_retries_with_lower_loss_scale(compiled_result, tiny_bert):
    step, runner = create_runner("tweet_span", tiny_bert, xla=True, precision="float16")
    runner.loss_scale = 2.0**24
    assert_same_training(train_steps(step, runner, 5), compiled_result, tolerance=3e-4)
    assert 1 < runner.loss_scale < 2**24


def test_steps_after_non_finite_step_change_no_variable(tiny_bert):
    step, runner = create_runner("tweet_span", tiny_bert, xla=True)
    assert len(runner.run_steps(0, [1.0, 1e32, 1.0, 1.0])) == step.optimizer.iterations.numpy() == 2
    weights = flatten_weights(step)
    with pytest.raises(UserError, match="Step 3: the loss or its gradient is not finite"):
        runner.run_steps(2, [1.0, 1.0])
    np.testing.assert_array_equal(flatten_weights(step), weights)
    assert all(np.isfinite(x.numpy()).all() for x in step.optimizer.variables)


@pytest.mark.parametrize(
    ("experiment", "overrides"),
    [
        ("review_aspects", {"precision": "bfloat16"}),
        ("weibo_polarity", {"precision": "float16", "head": "crnn", "encoder": "word2vec"}),
    ],
)
def test_step_compiles_in_16_bits_with_dropout(experiment, overrides, tiny_bert):
    overrides |= {**SMALL, "dropout": 0.1, "encoder_dropout": 0.1, "vector_width": 4}
    _, runner = create_runner(experiment, tiny_bert, xla=True, interval=1, **overrides)
    losses = [runner.run_steps(0, [1.0])[0].loss for _ in range(6)]  # The same rows and masks.
    assert losses[-1] < losses[0]


def test_token_budget_scales_with_device_memory(tiny_bert, monkeypatch):
    step, _ = create_runner("tweet_span", tiny_bert)
    budgets = []
    for memory_bytes in (None, 2**30, 2**31):
        monkeypatch.setattr(hardware, "_get_device_memory", lambda _, x=memory_bytes: x)
        budgets.append(hardware.estimate_token_budget(step.model, create_mirrored_strategy(1)))
    assert budgets[0] == 4096 and budgets[2] / budgets[1] == pytest.approx(2, rel=0.01)


@pytest.fixture(scope="module")
def compiled_run(tiny_bert, tmp_path_factory):
    """Its encoder's directory is deleted, since prediction must not need it."""
    directory = tmp_path_factory.mktemp("compiled")
    shutil.copytree(tiny_bert, directory / "encoder")
    metrics = tf_sentiment.train(
        "tweet_span", train_file="sample:tweet_span.csv", output_dir=directory / "run", xla=True,
        folds=0,
        encoder=directory / "encoder", batch_size=8, epochs=2, precision="float32",
    )  # fmt: skip
    shutil.rmtree(directory / "encoder")
    return directory / "run", metrics


def test_run_has_one_shape_little_padding_and_few_synchronizations(compiled_run):
    _, metrics = compiled_run
    counters = metrics["compiled_training"]
    assert counters["compiled_shapes"] == 1
    assert counters["host_synchronizations"] <= 0.1 * metrics["steps"]
    assert counters["real_tokens"] <= counters["computed_tokens"] <= 1.2 * counters["real_tokens"]
    # The compiled validation scored the same weights as the SavedModel.
    best_score = max(score for _, score in metrics["curves"]["score"])
    assert best_score == pytest.approx(metrics["valid"]["jaccard"])


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.02)])
def test_accelerated_prediction_matches_saved_model(
    precision, tolerance, compiled_run, monkeypatch
):
    run_directory, _ = compiled_run
    texts = ["", *read_sample("tweet_span.csv").text[:150], "what a lovely day " * 60]
    rows = create_table(text=texts, sentiment=["positive"] * len(texts))
    expected = tf_sentiment.load(run_directory).predict_table(rows, detailed=True)

    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    monkeypatch.setattr(devices, "choose_precision", lambda: precision)
    predictor = tf_sentiment.load(run_directory)
    actual = predictor.predict_table(rows, detailed=True)
    assert predictor._accelerated_function and predictor.predict([], "positive") == []
    name = "token_start_probabilities"
    for left, right in zip(actual[name][1:], expected[name][1:], strict=True):
        length = min(len(left), len(right))  # The paths pad to different lengths.
        np.testing.assert_allclose(left[:length], right[:length], atol=tolerance)
    if precision == "float32":
        assert actual["selected_text"] == expected["selected_text"]
    assert tf_sentiment.load(run_directory / "saved_model")._accelerated_function is None


def test_prediction_retries_in_smaller_batches_after_running_out_of_memory():
    texts, max_rows = [f"text {index}" for index in range(2000)], 500

    def echo_text(text):
        if len(text) > max_rows:
            raise tf.errors.ResourceExhaustedError(None, None, "")
        return {"text": text}

    assert predict_in_batches(echo_text, {"text": texts}, accelerated=True) == {"text": texts}
    max_rows = 0
    with pytest.raises(UserError, match="out of memory while predicting"):
        predict_in_batches(echo_text, {"text": texts}, accelerated=True)


def test_prediction_keeps_float32_if_float16_could_overflow(compiled_run, monkeypatch):
    """For `cpu_only`, and where float16 is fastest but the model was not trained in it."""
    run_directory, texts = compiled_run[0], read_sample("tweet_span.csv").text[:5]
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    monkeypatch.setattr(devices, "choose_precision", lambda: "float16")
    on_cpu = Predictor(
        run_directory, cpu_only=True, load_accelerated_function=load_accelerated_function
    )
    on_gpu = tf_sentiment.load(run_directory)
    expected, actual = (
        [x["confidence"] for x in predictor.predict(texts, "positive")]
        for predictor in (on_cpu, on_gpu)
    )
    assert on_cpu._accelerated_function is None and on_gpu._accelerated_function
    assert actual == pytest.approx(expected, rel=1e-5)
