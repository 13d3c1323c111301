import pytest
import tensorflow as tf

import tf_sentiment
from tests.helpers import read_json
from tf_sentiment import UserError
from tf_sentiment.workflows.evaluate import evaluate_file
from tf_sentiment.workflows.predict import predict_file

ASPECTS = ["food", "service", "price", "ambience"]


@pytest.fixture(scope="module")
def predictor(aspects_run):
    return tf_sentiment.load(aspects_run)


@pytest.fixture
def unlabelled_file(tmp_path):
    path = tmp_path / "test.csv"
    path.write_text(f"id,text,{','.join(ASPECTS)}\n01,It costs a fortune.,,,,\n")
    return str(path)


def test_training_learns_every_aspect(aspects_run, predictor):
    scores = read_json(aspects_run / "metrics.json")["valid"]
    assert list(scores["per_aspect"]) == ASPECTS and scores["macro_f1"] > 0.8
    metrics = evaluate_file(predictor, str(aspects_run.parent / "reviews.csv"), None, columns={})
    assert metrics["test"]["macro_f1"] > 0.8


def test_saved_model_predicts_every_aspect_and_ignores_enclosing_quotes(aspects_run):
    model = tf.saved_model.load(str(aspects_run / "saved_model"))
    texts = tf.constant(["", "The staff were rude.", '"The staff were rude."'])
    outputs = model.signatures["serving_default"](text=texts)
    shapes = {name: tensor.shape for name, tensor in outputs.items()}
    assert shapes == {"labels": (3, 4), "probabilities": (3, 4, 3)}
    assert outputs["labels"][1].numpy().tolist() == [b"none", b"negative", b"none", b"none"]
    _, unquoted, quoted = outputs["probabilities"].numpy()
    assert quoted == pytest.approx(unquoted, abs=1e-5)


def test_evidence_has_offsets_for_every_aspect(predictor):
    text = "The pasta was delicious, but the staff were rude."
    (prediction,) = predictor.predict(text, evidence=True)
    assert list(prediction["evidence"]) == ASPECTS
    for aspect in ("food", "service"):
        span = prediction["evidence"][aspect][0]
        assert text[span["start"] : span["end"]] == span["text"] != ""


def test_predict_accepts_empty_label_columns(predictor, unlabelled_file, tmp_path):
    predict_file(predictor, unlabelled_file, tmp_path / "out.jsonl", columns={})
    new_columns = [f"{prefix}_{x}" for prefix in ("predicted", "confidence") for x in ASPECTS]
    assert list(read_json(tmp_path / "out.jsonl")) == ["id", "text", *ASPECTS, *new_columns]
    predict_file(predictor, unlabelled_file, tmp_path / "out.csv", columns={}, submission=True)
    assert "01,It costs a fortune.,none,none,negative,none" in (tmp_path / "out.csv").read_text()


def test_evaluate_rejects_empty_label_columns(predictor, unlabelled_file):
    with pytest.raises(UserError, match=r"(experiments\.|tf-sentiment )predict"):
        evaluate_file(predictor, unlabelled_file, None, columns={})
