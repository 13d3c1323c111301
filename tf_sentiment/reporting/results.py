"""Computes a model's metrics, and writes `metrics.json` and `report.html`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_sentiment.core import filesystem, run_format
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.reporting import evaluation_report, html
from tf_sentiment.reporting.baselines import Baselines, predict_without_training
from tf_sentiment.reporting.labelled_predictions import LabelledPredictions, OutOfFoldPredictions
from tf_sentiment.reporting.statistics import compute_statistics

Metrics = dict[str, Any]


def evaluate_splits(
    run_directory: StoragePath,
    splits: Mapping[str, LabelledPredictions],
    comparisons: Mapping[str, LabelledPredictions] | None = None,
) -> Metrics:
    """Returns each split's scores, and its statistics under `assessment`."""
    baselines = Baselines.load(run_directory / run_format.BASELINES_FILE)
    trained_hashes = np.frombuffer(run_format.read_text_hashes(run_directory), "<u8")
    record = run_format.read_run_record(run_directory)

    def assess_split(x: LabelledPredictions) -> Metrics:
        if isinstance(x, OutOfFoldPredictions):
            return compute_statistics(x, x.baselines, np.zeros(0, "<u8"), fold_count=x.fold_count)
        predictions = baselines.predict(x.task, x.table) if baselines else {}
        if not baselines and record and record["trained_text_count"] == 0:
            predictions = predict_without_training(x.task, x.table)
        return compute_statistics(x, predictions, trained_hashes, comparisons)

    statistics = {name: assess_split(x) for name, x in splits.items()}
    return {name: x.scores for name, x in splits.items()} | {"assessment": statistics}


def write_results(
    directory: StoragePath,
    title: str,
    highlight: html.Highlighter,
    splits: Mapping[str, LabelledPredictions],
    metrics: Metrics,
    run_metrics: Metrics,
) -> None:
    """The report shows the last split. `metrics.json` is written last, and marks completion."""
    name, split = [*splits.items()][-1]
    page = evaluation_report.render_report(title, metrics, name, split, highlight, run_metrics)
    filesystem.write_text(directory / run_format.REPORT_FILE, page)
    filesystem.write_json(directory / run_format.METRICS_FILE, metrics)
