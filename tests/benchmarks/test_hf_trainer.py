"""The Trainer's tasks, clock, projection and checkpoints."""

import json
import types

import numpy as np
import pytest

from experiments.benchmarks import hf_tasks, hf_trainer

OPTIONS = {"epochs": 1, "steps": None, "precision": "float32"}


def test_time_is_projected_without_first_step(tiny_bert, monkeypatch):
    step_seconds, training_step = [], hf_trainer.transformers.Trainer.training_step

    def run_timed_step(*arguments, **options):
        step_seconds.append(2 if step_seconds else 100)
        return training_step(*arguments, **options)

    monkeypatch.setattr(hf_trainer.transformers.Trainer, "training_step", run_timed_step)
    clock = types.SimpleNamespace(perf_counter=lambda: sum(step_seconds))
    monkeypatch.setattr(hf_trainer, "time", clock)
    rows, labels = [("good " * (n % 20),) for n in range(200)], [[0], [1]] * 100
    options = OPTIONS | {"epochs": 3, "steps": 2}
    result = hf_tasks.train_classifier(str(tiny_bert), None, rows, labels, [], **options)
    assert step_seconds == [100, 2, 2]
    assert (result["train_rows_per_second"], result["train_seconds"]) == (16, 37.5)
    assert result["train_seconds_interval"] == [37.5, 37.5]


def test_projection_interval_covers_noise_and_ignores_length_trend():
    generator, expected_seconds = np.random.default_rng(0), np.linspace(3, 1, 24)
    samples = expected_seconds + generator.normal(0, 0.2, (300, 24))
    low, high = np.transpose([hf_trainer.compute_projection_interval(x.sum(), x) for x in samples])
    assert np.mean((low <= 48) & (high >= 48)) > 0.9
    assert np.mean(high - low) < 5  # The plain standard error would give 12.


def test_training_resumes_from_checkpoint(tiny_bert, tmp_path, monkeypatch):
    steps, on_step_end = [], hf_trainer._Clock.on_step_end

    def interrupt_third_step(clock, arguments, state, *_, **__):
        steps.append((state.global_step, clock.seconds))
        on_step_end(clock)
        if len(steps) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(hf_trainer, "_CHECKPOINT_STEPS", 2)
    monkeypatch.setattr(hf_trainer._Clock, "on_step_end", interrupt_third_step)
    arguments = str(tiny_bert), None, [("good",), ("bad",)] * 64, [[0], [1]] * 64, []
    options = OPTIONS | {"output_directory": str(tmp_path)}
    with pytest.raises(KeyboardInterrupt):
        hf_tasks.train_classifier(*arguments, **options)
    resumed, finished = (hf_tasks.train_classifier(*arguments, **options) for _ in range(2))
    assert [step for step, _ in steps] == [1, 2, 3, 3, 4] and steps[2] == steps[3]
    assert resumed["train_rows_per_second"] == finished["train_rows_per_second"]


@pytest.mark.parametrize(
    ("function", "max_small_size", "requested", "expected"),
    [
        (hf_tasks.train_classifier, 0, None, 3e-5),
        (hf_tasks.train_aspects, 0, None, 5e-5),
        (hf_tasks.train_aspects, 3e6, None, 1e-4),
        (hf_tasks.train_classifier, 3e6, 2e-3, 2e-3),
    ],
)
def test_learning_rate(function, max_small_size, requested, expected, tiny_bert, monkeypatch):
    monkeypatch.setattr(hf_trainer, "_MAX_SMALL_ENCODER_SIZE", max_small_size)
    arguments = str(tiny_bert), None, [("good",), ("bad",)], [[0], [1]], []
    assert function(*arguments, learning_rate=requested, **OPTIONS)["learning_rate"] == expected


def test_aspects_model_keeps_layer_count_and_predicts_every_aspect(tiny_bert, tmp_path):
    rows, labels = [("good",), ("bad " * 100,)] * 8, [[0, 1, 2], [1, -100, 0]] * 8
    options = OPTIONS | {"model_directory": str(tmp_path)}
    result = hf_tasks.train_aspects(str(tiny_bert), 1, rows, labels, rows[:2], **options)
    assert np.shape(result["predictions"]) == (2, 3)
    assert json.loads((tmp_path / "config.json").read_text())["num_hidden_layers"] == 1


def test_span_model_learns_and_predicts_in_row_order(tiny_bert):
    spans = ["good", "Good", "GOOD", "gOOd"] * 8
    rows = [(f"{'the ' * (n % 7)}{span} day", "positive") for n, span in enumerate(spans)]
    options = OPTIONS | {"epochs": 15, "learning_rate": 1e-2}
    result = hf_tasks.train_spans(str(tiny_bert), None, rows, spans, rows, **options)
    assert result["predictions"] == spans
