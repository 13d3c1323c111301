import pandas as pd
import pytest
import tensorflow as tf

import tf_sentiment
from tests.helpers import call_command, check_portable, read_json
from tf_sentiment import UserError
from tf_sentiment.workflows.evaluate import evaluate_file
from tf_sentiment.workflows.predict import predict_file


@pytest.fixture(scope="module")
def predictor(polarity_run):
    return tf_sentiment.load(polarity_run)


@pytest.mark.parametrize("split", ["valid", "test"])
def test_training_learns_and_scores_split(split, polarity_run):
    scores = read_json(polarity_run / "metrics.json")[split]
    assert list(scores) == ["accuracy", "precision", "recall", "macro_f1"]
    assert scores["accuracy"] > 0.9


def test_predict_keeps_every_row_and_label_spelling(polarity_run, tmp_path):
    texts = ["😀 it is  positive", "", "[泪]@#", "a neutral one", "negative"]
    rows = pd.DataFrame({"id": ["001", "NA", "3", "4", "5"], "Body": texts})
    rows.to_csv(tmp_path / "in.csv", index=False)
    flags = "--input=in.csv", "--output=out.jsonl", "--evidence"
    call_command("predict", f"--model={polarity_run}", *flags, cwd=tmp_path)
    actual = pd.read_json(tmp_path / "out.jsonl", lines=True, dtype=False)
    new_columns = ["predicted_Mood", "confidence", "evidence", "no_label_reason"]
    assert list(actual) == ["id", "Body", *new_columns]
    assert actual[["id", "Body"]].to_numpy().tolist() == rows.to_numpy().tolist()
    assert actual.no_label_reason.map(bool).tolist() == [False, True, True, False, False]
    labelled = actual.loc[[0, 3, 4]]
    assert labelled.predicted_Mood.tolist() == ["007", "So-so", "-1"]
    assert labelled.confidence.between(1 / 3, 1).all()
    for text, spans in zip(labelled.Body, labelled.evidence, strict=True):
        assert spans and all(text[x["start"] : x["end"]] == x["text"] for x in spans)
    assert actual.loc[[1, 2], new_columns[:3]].isna().all(axis=None)


def test_saved_model_accepts_invalid_utf8_and_empty_batch(polarity_run):
    model = tf.saved_model.load(str(polarity_run / "saved_model"))
    serve = model.signatures["serving_default"]
    outputs = serve(text=tf.constant([b"\xff\xfe positive", b"negative"]))
    assert sorted(outputs) == ["label", "probabilities"]
    assert outputs["label"].numpy().tolist() == [b"007", b"-1"]
    assert serve(text=tf.constant([], tf.string))["probabilities"].shape == (0, 3)


def test_deleting_evidence_hurts_more_than_deleting_random_words(predictor, polarity_run):
    file = str(polarity_run.parent / "posts.csv")
    scores = evaluate_file(predictor, file, None, columns={}, evidence=True)["evidence"]
    difference = scores["probability_drop_evidence"] - scores["probability_drop_random"]
    assert difference > 3 * scores["drop_difference_standard_error"] > 0
    assert scores["labels_changed_evidence"] > scores["labels_changed_random"]


def test_predict_never_overwrites_its_input(predictor, tmp_path):
    file = tmp_path / "in.csv"
    file.write_text("Body\ngood\n")
    with pytest.raises(UserError, match="is the input"):
        predict_file(predictor, str(file), file, columns={})
    assert file.read_text() == "Body\ngood\n"


@pytest.mark.slow
@pytest.mark.parametrize(("encoder", "head"), [("word2vec", "crnn"), ("elmo", "bisru")])
def test_encoder_without_pretrained_weights_learns(encoder, head, tmp_path):
    texts = [f"第{day}天，{word}" for day in range(20) for word in ("真好吃", "太难受")]
    rows = pd.DataFrame({"text": texts, "label": ["好", "差"] * 20})
    rows.to_csv(tmp_path / "train.csv", index=False)
    metrics = tf_sentiment.train(
        "weibo_polarity", train_file=tmp_path / "train.csv", output_dir=tmp_path / "run",
        folds=0,
        encoder=encoder, head=head, units=8, batch_size=12, epochs=8, head_learning_rate=1e-2,
        validation_steps=100,
    )  # fmt: skip
    assert metrics["valid"]["accuracy"] == 1
    check_portable(tmp_path / "run")
