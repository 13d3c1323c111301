import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tf_sentiment
from tests import helpers
from tests.helpers import call_command, read_json
from tf_sentiment import UserError
from tf_sentiment.reporting.prediction_report import PredictionReport
from tf_sentiment.workflows.predict import predict_file

SAMPLE = "sample:tweet_span.csv"


@pytest.fixture(scope="module")
def predictor(span_run):
    return tf_sentiment.load(span_run)


def test_training_learns_and_writes_report_and_logs(span_run):
    metrics = read_json(span_run / "metrics.json")
    trivial_score = metrics["assessment"]["valid"]["baselines"]["trivial"]["score"]
    assert metrics["valid"]["jaccard"] > trivial_score + 0.1
    assert min(metrics["train_seconds"], metrics["train_rows_per_second"]) > 0
    assert "<mark>" in (span_run / "report.html").read_text()
    assert list((span_run / "logs").glob("events.*"))


def test_saved_model_stores_each_weight_once(span_run):
    def count_parameters(prefix, group=""):
        shapes = tf.train.list_variables(str(prefix))
        return sum(np.prod(shape) for name, shape in shapes if name.startswith(group) and shape)

    expected = count_parameters(max((span_run / "checkpoints").iterdir()) / "state", "model")
    assert count_parameters(span_run / "saved_model/variables/variables") == expected > 0


@pytest.mark.slow
def test_competition_recipe_exports_whitespace_rule_with_all_options(tiny_bert, tmp_path):
    flags = ["--recipe=competition", f"--encoder={tiny_bert}", "--frozen_layers=1", "--max_steps=2"]
    flags += ["--head=mixed_layers", "--soft_targets=0.3", "--dropout_masks=3"]
    flags += [
        "--folds=0",
        "--decoding=expected_jaccard",
        f"--train_file={SAMPLE}",
        f"--output_dir={tmp_path}",
    ]
    call_command("tweet_span", *flags)
    helpers.check_portable(tmp_path)
    predictions = tf_sentiment.load(tmp_path).predict(["good", "    delicious", ""], "positive")
    assert [x["selected_text"] for x in predictions] == ["good", "delicio", ""]


def test_submission_keeps_every_row(span_run, tmp_path):
    texts = ["NA", "", "=great, really", "null", "007"]
    rows = pd.DataFrame({"textID": ["01", "1e3", "c", "d", "e"], "text": texts})
    rows.assign(sentiment="neutral").to_csv(tmp_path / "test.csv", index=False)
    flags = "--input=test.csv", "--output=submission.csv", "--format=submission"
    call_command("predict", f"--model={span_run}", *flags, cwd=tmp_path)
    actual = pd.read_csv(tmp_path / "submission.csv", dtype=str, keep_default_na=False)
    assert actual.equals(rows.rename(columns={"text": "selected_text"}))


def test_offsets_index_edge_case_and_long_texts(predictor):
    long_text = "the bus stops at the corner of the road . " * 80 + "the view is wonderful"
    texts = [
        *helpers.generate_edge_case_texts(100),
        "😀 ｆｕｌｌ   café  was lovely 👍🏽",
        long_text,
    ]
    predictions = predictor.predict(texts, "positive")
    for text, prediction in zip(texts, predictions, strict=True):
        assert text[prediction["start"] : prediction["end"]] == prediction["selected_text"]
    assert predictor.predict(texts[-2], "positive")[0] == pytest.approx(predictions[-2], abs=1e-4)


def test_empty_batch_and_empty_text(predictor):
    assert predictor.predict([], "positive") == []
    expected = {"selected_text": "", "start": 0, "end": 0, "confidence": 0.0}
    assert predictor.predict("", "negative") == [expected | {"no_label_reason": "blank text"}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a"],), "text and sentiment"),
        ((["a", "b"], ["positive"]), "one sentiment .*2 texts"),
        ((["a", None], "positive"), "row 2: text is None"),
        ((["a"], "glad"), "unknown sentiment 'glad'"),
    ],
)
def test_predict_rejects_invalid_arguments(predictor, arguments, message):
    with pytest.raises(UserError, match=message):
        predictor.predict(*arguments)


def test_finished_run_accepts_its_flagfile_and_rejects_other_settings(span_run):
    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in span_run.rglob("*")}

    expected, flagfile = get_modification_times(), f"--flagfile={span_run / 'run.flags'}"
    result = call_command("tweet_span", flagfile)
    assert "finished" in result.stderr and "jaccard" in result.stdout
    with pytest.raises(SystemExit, match="--batch_size was 16, not 7.*new --output_dir"):
        call_command("tweet_span", flagfile, "--batch_size=7")
    assert get_modification_times() == expected


def test_invalid_row_fails_subprocess_before_any_output(tmp_path):
    rows = helpers.read_sample("tweet_span.csv")
    rows.loc[39, "selected_text"] = "absent"
    rows.to_csv(tmp_path / "train.csv", index=False)
    flags = "--train_file=train.csv", "--output_dir=run"
    assert helpers.run_failing_command("tweet_span", *flags, cwd=tmp_path) == (
        "train.csv, row 41: selected_text does not occur in text. "
        "Fix the row or pass --skip_bad_rows."
    )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("row_count", [0, 1])
def test_report_renders_with_few_rows(row_count, predictor, tmp_path):
    file = tmp_path / "in.csv"
    file.write_text("text,sentiment\n" + "What a lovely day,positive\n" * row_count)
    report = tmp_path / "out.html", PredictionReport(predictor.task, group_by="sentiment")
    actual = predict_file(predictor, str(file), tmp_path / "a.xlsx", columns={}, report=report)
    assert actual == row_count
    assert ("lovely" in report[0].read_text()) == bool(row_count)
