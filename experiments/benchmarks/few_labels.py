"""Trains on small random samples of a file. A polarity model is compared with SetFit."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from experiments.benchmarks.processes import (
    SETFIT_TRAINER,
    Result,
    run_in_subprocess,
    time_command,
)
from experiments.training_command import parse_settings
from tf_sentiment.core import filesystem, run_format
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets import writers
from tf_sentiment.datasets.table import Table
from tf_sentiment.models import import_model_module
from tf_sentiment.tasks.dataset_splits import load_splits
from tf_sentiment.tasks.polarity import PolarityTask
from tf_sentiment.tasks.task import Task, score_predictions
from tf_sentiment.workflows.loading import load_predictor

_SEEDS = (1, 2, 3)
_MAX_TEST_ROWS = 1000


def _read_or_compute(path: StoragePath, compute: Callable[[], Result]) -> Result:
    if not path.exists():
        filesystem.write_json(path, compute())
    return filesystem.read_json(path)


def _sample_rows(task: Task, table: Table, row_count: int, seed: int) -> Table:
    """Returns equally many rows of each stratum."""
    groups = table.cells.groupby(task.schema.get_strata(table))
    sample = groups.sample(row_count // groups.ngroups, random_state=seed)
    return table.select_rows(sample.index.sort_values())


def _run_setfit(task: Task, sample: Table, test: Table) -> Result:
    texts, test_texts = (task.schema.get_inputs(x)["text"] for x in (sample, test))
    labels = task.schema.get_strata(sample).tolist()
    result = run_in_subprocess(f"{SETFIT_TRAINER}.train_classifier", texts, labels, test_texts)
    result["seconds"] = round(result["seconds"] - result["prediction_seconds"], 1)
    return score_predictions(task, test, {"label": result.pop("predictions")}) | result


def _run_training(run: list[str], sample: Table, test: Table, directory: StoragePath) -> Result:
    file = StoragePath(f"{directory}.csv")
    writers.write_table(sample.cells, file)
    flags = *run[1:], f"--train_file={file}", f"--output_dir={directory}"
    seconds = time_command(run[0], *flags)
    metrics = filesystem.read_json(directory / run_format.METRICS_FILE)
    predictor = load_predictor(directory)
    test = predictor.task.schema.filter_valid_rows(test, skip_bad_rows=True)
    scores = score_predictions(predictor.task, test, predictor.predict_table(test))
    interval = metrics["assessment"]["valid"]["intervals"]["macro_f1"]
    return scores | {
        "seconds": seconds,
        "test_rows": len(test.cells),
        "reported_interval": interval,
    }


def compare_few_labels(
    train_file: str, test_file: str, run: list[str], rows: int, output_dir: str, **_: Any
) -> Result:
    """`seconds` covers a whole process, without the prediction of the test rows."""
    module, directory = import_model_module(run[0]), StoragePath(output_dir)
    settings = parse_settings(run[0], module.Settings, run[1:])
    data = load_splits(
        module.Task,
        dataclasses.replace(settings, train_file=train_file, valid_file=test_file, folds=0),
    )
    task, test = data.task, data.eval_splits["valid"]
    test = test.select_rows(test.cells.index[:_MAX_TEST_ROWS])
    samples = {seed: _sample_rows(task, data.train, rows, seed) for seed in _SEEDS}
    results: dict[str, list[Result]] = {}
    if isinstance(task, PolarityTask):
        results["peer"] = [
            _read_or_compute(
                directory / f"setfit-{seed}.json", functools.partial(_run_setfit, task, x, test)
            )
            for seed, x in samples.items()
        ]
    results["ours"] = [
        _read_or_compute(
            directory / f"run-{seed}.json",
            functools.partial(_run_training, run, x, test, directory / f"run-{seed}"),
        )
        for seed, x in samples.items()
    ]
    summary = {
        side: {
            "mean_macro_f1": float(np.mean([x["macro_f1"] for x in trials])),
            "median_seconds": float(np.median([x["seconds"] for x in trials])),
        }
        for side, trials in results.items()
    }
    return {"run": run, "rows": rows, "summary": summary, **results}
