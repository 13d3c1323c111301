"""Every input format through training, prediction and evaluation, and resumable prediction."""

import functools
from unittest import mock

import pandas as pd
import pytest

import tf_sentiment
from tests.helpers import read_json
from tests.markup_data import LABEL_COLUMN, ROWS, SHORTCUT
from tf_sentiment import UserError
from tf_sentiment.datasets.readers import reader
from tf_sentiment.models import weibo_polarity
from tf_sentiment.tasks.dataset_splits import load_splits
from tf_sentiment.workflows.evaluate import evaluate_file
from tf_sentiment.workflows.predict import predict_file

LABELS = ROWS[LABEL_COLUMN]
UNNORMALIZED_ROWS = ROWS.assign(
    **{LABEL_COLUMN: LABELS.where(ROWS.index % 3 > 0, LABELS.str.upper() + " ")}
).rename(columns={"text": " TEXT "})


def create_writer(text, encoding="utf-8"):
    return lambda path: path.write_bytes(text.encode(encoding))


def write_workbook(path):
    options = {"options": {"strings_to_formulas": False}}
    with pd.ExcelWriter(path, "xlsxwriter", engine_kwargs=options) as writer:
        pd.DataFrame([["Posts"]]).to_excel(writer, header=False, index=False)
        ROWS.to_excel(writer, startrow=2, index=False)


WRITERS = {
    "bom.csv": create_writer(ROWS.to_csv(index=False, lineterminator="\r\n"), "utf-8-sig"),
    "semicolons.csv": create_writer("My posts\n\n" + ROWS.to_csv(index=False, sep=";") + ";;\n"),
    "utf16.txt": create_writer(ROWS.to_csv(index=False, sep="\t", lineterminator="\r\n"), "utf-16"),
    "unnormalized.csv": create_writer(UNNORMALIZED_ROWS.to_csv(index=False)),
    "lines.jsonl": create_writer(ROWS.to_json(orient="records", lines=True)),
    "columns.json": create_writer(ROWS.to_json()),
    "workbook.xlsx": write_workbook,
    "rows.parquet": ROWS.to_parquet,
}


@pytest.fixture(scope="module")
def predictor(markup_run):
    return tf_sentiment.load(markup_run)


@pytest.fixture(scope="module")
def clean_file(markup_run):
    return str(markup_run.parent / "clean.csv")


@pytest.fixture(scope="module")
def run_workflows(predictor, tmp_path_factory):
    @functools.cache
    def run(file):
        settings = weibo_polarity.Settings(train_file=file, label_column=LABEL_COLUMN)
        data = load_splits(weibo_polarity.Task, settings)
        output = tmp_path_factory.mktemp("output") / "predictions.jsonl"
        predict_file(predictor, file, output, columns={})
        return {
            "train_inputs": data.task.schema.get_inputs(data.train),
            "train_labels": data.task.schema.get_labels(data.train).to_numpy().tolist(),
            "predictions": reader.read_table(str(output)).cells.iloc[:, -2:].to_numpy().tolist(),
            "scores": evaluate_file(predictor, file, None, columns={})["test"],
        }

    return run


@pytest.mark.parametrize("name", WRITERS)
def test_format_matches_clean_csv(name, run_workflows, clean_file, tmp_path):
    WRITERS[name](tmp_path / name)
    assert run_workflows(str(tmp_path / name)) == run_workflows(clean_file)


def test_saved_model_masks_dropped_shortcut(markup_run, predictor):
    audit = read_json(markup_run / "metrics.json")["audit"]
    marker = audit["shortcuts"][0]["markers"][0]
    assert audit["hidden"] and SHORTCUT in marker
    actual, expected = predictor.predict([f"好吃 {marker}", "好吃"])
    assert actual["confidence"] == pytest.approx(expected["confidence"], abs=1e-7)


def test_interrupted_prediction_resumes(predictor, clean_file, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_ROWS_PER_CHUNK", 50)
    chunk_sizes, predict_inputs = [], predictor.predict_inputs

    def interrupt_second_chunk(inputs, **options):
        chunk_sizes.append(len(inputs["text"]))
        if chunk_sizes == [0, 50, 50]:
            raise KeyboardInterrupt
        return predict_inputs(inputs, **options)

    predict_file(predictor, clean_file, tmp_path / "expected.csv", columns={})
    monkeypatch.setattr(predictor, "predict_inputs", interrupt_second_chunk)
    with pytest.raises(KeyboardInterrupt):
        predict_file(predictor, clean_file, tmp_path / "actual.csv", columns={})
    (cache,) = tmp_path.glob(".*")
    cache.write_bytes(cache.read_bytes() + b'{"label": ["truncated')
    predict_file(predictor, clean_file, tmp_path / "actual.csv", columns={})
    assert chunk_sizes[3:] == [0, 50, 28] and len(list(tmp_path.iterdir())) == 2
    assert (tmp_path / "actual.csv").read_bytes() == (tmp_path / "expected.csv").read_bytes()


def test_invalid_last_row_is_rejected_before_any_prediction(predictor, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_ROWS_PER_CHUNK", 2)
    monkeypatch.setattr(predictor, "predict_inputs", mock.Mock())
    (tmp_path / "in.csv").write_text("text\n" + "good\n" * 5 + "x" * 100_001)
    with pytest.raises(UserError, match="row 7: .*100,000"):
        predict_file(predictor, str(tmp_path / "in.csv"), tmp_path / "out.csv", columns={})
    predictor.predict_inputs.assert_not_called()
