"""Run directories that a release wrote keep their predictions, and resume.

`make_archive.py` writes `version_N_tasks.tar.xz`. `version_1.tar.xz` is a compressed polarity run.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_sentiment
from tests.compatibility.make_archive import ROOT_PLACEHOLDER
from tests.helpers import read_json
from tf_sentiment import UserError
from tf_sentiment.core.run_format import FORMAT_VERSION
from tf_sentiment.encoders.factory import create_preprocessor
from tf_sentiment.serving.export import create_predict_function, create_stages
from tf_sentiment.settings import CompressionSettings
from tf_sentiment.workflows.compress import _derive_settings, compress
from tf_sentiment.workflows.evaluate import evaluate_file
from tf_sentiment.workflows.saved_run import SavedRun

FLOAT_RUNS = ["span", "polarity", "aspects", "aspects_bilstm"]


def extract_archive(name, directory):
    with tarfile.open(Path(__file__).with_name(name)) as archive:
        archive.extractall(directory, filter="data")


@pytest.fixture(params=range(1, FORMAT_VERSION))  # test_stored_keys.py covers the current version.
def released_runs(request, tmp_path, monkeypatch):
    """Extracts an archive into the working directory, and returns its `expected.json`."""
    extract_archive(f"version_{request.param}_tasks.tar.xz", tmp_path)
    for path in [*tmp_path.glob("*/run.json"), *tmp_path.glob("*/run.flags")]:
        content = path.read_text(encoding="utf-8")
        path.write_text(content.replace(ROOT_PLACEHOLDER, str(tmp_path)), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    return read_json("expected.json")


def flatten_values(value, key_path=()):
    if not isinstance(value, dict | list):
        return {key_path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, x in items for k, v in flatten_values(x, (*key_path, key)).items()}


def assert_predictions_match(directory, run, tolerance):
    """Compares every released field. A later release may add fields."""
    expected = flatten_values(run["predictions"])
    actual = flatten_values(tf_sentiment.load(directory).predict(**run["inputs"]))
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=tolerance)


def assert_keras_model_matches_saved_model(directory, inputs):
    run = SavedRun(directory)
    encoder = run.create_encoder(run.settings)
    stages = create_stages(run.task, create_preprocessor(run.settings, encoder))
    predict = create_predict_function(run.task, stages, run.load_model(encoder))
    saved_model = tf.saved_model.load(f"{directory}/saved_model")
    tensors = {name: tf.constant(values) for name, values in inputs.items()}
    actual, expected = predict(**tensors), saved_model.signatures["detailed"](**tensors)
    name = "probabilities" if "probabilities" in expected else "token_start_probabilities"
    np.testing.assert_allclose(actual[name], expected[name], atol=1e-5)


def test_compressed_version_1_run_predicts_evaluates_and_rebuilds(tmp_path, monkeypatch):
    extract_archive("version_1.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    for directory, expected in read_json("answers.json").items():
        del expected[""]  # Version 1 gave a blank text a label.
        actual = [x["probabilities"] for x in tf_sentiment.load(directory).predict(list(expected))]
        assert actual == [pytest.approx(x, abs=0.01) for x in expected.values()]
    metrics = evaluate_file(
        tf_sentiment.load("run"), "sample:weibo_polarity.csv", "out", columns={}
    )
    assessment = metrics["assessment"]["test"]
    assert assessment["baselines"]["linear"]["score"] > 0.9 and assessment["rows_trained_on"] == 116
    assert_keras_model_matches_saved_model("run", {"text": list(expected)})


def test_released_predictions_vary_with_the_text(released_runs):
    for name, run in released_runs.items():
        rows = [flatten_values(prediction) for prediction in run["predictions"]]
        columns = [[row[key] for row in rows] for key in rows[0] if isinstance(rows[0][key], float)]
        assert max(max(column) - min(column) for column in columns) > 0.1, name


@pytest.mark.parametrize("name", FLOAT_RUNS)
def test_saved_model_matches_release(name, released_runs):
    assert_predictions_match(name, released_runs[name], tolerance=1e-5)


def test_int8_model_matches_release(released_runs):
    assert tf_sentiment.load("aspects_int8").is_int8
    # int8 kernels round differently on different instruction sets.
    assert_predictions_match("aspects_int8", released_runs["aspects_int8"], tolerance=0.01)


@pytest.mark.parametrize("name", FLOAT_RUNS)
def test_keras_model_matches_release(name, released_runs):
    inputs = released_runs[name]["inputs"]
    assert_keras_model_matches_saved_model(name, {"text": inputs.pop("texts"), **inputs})


@pytest.mark.slow
@pytest.mark.parametrize("name", FLOAT_RUNS)
def test_init_from_matches_release(name, released_runs):
    run = released_runs[name]
    negligible_update = {"max_steps": 1, "learning_rate": 1e-12, "head_learning_rate": 1e-12}
    settings = run["settings"] | negligible_update
    tf_sentiment.train(run["experiment"], init_from=name, output_dir="rebuilt", **settings)
    if run["experiment"] != "review_aspects":
        assert_predictions_match("rebuilt", run, tolerance=1e-4)
        return
    # The new run fits its own decision offsets, so only the uncalibrated logits must be equal.
    texts = ["The pasta was delicious, but the staff were rude.", "Too noisy. " * 10]
    old, new = (
        x(x.preprocess(texts))["logits"]
        for x in map(tf_sentiment.load_keras_model, (name, "rebuilt"))
    )
    assert new.numpy() == pytest.approx(old.numpy(), abs=1e-4)


def test_resumed_checkpoint_matches_release(released_runs):
    run = released_runs["interrupted"]
    # Training from step 0 gives the same predictions, so a sentinel loss identifies a resumed run.
    path = Path(f"interrupted/checkpoints/step-{run['checkpoint_step']:08d}/progress.json")
    progress = json.loads(path.read_text())
    progress["losses"][0][1] = 123.0
    path.write_text(json.dumps(progress))

    metrics = tf_sentiment.train(run["experiment"], output_dir="interrupted", **run["settings"])
    assert metrics["curves"]["loss"][0][1] == 123.0
    assert metrics["best_step"] == metrics["steps"] == run["steps"] > run["checkpoint_step"]
    assert_predictions_match("interrupted", run, tolerance=1e-4)


def test_student_names_emoji_unless_the_teacher_disabled_it(released_runs):
    options, path = CompressionSettings(student="small"), Path("polarity/run.json")
    assert _derive_settings(SavedRun("polarity"), options).emoji_names is True
    record = read_json(path) | {"format_version": FORMAT_VERSION}
    record["settings"]["emoji_names"] = False
    path.write_text(json.dumps(record))
    assert _derive_settings(SavedRun("polarity"), options).emoji_names is False


def test_changed_vocabulary_is_rejected(released_runs):
    path = Path("encoder/vocab.txt")
    words = path.read_text(encoding="utf-8").splitlines()
    words[-2:] = words[:-3:-1]
    path.write_text("\n".join(words) + "\n", encoding="utf-8")
    run = released_runs["polarity"]
    with pytest.raises(UserError, match=r"vocabulary of .* is not the one"):
        tf_sentiment.train(
            run["experiment"], init_from="polarity", output_dir="new", **run["settings"]
        )
    with pytest.raises(UserError, match=r"vocabulary of .* is not the one"):
        compress(CompressionSettings(model="polarity", output_dir="new"))


@pytest.mark.slow
def test_moved_encoder_keeps_the_released_tokenization(released_runs):
    directory = Path("encoder").rename("moved")
    (directory / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    (directory / "added_tokens.json").write_text('{"ood": 5}')
    with pytest.raises(UserError, match="Pass --encoder=DIRECTORY"):
        compress(CompressionSettings(model="span", output_dir="new"))
    compress(CompressionSettings(model="span", output_dir="new", encoder="moved", margin=1.0))
    shutil.rmtree(directory)

    run = SavedRun("new")
    assert run.settings.emoji_names is False
    preprocessor = create_preprocessor(run.settings, run.create_encoder(run.settings))
    accented, plain = preprocessor(tf.constant(["góod", "good"]))["token_ids"].numpy().tolist()
    assert accented == plain
    assert len(plain) == 3  # [CLS], one token and [SEP].
