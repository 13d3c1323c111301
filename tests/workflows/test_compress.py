"""Distillation and int8 quantization."""

import concurrent.futures
import functools

import numpy as np
import pytest

import tf_sentiment
from tests import helpers
from tests.helpers import call_command, read_json, read_sample
from tf_sentiment import UserError
from tf_sentiment.serving.onnx import quantization
from tf_sentiment.settings import CompressionSettings
from tf_sentiment.tasks.dataset_splits import load_splits
from tf_sentiment.workflows.compress import compress
from tf_sentiment.workflows.saved_run import SavedRun

TEXTS = [
    *read_sample("tweet_span.csv").text[:30],
    *helpers.generate_edge_case_texts(20),
    "the bus is late . " * 900,
]


def compute_jaccard(first_text, second_text):
    first, second = set(first_text.lower().split()), set(second_text.lower().split())
    return len(first & second) / len(first | second)


def compress_run(run_directory, output_directory, **options):
    paths = {"model": str(run_directory), "output_dir": str(output_directory)}
    return compress(CompressionSettings(**paths, **options))


@pytest.fixture(scope="module")
def distillation(span_run, tmp_path_factory):
    """The student's run directory, and the result of the command that wrote it."""
    directory, encoder = tmp_path_factory.mktemp("student"), tmp_path_factory.mktemp("encoder")
    helpers.write_tiny_bert(encoder)
    # The student's tokenizer splits every four-letter word, and the teacher's does not.
    helpers.write_vocabulary(encoder, [x for x in helpers.build_vocabulary() if len(x) != 4])
    read_sample("tweet_span.csv")[["text", "sentiment"]].to_csv(directory / "new.csv", index=False)
    flags = f"--model={span_run}", f"--student={encoder}", "--student_layers=1", "--margin=0.1"
    flags += "--unlabelled_file=new.csv", "--max_steps=80", "--learning_rate=3e-3"
    return directory / "run", call_command("compress", *flags, "--output_dir=run", cwd=directory)


@pytest.mark.slow
def test_student_with_another_tokenizer_learns(distillation):
    run_directory, result = distillation
    assert "Unlabelled texts: 180, after 20" in result.stderr
    metrics = read_json(run_directory / "metrics.json")
    trivial_score = metrics["assessment"]["valid"]["baselines"]["trivial"]["score"]
    assert metrics["valid"]["jaccard"] > trivial_score


@pytest.mark.slow
def test_comparison_matches_independent_predictions(distillation, span_run):
    run_directory, result = distillation
    directories = {
        "teacher": span_run,
        "student": run_directory / "saved_model",
        "int8": run_directory,
    }
    assert [line.split()[0] for line in result.stdout.splitlines()[1:4]] == list(directories)
    run = SavedRun(span_run)
    rows = load_splits(type(run.task), run.settings).eval_splits["valid"].cells
    metrics, spans = read_json(run_directory / "metrics.json"), {}
    for name, directory in directories.items():
        predictions = tf_sentiment.load(directory).predict(rows.text, rows.sentiment)
        spans[name] = np.array([x["selected_text"] for x in predictions])
        actual = metrics["compression"]["models"][name]
        assert actual["agreement"] == pytest.approx(np.mean(spans[name] == spans["teacher"]))
        expected_score = np.mean(list(map(compute_jaccard, spans[name], rows.selected_text)))
        assert actual["valid"] == pytest.approx(expected_score)
    assert metrics["valid"]["jaccard"] == pytest.approx(expected_score)


@pytest.mark.slow
def test_int8_matches_float_model_in_batch_alone_and_from_threads(distillation):
    int8_model = tf_sentiment.load(distillation[0])
    float_model = tf_sentiment.load(distillation[0] / "saved_model")
    assert int8_model.is_int8 and not float_model.is_int8
    predict = functools.partial(int8_model.predict, sentiment="positive")
    batched = predict(TEXTS)
    pairs = zip(batched, float_model.predict(TEXTS, "positive"), strict=True)
    assert np.mean([a["selected_text"] == b["selected_text"] for a, b in pairs]) > 0.9

    unbatched = list(map(predict, TEXTS))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(predict, TEXTS)) == unbatched
    pairs = zip(unbatched, batched, strict=True)
    assert np.median([abs(a["confidence"] - b["confidence"]) for (a,), b in pairs]) < 1e-5
    assert predict([]) == []
    assert int8_model.predict("It is noon", "neutral")[0]["selected_text"] == "It is noon"


def test_quantization_without_student(polarity_run, tmp_path):
    assert compress_run(polarity_run, tmp_path)["compression"]["int8_kept"]
    texts = ["it is positive", "negative"]
    actual = tf_sentiment.load(tmp_path).predict(texts, evidence=True)
    assert [x["label"] for x in actual] == ["007", "-1"] and actual[0]["evidence"]
    expected = [x["confidence"] for x in tf_sentiment.load(polarity_run).predict(texts)]
    assert [x["confidence"] for x in actual] == pytest.approx(expected, abs=0.03)


@pytest.mark.slow
def test_int8_model_beyond_margin_is_discarded(polarity_run, tmp_path, monkeypatch):
    def quantize_to_zero(weights, axis, _):
        return np.zeros_like(weights, np.int8), weights.max(axis, keepdims=True)

    monkeypatch.setattr(quantization, "_quantize_matrix", quantize_to_zero)
    metrics = compress_run(polarity_run, tmp_path)
    comparison = metrics["compression"]
    assert not comparison["int8_kept"] and not tf_sentiment.load(tmp_path).is_int8
    assert metrics["valid"]["macro_f1"] == comparison["models"]["teacher"]["valid"]
    assert metrics["valid"]["macro_f1"] > comparison["models"]["int8"]["valid"]


@pytest.mark.slow
def test_int8_aspects_model_matches_float_model(aspects_run, tmp_path):
    compress_run(aspects_run, tmp_path, margin=1.0)
    int8_model, float_model = tf_sentiment.load(tmp_path), tf_sentiment.load(aspects_run)
    assert int8_model.is_int8
    inputs = {"text": list(helpers.generate_reviews(9).text)}
    actual, expected = (
        x.predict_inputs(inputs)["probabilities"] for x in (int8_model, float_model)
    )
    np.testing.assert_allclose(actual, expected, atol=0.03)


def test_changed_training_file_is_rejected(polarity_run, tmp_path):
    file = tmp_path / "posts.csv"
    file.write_text((polarity_run.parent / "posts.csv").read_text() + "one more,007\n")
    with pytest.raises(UserError, match="is not .* was trained on"):
        compress_run(polarity_run, tmp_path / "run", train_file=str(file))
