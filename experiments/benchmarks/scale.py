"""Measures how the time and memory of reading, auditing and training grow with the row count."""

import dataclasses
import tempfile
from typing import Any

import pandas as pd

import tf_sentiment
from experiments.benchmarks.processes import Result, run_in_subprocess
from experiments.training_command import parse_settings
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.columns import TEXT, find_columns
from tf_sentiment.datasets.readers.reader import read_table
from tf_sentiment.datasets.writers import write_chunks
from tf_sentiment.models import import_model_module
from tf_sentiment.settings import Settings
from tf_sentiment.workflows import run_setup


def read_and_audit(experiment: str, settings: Settings) -> Result:
    """Runs everything that precedes building the model, including tokenization."""
    run = run_setup.prepare_run(experiment, settings)
    return {"shortcuts": list(map(str, run.audit.shortcuts))}


def train_run(experiment: str, settings: Settings) -> Result:
    metrics = tf_sentiment.train(experiment, **dataclasses.asdict(settings))
    return {name: metrics[name] for name in ("steps", "train_seconds", "train_rows_per_second")}


def _compare_sizes(target: str, train_file: str, rows: int | None, run: list[str]) -> Result:
    """Measures the file, and copies of it up to `rows`. A numeric suffix keeps texts distinct."""
    experiment, *flags = run
    settings = parse_settings(
        experiment, import_model_module(experiment).Settings, ["--folds=0", *flags]
    )
    table = read_table(train_file, settings.encoding)
    column, cells = find_columns(table, [TEXT], vars(settings))["text"], table.cells

    def copy_rows(start: int, size: int) -> pd.DataFrame:
        texts = cells[column] + (f" {start // len(cells)}" if start else "")
        return cells.assign(**{column: texts})[: size - start]

    def measure_size(size: int) -> Result:
        with tempfile.TemporaryDirectory() as directory:
            file, starts = StoragePath(directory) / "rows.csv", range(0, size, len(cells))
            write_chunks(lambda: (copy_rows(x, size) for x in starts), file, exact_csv=True)
            local = dataclasses.replace(
                settings, train_file=str(file), output_dir=f"{directory}/run", encoding="utf-8"
            )
            return {"rows": size, **run_in_subprocess(f"{__name__}.{target}", experiment, local)}

    small, large = map(measure_size, (len(cells), rows or 10 * len(cells)))
    return {"run": run, "small": small, "large": large}


def compare_audit_scale(**options: Any) -> Result:
    return _compare_sizes("read_and_audit", **options)


def compare_train_scale(**options: Any) -> Result:
    return _compare_sizes("train_run", **options)
