"""Compares the wall time of a training command with that of the Trainer's whole process."""

import dataclasses
import logging
import statistics
import tempfile
from typing import Any

from experiments.benchmarks import reference_training
from experiments.benchmarks.processes import Result, time_command
from experiments.training_command import parse_settings
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.splits import sample_rows
from tf_sentiment.datasets.table import Table
from tf_sentiment.datasets.writers import write_table
from tf_sentiment.models import import_model_module
from tf_sentiment.tasks.dataset_splits import load_splits
from tf_sentiment.tasks.task import score_predictions
from tf_sentiment.workflows.loading import load_predictor
from tf_sentiment.workflows.saved_run import SavedRun

_log = logging.getLogger("tf_sentiment.benchmark")
_MAX_TEST_ROWS = 1000


def _sample_files(run: list[str], train_file: str, test_file: str, rows: int) -> list[Table]:
    """Returns stratified samples of the training rows and of the test rows."""
    module = import_model_module(run[0])
    # With a validation file nothing is split from the training file, so no groups are needed.
    settings = dataclasses.replace(
        parse_settings(run[0], module.Settings, run[1:]), train_file=train_file,
        valid_file=test_file, max_train_rows=rows, split="", folds=0, group_near_duplicates=False,
    )  # fmt: skip
    data = load_splits(module.Task, settings)
    test = data.eval_splits["valid"]
    test_rows = sample_rows(data.task.schema.get_strata(test), _MAX_TEST_ROWS, seed=0)
    return [data.train, test.select_rows(test_rows)]


def _run_repeat(run: list[str], seed: int, test: Table, **reference_options: Any) -> Result:
    """The Trainer gets one validation split of the same seed, even if the run cross-validates."""
    with tempfile.TemporaryDirectory() as scratch:
        directory = f"{scratch}/run"
        seconds = time_command(*run, f"--seed={seed}", f"--output_dir={directory}")
        saved = SavedRun(directory)
        data = load_splits(type(saved.task), dataclasses.replace(saved.settings, folds=0))
        task, metric = data.task, data.task.MONITORED_METRIC
        reference = reference_training.train_reference(
            data, saved.settings, test, model_directory=f"{scratch}/reference",
            valid_rows=reference_training.list_encoded_rows(task, data.eval_splits["valid"]),
            **reference_options,
        )  # fmt: skip
        predictions = load_predictor(directory).predict_table(test)
    reference_seconds = round(reference["seconds"] - reference["test_seconds"], 1)
    names = "encoder", "encoder_layers", "epochs", "frozen_layers", "folds"
    result = {
        "seed": seed,
        "ours": {
            "seconds": round(seconds, 1),
            "score": score_predictions(task, test, predictions)[metric],
            **{name: getattr(saved.settings, name) for name in names},
        },
        "peer": {
            "seconds": reference_seconds,
            "score": reference["test"][metric],
            **{x: reference[x] for x in ("train_rows", "train_seconds", "epochs", "learning_rate")},
        },
        "times_faster": reference_seconds / seconds,
        "against_peer_score": reference_training.compare_scores(
            task, test, predictions, reference["predictions"]
        ),
    }
    _log.info(f"Repeat: {result}")
    return result


def compare_training_command(
    run: list[str],
    train_file: str,
    test_file: str,
    rows: int,
    repeats: int,
    peer_epochs: int,
    peer_learning_rate: float | None,
) -> Result:
    """Alternates between the sides. Neither side's `seconds` include predicting the test rows."""
    sample, test = _sample_files(run, train_file, test_file, rows)
    options = {"epochs": peer_epochs, "learning_rate": peer_learning_rate}
    with tempfile.TemporaryDirectory() as scratch:
        file = StoragePath(scratch) / "sample.csv"
        write_table(sample.cells, file, exact_csv=True)
        command = [*run, f"--train_file={file}", "--encoding=utf-8", "--column_names="]
        results = [_run_repeat(command, seed, test, **options) for seed in range(1, repeats + 1)]
    means = {
        side: {key: statistics.mean(x[side][key] for x in results) for key in ("seconds", "score")}
        for side in ("ours", "peer")
    }
    return {
        "run": run,
        "rows": len(sample.cells),
        "test_rows": len(test.cells),
        "repeats": results,
        **means,
        "times_faster": means["peer"]["seconds"] / means["ours"]["seconds"],
    }
