"""Prediction for emoji, unreadable texts and other languages, from Python and from commands."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tf_sentiment
from tests import helpers
from tf_sentiment import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.reporting.prediction_report import PredictionReport
from tf_sentiment.workflows.evaluate import evaluate_file
from tf_sentiment.workflows.predict import predict_file

TEXTS = ["this is my day😍", "this is my day😡"]
THAI_TEXT = "พัสดุมาช้ามาก"
DUTCH_TEXT = "Het pakket kwam veel te laat en de doos was kapot"


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory, tiny_bert):
    """A polarity run in which only the emoji determines the label."""
    directory = tmp_path_factory.mktemp("emoji")
    words = ["this", "is", "my", "day", "and", "that", "is", "what", "we", "got", "today"]
    rows = [
        {"text": f"{' '.join(words[: 3 + index % 8])} {index} {symbol}", "label": label}
        for index in range(40)
        for symbol, label in (("😍", "positive"), ("😡", "negative"))
    ]
    pd.DataFrame(rows).to_csv(directory / "train.csv", index=False)
    tf_sentiment.train(
        "weibo_polarity",
        train_file=directory / "train.csv",
        folds=0,
        output_dir=directory / "run",
        encoder=str(tiny_bert),
        units=8,
        attention_width=8,
        learning_rate=3e-3,
        head_learning_rate=1e-2,
        max_steps=100,
        validation_steps=100,
    )
    return directory / "run"


@pytest.fixture(scope="module")
def model(run_directory):
    return tf_sentiment.load(run_directory)


def test_emoji_next_to_word_decides_label(model, run_directory):
    assert [x["label"] for x in model.predict(TEXTS)] == ["positive", "negative"]
    helpers.check_portable(run_directory)


def test_unreadable_texts_get_no_label(model, run_directory):
    texts = ["", " \u200b", THAI_TEXT, TEXTS[0]]
    expected_reasons = ["blank text", "blank text", "mostly unknown tokens", ""]
    records = model.predict(texts, evidence=True)
    assert [x.get("no_label_reason", "") for x in records] == expected_reasons
    assert [x["label"] for x in records] == [None, None, None, "positive"]
    assert (records[2]["confidence"], records[2]["evidence"]) == (None, [])
    saved_model = tf.saved_model.load(str(run_directory / "saved_model"))
    reasons = saved_model.signatures["detailed"](text=tf.constant(texts))["no_label_reason"]
    assert [x.decode() for x in reasons.numpy()] == expected_reasons


def test_predict_command_counts_unlabelled_rows_separately(run_directory, tmp_path):
    texts = [TEXTS[1], "", "", THAI_TEXT, DUTCH_TEXT + " 😍"]
    pd.DataFrame({"id": range(5), "text": texts}).to_csv(tmp_path / "new.csv", header=False)
    flags = "--input=new.csv", "--column_names=index,id,text", "--output=out.jsonl", "--report"
    result = helpers.call_command("predict", f"--model={run_directory}", *flags, cwd=tmp_path)
    rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [x["predicted_label"] for x in rows[:4]] == ["negative", None, None, None]
    assert [x["no_label_reason"] for x in rows[2:]] == ["blank text", "mostly unknown tokens", ""]
    report = (tmp_path / "out.html").read_text()
    assert "2 texts" in report
    for output in (result.stderr, report):
        assert "2 (blank text), 1 (mostly unknown tokens)" in output
        assert "language (th, nl)" in output


def test_report_renders_without_any_labelled_row(model, tmp_path):
    (tmp_path / "new.csv").write_text("shop,text\nnorth,\nsouth,\n")
    report = StoragePath(tmp_path / "out.html"), PredictionReport(model.task, group_by="shop")
    predict_file(model, str(tmp_path / "new.csv"), tmp_path / "out.csv", columns={}, report=report)
    assert "2 (blank text)" in (tmp_path / "out.html").read_text()


def test_evaluate_counts_unreadable_rows(model, tmp_path):
    rows = {"text": [*TEXTS, THAI_TEXT], "label": ["positive", "negative", "negative"]}
    pd.DataFrame(rows).to_csv(tmp_path / "test.csv", index=False)
    metrics = evaluate_file(model, str(tmp_path / "test.csv"), None, columns={})
    assert metrics["assessment"]["test"]["unreadable_rows"] == {"mostly unknown tokens": 1}


def test_other_language_is_reported_once(model, caplog):
    model.predict(["The parcel came late and the box was broken"])
    assert not caplog.messages
    model.predict(DUTCH_TEXT)
    model.predict(DUTCH_TEXT)
    (message,) = caplog.messages
    assert "language (nl)" in message and "(en)" in message


def test_predict_accepts_tables_and_arrays(model):
    expected = model.predict(TEXTS)
    frame = pd.DataFrame({"id": [7, 7], "text": TEXTS}, index=[3, 3])
    for table in (frame, frame[["text"]], {"text": TEXTS}, frame.text, np.array(TEXTS)):
        assert model.predict(table) == expected
    assert [x["label"] for x in model.predict({"text": TEXTS[1]})] == ["negative"]
    assert model.predict(frame[:0]) == []
    assert model.predict(frame.assign(text=[TEXTS[0], None]))[1]["label"] is None


@pytest.mark.parametrize(
    "value",
    [
        None,
        5,
        b"bytes",
        {"a"},
        [["a"]],
        [None],
        np.array(3),
        {"text": [1, 2]},
        {"a": 1, "b": 2},
    ],
    ids=repr,
)
def test_predict_rejects_other_types(model, value):
    with pytest.raises(UserError):
        model.predict(value)


@pytest.mark.slow
def test_model_predicts_after_chdir_and_pickling(model, run_directory, monkeypatch, tmp_path):
    monkeypatch.chdir(run_directory.parent)
    lazy_model = tf_sentiment.load("run")
    monkeypatch.chdir(tmp_path)
    expected = model.predict(TEXTS)
    assert pickle.loads(pickle.dumps(lazy_model)).predict(TEXTS) == expected
    assert lazy_model.predict(TEXTS) == expected
    assert pickle.loads(pickle.dumps(lazy_model)).predict(TEXTS) == expected


@pytest.mark.parametrize(
    ("output", "report_name"), [("report.csv", "report.html"), ("metrics.json", None)]
)
def test_predict_never_overwrites_run_files(model, run_directory, output, report_name):
    target = run_directory / (report_name or output)
    expected = target.read_bytes()
    report = report_name and (StoragePath(target), PredictionReport(model.task))
    file = str(run_directory.parent / "train.csv")
    with pytest.raises(UserError, match="would overwrite"):
        predict_file(model, file, run_directory / output, columns={}, report=report)
    assert target.read_bytes() == expected


@pytest.mark.parametrize(
    "name",
    [
        "baselines.npz",
        "trained_texts.bin",
        "saved_model/variables/variables.index",
        "saved_model/variables/variables.data-00000-of-00001",
    ],
)
def test_truncated_file_raises_user_error(run_directory, tmp_path, name):
    copy = shutil.copytree(run_directory, tmp_path / "run")
    content = (copy / name).read_bytes()
    (copy / name).write_bytes(content[: len(content) // 16 * 8 + 3])
    file = str(run_directory.parent / "train.csv")
    with pytest.raises(UserError, match=name.partition("/")[0]):
        evaluate_file(tf_sentiment.load(copy), file, None, columns={})
