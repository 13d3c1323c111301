"""`tf_sentiment.train`, `evaluate` and `load_keras_model`, with DataFrames and recipes."""

import random

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tf_sentiment
from tests.helpers import generate_edge_case_texts, read_json, read_sample
from tf_sentiment import UserError
from tf_sentiment.core import fork_guard
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.readers.reader import read_table
from tf_sentiment.training.callbacks import Callback
from tf_sentiment.workflows import api, data_frames

POSTS = read_sample("tweet_span.csv")[["text", "sentiment"]]


class StepRecorder(Callback):
    """Records the first step of each call, and raises `KeyboardInterrupt` at a checkpoint."""

    def __init__(self, interrupted_step=None):
        self.interrupted_step, self.initial_steps = interrupted_step, []

    def on_train_begin(self, state, total_steps):
        self.initial_steps.append(state.step)

    def on_checkpoint(self, state):
        if state.step == self.interrupted_step:
            raise KeyboardInterrupt


def read_frame_cells(frame, encoding="utf-8"):
    with data_frames.store_temporary_frame("data", frame) as file:
        return read_table(file, encoding).cells


def read_tree(directory):
    return {x: x.is_file() and x.read_bytes() for x in directory.rglob("*") if x.name != ".lock"}


@pytest.fixture
def capture_arguments(monkeypatch, tmp_path):
    """Returns a `train` that returns the settings and explicit names instead of training."""
    monkeypatch.setattr(api, "train", lambda _, x, explicit_names, callbacks: (x, explicit_names))
    return lambda **keywords: tf_sentiment.train("tweet_span", output_dir=tmp_path, **keywords)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Series([1, 0, -1]), ["1", "0", "-1"]),
        (pd.Series([1, None, 5]), ["1", "", "5"]),
        (pd.Series([1, None, 5], dtype="Int8"), ["1", "", "5"]),
        (pd.Series([1, 0.5, np.nan]), ["1.0", "0.5", ""]),
        (pd.Series([1, None, 2], dtype="category"), ["1", "", "2"]),
        (pd.Series(["a", None, "007"], dtype="category"), ["a", "", "007"]),
        (pd.Series([True, None, False], dtype="boolean"), ["True", "", "False"]),
        (pd.Series([np.True_, np.int64(3), pd.NaT], dtype=object), ["True", "3", ""]),
        (pd.Series([["a", "b"], np.array([1, 2]), ()]), ['["a", "b"]', "[1, 2]", "[]"]),
        (pd.Series([{"b", "a"}, "好".encode(), pd.NA]), ['["a", "b"]', "好", ""]),
        (pd.to_datetime(pd.Series(["2020-01-02", None, None])), ["2020-01-02", "", ""]),
    ],
)
def test_frame_cells_equal_those_of_a_clean_file(column, expected):
    index = pd.MultiIndex.from_tuples([("b", 1), ("a", 1), ("a", 1)])
    frame = pd.DataFrame({0: ["x", "y", "z"], 1: column}).set_axis(index)
    assert read_frame_cells(frame).to_dict("list") == {"0": ["x", "y", "z"], "1": expected}


def test_frame_round_trips_any_text_under_any_encoding_setting():
    texts = [*generate_edge_case_texts(300), "a\u2028b", "=1+1", "NA"]
    frame = pd.DataFrame({"text": texts}, random.Random(0).choices(range(9), k=len(texts)))
    cells = read_frame_cells(frame, encoding="gbk")
    assert cells.text.tolist() == texts and list(cells.index) == list(range(1, len(texts) + 1))


def test_keywords_override_the_recipe_and_both_are_explicit(capture_arguments):
    settings, names = capture_arguments(recipe="paper", epochs=np.int64(7), dropout=0)
    assert (settings.epochs, settings.max_length) == (7, 128)
    assert type(settings.epochs) is int and type(settings.dropout) is float
    assert {"epochs", "max_length"} <= set(names) and "hide" not in names
    assert capture_arguments(recipe="paper", max_length=None)[0].max_length is None
    settings, _ = capture_arguments(recipe="quick", train_data=POSTS)
    assert settings.train_file.endswith("/train_data.jsonl")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"experiment": "polarity"}, "'polarity' is unknown. Use one of: weibo_polarity, "),
        ({"recipe": "lapto"}, "'lapto' is unknown. Use one of: laptop, "),
        ({"epoch": 2}, "'epoch' is unknown. Use one of: epochs, "),
        ({"training_data": POSTS}, "Use one of: train_data, "),
        ({"epochs": "2"}, r"epochs must be an integer, not str \('2'\)"),
        ({"epochs": True}, "epochs must be an integer, not bool"),
        ({"epochs": 1.5}, "epochs must be an integer, not float"),
        ({"truncate": "false"}, "truncate must be True or False"),
        ({"text_column": ["text"]}, "text_column must be a string, not list"),
        ({"callbacks": [keras.callbacks.History()]}, "Keras callbacks are not supported"),
        ({"train_file": "posts.csv"}, "either train_data or train_file"),
        ({"valid_file": POSTS}, "Pass the DataFrame as valid_data"),
        ({"test_data": "posts.csv"}, "test_data is a str.* as test_file"),
        ({"train_data": POSTS[:0]}, "train_data has no rows"),
        ({"train_data": POSTS.set_axis([1, "1"], axis=1)}, "more than one column named '1'"),
        ({"train_data": POSTS.assign(x=b"\xff")}, "'x' holds bytes that are not UTF-8"),
        ({"label_column": "mood"}, "^train_data: there is no column 'mood'"),
        (
            {"valid_data": POSTS.assign(sentiment=POSTS.sentiment.mask(POSTS.index == 5))[3:]},
            r"^valid_data, row 3: .* Row 3 is valid_data.iloc\[2\]",
        ),
        ({"encoder": "./absent"}, "absent"),
    ],
)
def test_invalid_argument_raises_and_writes_nothing(keywords, message, tmp_path):
    defaults = {"experiment": "weibo_polarity", "train_data": POSTS}
    with pytest.raises(UserError, match=message):
        tf_sentiment.train(**defaults | keywords, output_dir=tmp_path / "runs/posts")
    assert not list(tmp_path.iterdir())


def test_frames_of_a_killed_call_do_not_block_the_directory(tmp_path):
    with data_frames.store_run_frames(str(tmp_path), {"train_data": POSTS}):
        with data_frames.store_run_frames(str(tmp_path), {"train_data": POSTS[1:]}) as files:
            assert len(read_table(files["train_file"]).cells) == len(POSTS) - 1
        assert len(list(tmp_path.rglob("*.jsonl"))) == 1


def test_frame_is_stored_in_a_remote_directory():
    with data_frames.store_run_frames("ram://frames/run", {"test_data": POSTS}) as files:
        assert read_table(files["test_file"]).cells.text.tolist() == POSTS.text.tolist()
    assert not StoragePath(files["test_file"]).exists()


def test_frame_run_resumes_equals_file_run_and_rejects_other_data(polarity_run, tmp_path):
    settings = read_json(polarity_run / "run.json")["settings"]
    rows = pd.read_csv(settings.pop("train_file"), dtype=str)
    frame = rows.astype({"Mood": "category"}).set_axis(["duplicate"] * len(rows))
    settings |= {"output_dir": tmp_path, "checkpoint_steps": 10}

    def train(data, callbacks=()):
        return tf_sentiment.train(
            "weibo_polarity", train_data=data, callbacks=callbacks, **settings
        )

    with pytest.raises(KeyboardInterrupt):
        train(frame, [StepRecorder(interrupted_step=10)])
    files = read_tree(tmp_path)
    with pytest.raises(UserError, match="the contents of train_data differ"):
        train(frame[1:])
    assert read_tree(tmp_path) == files

    metrics = train(frame.copy(), [recorder := StepRecorder()])
    assert recorder.initial_steps == [10]
    expected = read_json(polarity_run / "metrics.json")
    assert (metrics["valid"], metrics["test"]) == (expected["valid"], expected["test"])
    assert np.allclose(metrics["curves"]["loss"], expected["curves"]["loss"], atol=1e-4)
    (stored_file,) = tmp_path.rglob("*.jsonl")
    assert f"--train_file={stored_file}\n" in (tmp_path / "run.flags").read_text()


def test_evaluate_gives_a_frame_the_metrics_of_its_file(polarity_run, tmp_path):
    file = polarity_run.parent / "posts.csv"
    frame = pd.read_csv(file, dtype=str).rename(columns={"Mood": 7}).set_index("Body", drop=False)
    actual = tf_sentiment.evaluate(polarity_run, frame, label_column="7", output_dir=tmp_path)
    assert actual["rows"] == len(frame) and (tmp_path / "report.html").exists()
    assert actual["test"] == tf_sentiment.evaluate(polarity_run, file)["test"]

    frame.iloc[4, 1] = "unknown"
    with pytest.raises(UserError, match=r"^data, row 5: .* data.iloc\[4\]"):
        tf_sentiment.evaluate(polarity_run, frame, label_column="7")
    with pytest.raises(UserError, match="Use one of: compare, "):
        tf_sentiment.evaluate(polarity_run, frame, comparison=polarity_run)


def test_load_keras_model_returns_the_trained_weights(polarity_run):
    model = tf_sentiment.load_keras_model(polarity_run)
    assert isinstance(model, keras.Model) and model.output["logits"].shape[-1] == 3
    reader = tf.train.load_checkpoint(str(polarity_run / "saved_model/variables/variables"))
    for index, weight in enumerate(model.get_weights()):
        expected = reader.get_tensor(f"weights/{index}/.ATTRIBUTES/VARIABLE_VALUE")
        np.testing.assert_array_equal(weight, expected)


def test_forked_process_is_rejected(monkeypatch, tmp_path):
    def raise_fork_error():
        raise UserError("forked")

    assert tf_sentiment.check_not_forked is fork_guard.check_not_forked
    monkeypatch.setattr(tf_sentiment, "check_not_forked", raise_fork_error)
    with pytest.raises(UserError, match="forked"):
        tf_sentiment.train("weibo_polarity", train_data=POSTS, output_dir=tmp_path)
    with pytest.raises(UserError, match="forked"):
        tf_sentiment.evaluate(tmp_path, POSTS)
