"""The comparisons run, and attribute rows and seconds to the right side. Clocks are fakes."""

import importlib
import json
import multiprocessing
import os

import pandas as pd
import pytest

from experiments import benchmark
from experiments.benchmarks import (
    accelerator,
    aspects_paper,
    coverage,
    few_labels,
    interleaving,
    keras_baseline,
    processes,
    recurrent,
    reference_training,
    scale,
    segmenter,
)
from tests.benchmarks.fakes import ACTUAL_SECONDS, REFERENCE_SECONDS, run_in_process
from tf_sentiment.layers.sru import BiSRU
from tf_sentiment.settings import AspectSettings
from tf_sentiment.training.checkpoints import TrainerState


@pytest.mark.parametrize("name", benchmark._COMPARISONS)
def test_comparison_has_function(name):
    module = importlib.import_module(f"experiments.benchmarks.{benchmark._COMPARISONS[name][0]}")
    assert callable(getattr(module, f"compare_{name}"))


def test_callback_yields_in_proportion_to_progress():
    local, remote = multiprocessing.Pipe()
    callback, counts = interleaving.YieldToReference(interleaving.Interleaving(4, local)), []
    for _ in range(4):
        remote.send(None)
    callback.on_train_begin(TrainerState(), 10)
    for step in (2, 3, 9, 10):
        callback.on_steps_end(TrainerState(step=step), [0.0], [0.0])
        counts.append(0)
        while remote.poll():
            remote.recv()
            counts[-1] += 1
    assert counts == [0, 1, 2, 1]


@pytest.mark.slow
def test_environment_applies_only_to_subprocess():
    name = "TF_SENTIMENT_TEST_VARIABLE"
    result = processes.run_in_subprocess(
        "tests.benchmarks.targets.get_environment", environment={name: "1"}
    )
    assert result[name] == "1" and name not in os.environ


def test_bisru_attributes_seconds_to_each_layer(monkeypatch):
    create_timer = recurrent._create_timer

    def create_fixed_timer(layer, *arguments, **options):
        create_timer(layer, *arguments, **options)  # Runs the layer forward and backward.
        return lambda: ACTUAL_SECONDS if isinstance(layer, BiSRU) else REFERENCE_SECONDS

    monkeypatch.setattr(recurrent, "_create_timer", create_fixed_timer)
    result = recurrent.compare_bisru((2, 3, 8), units=4, repeats=1)
    assert result["ours"] == {"seconds": 2} and result["peer"] == {"seconds": 6}
    assert result["times_faster"] == 3


def test_aspects_speed_uses_faster_reference_precision(monkeypatch):
    throughputs = {"float32": 2.0, "bfloat16": 3.0}
    monkeypatch.setattr(aspects_paper, "choose_precision", lambda: "bfloat16")
    monkeypatch.setattr(aspects_paper, "train_actual", lambda *_: {"train_rows_per_second": 12.0})
    monkeypatch.setattr(
        aspects_paper, "run_in_subprocess", lambda *x: {"train_rows_per_second": throughputs[x[-1]]}
    )
    result = aspects_paper.compare_aspects_speed(2, train_file="rows.csv", output_dir="")
    assert result["times_faster"] == 4 and result["encoder"] == "bilstm"


@pytest.mark.slow
def test_keras_baseline_trains():
    settings = AspectSettings(
        train_file="sample:review_aspects.csv", encoder="bilstm", vector_width=4, units=4,
        encoder_dropout=0.2, epochs=1, aspect_columns="food,price", folds=0,
    )  # fmt: skip
    result = keras_baseline.train_model(settings, steps=2, precision="bfloat16")
    assert result["train_rows"] == 216 and 0 < result["loss"] < 1


def test_both_segmenters_give_separable_features(tmp_path):
    labels = {"烤鸭很好吃": "1", "烤鸭太难吃": "-1"}
    rows = [f"第{n}次来，{text}。,{x},{x}" for n in range(30) for text, x in labels.items()]
    (tmp_path / "rows.csv").write_text("\n".join(["content,taste,overall", *rows]))
    files = dict.fromkeys(("train_file", "test_file"), f"{tmp_path}/rows.csv")
    result = segmenter.compare_segmenter(**files)
    assert result["graph"]["linear_macro_f1"] == result["outside"]["linear_macro_f1"] == 1
    assert 0.8 < result["shared_tokens"] <= 1


def test_scale_copies_rows(tiny_bert, monkeypatch):
    monkeypatch.setattr(scale, "run_in_subprocess", run_in_process)
    run = ["weibo_polarity", f"--encoder={tiny_bert}"]
    result = scale.compare_audit_scale(train_file="sample:weibo_polarity.csv", rows=300, run=run)
    assert (result["small"]["rows"], result["large"]["rows"]) == (128, 300)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_accelerator_comparisons_run_on_cpu(tiny_bert, tmp_path, monkeypatch):
    for module in (accelerator, reference_training):
        monkeypatch.setattr(module, "run_in_subprocess", run_in_process)
    sample, run_directory = "sample:tweet_span.csv", str(tmp_path / "run")
    run = ["tweet_span", f"--encoder={tiny_bert}", "--epochs=2", "--batch_size=8"]
    result = accelerator.compare_gpu_training(sample, sample, run, run_directory, compile_modes=[])
    actual, reference = result["ours"], result["peer"]["eager"]
    assert actual["train_rows"] == reference["train_rows"] < 180
    assert result["times_faster_with_compilation"] == result["times_faster_with_cache"] == 3
    assert result["against_eager_score"]["lead"] == pytest.approx(
        actual["test"]["jaccard"] - reference["test"]["jaccard"]
    )
    json.dumps(result)
    assert accelerator.compare_gpu_prediction(run_directory, sample, rows=20)["rows"] == 20


@pytest.mark.slow
def test_interval_coverage_samples_a_models_predictions(span_run, monkeypatch):
    monkeypatch.setattr(coverage, "_TRIAL_COUNT", 20)
    sizes = coverage.compare_interval_coverage(span_run, "sample:tweet_span.csv")["sizes"]
    assert all(x["coverage"] >= 0.8 for x in sizes.values())
    assert sizes["20"]["mean_width"] > sizes["100"]["mean_width"] > sizes["1000"]["mean_width"]


@pytest.mark.slow
def test_few_labels_trains_on_a_sample_and_reuses_its_result(tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setattr(few_labels, "_SEEDS", [1])
    run = ["review_aspects", f"--encoder={tiny_bert}", "--units=4", "--max_steps=1", "--folds=0"]
    arguments = "sample:review_aspects.csv", "sample:review_aspects.csv", run, 40, str(tmp_path)
    result = few_labels.compare_few_labels(*arguments)
    assert len(pd.read_csv(tmp_path / "run-1.csv")) == 40
    assert 0 < result["summary"]["ours"]["mean_macro_f1"] < 1
    assert few_labels.compare_few_labels(*arguments) == result
