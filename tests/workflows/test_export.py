"""`export --format=onnx`, and the example in docs/onnx.md."""

import json
import re
import shutil

import numpy as np
import onnxruntime
import pytest
import tokenizers
from scipy import special

import tf_sentiment
from tests import helpers
from tests.helpers import call_command, read_json
from tests.workflows.test_untrained_runs import predict_probabilities, write_classifier
from tf_sentiment.serving.onnx.composition import INPUT_FIELDS
from tf_sentiment.serving.onnx.verification import verify_model
from tf_sentiment.workflows import export

TEXTS = ["What a lovely day 😀", "The soup was cold, and I lost my phone"]
LONG_TEXT = "The pasta was delicious. Our waiter is helpful. " * 12
BLOCK_IMPORTS = "import sys; sys.modules.update(tensorflow=None, keras=None, tf_sentiment=None)\n"


def export_run(run, directory):
    """Returns the config, and a function from texts or pairs to their encodings and outputs."""
    call_command("export", f"--model={run}", "--format=onnx", f"--output_dir={directory}")
    tokenizer = tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json"))
    session = onnxruntime.InferenceSession(directory / "model.onnx")

    def run_model(texts):
        rows = tokenizer.encode_batch(texts)
        names = [x.name for x in session.get_inputs()]
        feed = {name: [getattr(row, INPUT_FIELDS[name]) for row in rows] for name in names}
        outputs = zip(session.get_outputs(), session.run(None, feed), strict=True)
        return rows, {output.name: value for output, value in outputs}

    return read_json(directory / "config.json"), run_model


@pytest.mark.slow
def test_documented_example_matches_int8_run_without_tensorflow(polarity_run, tmp_path):
    run, directory = tmp_path / "int8", tmp_path / "exported"
    call_command("compress", f"--model={polarity_run}", f"--output_dir={run}", "--margin=1")
    directory.mkdir()
    config, _ = export_run(run, directory)
    assert config["precision"] == "int8"
    assert {x.name for x in directory.iterdir()} == {"config.json", "model.onnx", "tokenizer.json"}

    page = (helpers.ROOT / "docs/onnx.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    result = helpers.run_python("-c", BLOCK_IMPORTS + example, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    records = tf_sentiment.load(run).predict(TEXTS)
    for line, record in zip(result.stdout.splitlines(), records, strict=True):
        label, confidence = line.split()
        assert label == record["label"]
        assert float(confidence) == pytest.approx(record["confidence"], abs=0.01)


@pytest.mark.slow
def test_aspects_match_with_external_weights(aspects_run, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_MAX_EMBEDDED_BYTES", 0)
    config, run_model = export_run(aspects_run, tmp_path / "new/onnx")
    assert (tmp_path / "new/onnx/model.onnx_data").exists()
    assert config["aspects"] == ["food", "service", "price", "ambience"]
    texts = [*TEXTS, LONG_TEXT, '"It costs a fortune."']
    actual = special.softmax(run_model(texts)[1]["logits"], -1)
    predictor = tf_sentiment.load(aspects_run)
    expected = predictor.predict_inputs({"text": texts})["probabilities"]
    np.testing.assert_allclose(actual, expected, atol=1e-4)

    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "new/onnx/tokenizer.json"))
    tokenizer.enable_truncation(4)
    with pytest.raises(tf_sentiment.UserError, match="probabilities differ from the run's"):
        verify_model(tmp_path / "new/onnx/model.onnx", tokenizer, predictor, 64)


@pytest.mark.slow
def test_documented_span_decoding_matches_predict(span_run, tmp_path):
    config, run_model = export_run(span_run, tmp_path / "onnx")
    texts = ["what a good day", "i am so sad", "so sad " * 50]  # Each word is one token.
    rows, outputs = run_model([(text, "negative") for text in texts])
    records = tf_sentiment.load(span_run).predict(texts, "negative")
    calibration = config["confidence_calibration"]
    for index, (row, record) in enumerate(zip(rows, records, strict=True)):
        scores = outputs["start_logits"][index][:, None] + outputs["end_logits"][index]
        probabilities = special.softmax(np.where(np.tri(len(scores)).T, scores, -np.inf))
        first, last = np.unravel_index(probabilities.argmax(), scores.shape)
        assert (row.offsets[first][0], row.offsets[last][1]) == (record["start"], record["end"])
        log_odds = calibration["slope"] * special.logit(probabilities.max()) + calibration["offset"]
        assert special.expit(log_odds) == pytest.approx(record["confidence"], abs=1e-3)
    (record,) = tf_sentiment.load(span_run).predict("a day", "neutral")
    assert config["whole_text_confidences"] == {"neutral": pytest.approx(record["confidence"])}


@pytest.mark.slow
def test_entailment_run_without_segments_matches(tmp_path):
    run, directory = tmp_path / "run", tmp_path / "onnx"
    write_classifier(tmp_path / "encoder", "distilbert")
    tf_sentiment.zero_shot(labels=["good", "bad"], encoder=tmp_path / "encoder", output_dir=run)
    _, run_model = export_run(run, directory)
    inputs = onnxruntime.InferenceSession(directory / "model.onnx").get_inputs()
    assert [(x.name, x.type, x.shape) for x in inputs] == [
        (name, "tensor(int64)", ["batch_size", "sequence_length"])
        for name in ("input_ids", "attention_mask")
    ]
    texts = [*TEXTS, LONG_TEXT]
    actual = special.softmax(run_model(texts)[1]["logits"], -1)
    np.testing.assert_allclose(actual, predict_probabilities(run, texts), atol=1e-3)


@pytest.mark.slow
def test_different_token_ids_write_nothing(span_run, tmp_path):
    run = shutil.copytree(span_run, tmp_path / "run")
    definition = read_json(run / "tokenizer.json")
    definition["normalizer"]["lowercase"] = False
    (run / "tokenizer.json").write_text(json.dumps(definition))
    with pytest.raises(SystemExit, match="token ids differ"):
        export_run(run, tmp_path / "onnx")
    assert not (tmp_path / "onnx").exists()


@pytest.mark.slow
def test_other_encoder_names_the_remedy(tmp_path):
    shutil.unpack_archive(helpers.ROOT / "tests/compatibility/version_1_tasks.tar.xz", tmp_path)
    with pytest.raises(SystemExit, match="bilstm is not one. Distil"):
        export_run(tmp_path / "aspects_bilstm", tmp_path / "onnx")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--output_dir=run", "not an empty directory"),
        ("--output_dir=run/run.json", "not an empty directory"),
        ("--output_dir=hidden", "not an empty directory"),
        ("--output_dir=run/int8", "reserved by the run"),
        ("--format=tflite", "Use one of: onnx"),
        ("--model=absent", "not a run directory"),
    ],
)
def test_invalid_flag_changes_no_file(flag, message, tmp_path):
    for path in (tmp_path / "run/run.json", tmp_path / "hidden/.keep"):
        path.parent.mkdir()
        path.write_text("{}")
    expected = set(tmp_path.rglob("*"))
    with pytest.raises(SystemExit, match=message):
        call_command("export", "--model=run", "--output_dir=new", flag, cwd=tmp_path)
    assert set(tmp_path.rglob("*")) == expected
