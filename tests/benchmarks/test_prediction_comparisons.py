"""`predict_speed` and its references. Clocks are fakes."""

import json
import types

import pytest

from experiments.benchmarks import hf_inference, prediction, prediction_timing, processes
from tests.helpers import call_command
from tf_sentiment.core.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore")  # PyTorch's exporter emits many warnings.


@pytest.fixture
def clock(monkeypatch):
    """A list of seconds, whose sum is the time."""
    seconds = []
    fake = types.SimpleNamespace(perf_counter=lambda: sum(seconds), sleep=seconds.append)
    monkeypatch.setattr(processes, "time", fake)
    monkeypatch.setattr(prediction_timing, "time", fake)
    return seconds


def test_rounds_are_disjoint():
    rows = [(str(n),) for n in range(20)]
    rounds = prediction_timing.split_rounds(rows)
    assert len(rounds) == 6 and sorted(row for x in rounds for row in x) == sorted(rows)
    with pytest.raises(UserError, match="needs 6 rows"):
        prediction_timing.split_rounds(rows[:5])


def test_ratios_are_by_round_and_exclude_pauses(clock):
    systems = {
        "ours": lambda rows: clock.append(1 + len(rows)),
        "peer": lambda rows: clock.append(int(rows[0][0]) * len(rows)),
    }
    results = prediction_timing.time_systems(systems, [[(x,)] * 3 for x in ("4", "12", "8")])
    assert results["ours"] == {
        "rows_per_second": 0.75,
        "milliseconds_for_one": 2000,
        "times_faster": 6,
        "times_faster_by_round": [3, 9, 6],
        "times_faster_for_one": 4,
        "times_faster_for_one_by_round": [2, 6, 4],
    }


@pytest.mark.parametrize("expected", [8, 32])
def test_faster_batch_size_is_chosen(expected, clock):
    def predict_rows(rows, batch_size):
        clock.append(1 + abs(batch_size - expected))

    assert prediction_timing.choose_batch_size(predict_rows, [("good",)]) == expected


@pytest.mark.slow
def test_reference_loads_a_float16_checkpoint_in_float32(tiny_bert, tmp_path):
    model_type = hf_inference.transformers.AutoModel
    model, tokenizer = hf_inference.load_model(model_type, str(tiny_bert), None)
    model.half().save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    model, _ = hf_inference.load_model(model_type, str(tmp_path), None)
    assert str(model.dtype) == "torch.float32"


@pytest.mark.slow
def test_onnx_reference_decodes_spans_in_row_order(tiny_bert, monkeypatch):
    model_type = hf_inference.transformers.AutoModelForQuestionAnswering
    model, tokenizer = hf_inference.load_model(model_type, str(tiny_bert), None)
    # Both logits read hidden unit 0, which is large only for the token "good".
    model.bert.embeddings.word_embeddings.weight.data[tokenizer.vocab["good"], 0] = 1
    model.qa_outputs.weight.data.zero_()[:, 0] = 1
    monkeypatch.setattr(hf_inference, "load_model", lambda *_: (model, tokenizer))
    expected = ["good", "Good", "GOOD", "gOOd"] * 10
    rows = [(f"{'the ' * (n % 7)}{word} day", "positive") for n, word in enumerate(expected)]
    assert hf_inference.load_onnx_int8(str(tiny_bert), None, True)(rows, 32) == expected


@pytest.mark.slow
def test_float_run_is_compared_with_pipeline(span_run, monkeypatch):
    monkeypatch.setattr(prediction_timing, "_PAUSE_SECONDS", 0)
    result = prediction.compare_predict_speed(str(span_run), "sample:tweet_span.csv", "utf-8", 12)
    assert result["reference"].startswith("transformers pipeline") and result["rows"] == 10
    assert [len(result[x]["times_faster_by_round"]) for x in ("ours", "saved_model")] == [5, 5]
    json.dumps(result)


@pytest.mark.slow
def test_int8_run_is_compared_with_onnx_runtime(polarity_run, tmp_path, monkeypatch):
    monkeypatch.setattr(prediction_timing, "_PAUSE_SECONDS", 0)
    model, file = str(tmp_path / "int8"), str(polarity_run.parent / "posts.csv")
    call_command("compress", f"--model={polarity_run}", f"--output_dir={model}")
    result = prediction.compare_predict_speed(model, file, "utf-8", 12)
    assert result["reference"] == "ONNX Runtime int8" and "saved_model" not in result
    assert len(result["ours"]["times_faster_for_one_by_round"]) == 5
