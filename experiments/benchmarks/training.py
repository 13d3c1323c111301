"""Compares a run's training time and score with the tuned Trainer's."""

import functools
import tempfile
from typing import Any

from experiments.benchmarks import reference_training
from experiments.benchmarks.interleaving import Interleaving, run_sides
from experiments.benchmarks.processes import Result, run_in_subprocess
from experiments.training_command import parse_keywords
from tf_sentiment.models import import_model_module
from tf_sentiment.settings import Settings
from tf_sentiment.tasks.dataset_splits import DatasetSplits
from tf_sentiment.workflows.loading import load_predictor
from tf_sentiment.workflows.run_directory import RunDirectory
from tf_sentiment.workflows.run_setup import prepare_run


def omit_details(metrics: Result) -> Result:
    """Of the statistics, keeps only the intervals of the test scores."""
    result = {key: x for key, x in metrics.items() if key not in ("assessment", "audit", "curves")}
    test = metrics["assessment"].get("test")
    return result | ({"test_intervals": test["intervals"]} if test else {})


def train_actual(
    experiment: str, keywords: dict[str, Any], interleaving: Interleaving | None = None
) -> Result:
    """Calls `tf_sentiment.train` in a subprocess."""
    saved_metrics = RunDirectory(keywords["output_dir"]).read_finished_metrics()
    if interleaving:
        target = f"{__package__}.interleaving.train_interleaved"
        result = run_in_subprocess(target, experiment, interleaving, **keywords)
    else:
        result = run_in_subprocess("tf_sentiment.train", experiment, **keywords)
    # The time and memory of a process that trained nothing are omitted.
    return omit_details(saved_metrics or result) | {"is_reused": bool(saved_metrics)}


def _resolve_run(experiment: str, keywords: dict[str, Any]) -> tuple[DatasetSplits, Settings]:
    """Returns the splits and the automatic settings that training will choose."""
    settings = import_model_module(experiment).Settings(**keywords)
    context = prepare_run(experiment, settings, keywords.keys())
    return context.data, context.settings


def compare_training_time(
    run: list[str],
    train_file: str,
    test_file: str,
    output_dir: str,
    peer_steps: int | None,
    peer_epochs: int,
    peer_learning_rate: float | None,
) -> Result:
    """With `peer_steps`, the Trainer's time is projected and it gets no score."""
    experiment, *flags = run
    keywords = parse_keywords(experiment, import_model_module(experiment).Settings, flags)
    keywords |= {"train_file": train_file, "test_file": test_file, "folds": 0}
    with tempfile.TemporaryDirectory() as scratch:
        keywords["output_dir"] = output_dir or scratch
        data, settings = _resolve_run(experiment, keywords)
        encoder, layer_count = reference_training.get_encoder(settings)
        test = data.eval_splits["test"]

        def train_reference(interleaving: Interleaving | None) -> Result:
            train = functools.partial(
                reference_training.train_reference, data, settings,
                epochs=peer_epochs, learning_rate=peer_learning_rate,
            )  # fmt: skip
            if interleaving:
                return train(None, steps=interleaving.reference_steps, pipe=interleaving.pipe)
            return train(test, output_dir and f"{output_dir.rstrip('/')}_peer_")

        actual, reference = run_sides(
            peer_steps, functools.partial(train_actual, experiment, keywords), train_reference
        )
        result = {"times_faster": reference["train_seconds"] / actual["train_seconds"]}
        if peer_steps:
            bounds = reference["train_seconds_interval"]
            result["times_faster_interval"] = [x / actual["train_seconds"] for x in bounds]
        else:
            predictions = load_predictor(keywords["output_dir"]).predict_table(test)
            result["against_peer_score"] = reference_training.compare_scores(
                data.task, test, predictions, reference.pop("predictions")
            )
    throughput = "train_rows_per_second"
    return {
        "run": run,
        "encoder": encoder,
        "encoder_layers": layer_count,
        "ours": actual | {"epochs": settings.epochs, "precision": settings.precision},
        "peer": reference,
        **result,
        "times_faster_per_row": actual[throughput] / reference[throughput],
    }
