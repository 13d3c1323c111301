"""Measures how often a sample's 95% interval holds the score of the rows that it came from."""

from typing import Any

import numpy as np

from experiments.benchmarks.processes import Result
from tf_sentiment.datasets.readers.reader import read_table
from tf_sentiment.reporting import bootstrap
from tf_sentiment.tasks.task import score_statistics
from tf_sentiment.workflows.loading import load_predictor

_SAMPLE_SIZES, _TRIAL_COUNT = (20, 100, 1000), 300


def compare_interval_coverage(model: str, test_file: str, **_: Any) -> Result:
    """Samples with replacement, so that the file is a population of any size."""
    predictor = load_predictor(model)
    task, metric = predictor.task, predictor.task.MONITORED_METRIC
    table = task.schema.load_labelled_rows(read_table(test_file), {}, skip_bad_rows=False)
    statistics = task.compute_sufficient_statistics(table, predictor.predict_table(table))
    score, generator = score_statistics(task, statistics)[metric], np.random.default_rng(0)

    def compute_interval(size: int) -> list[float]:
        sample = statistics[generator.integers(len(table.cells), size=size)]
        samples = bootstrap.bootstrap_metrics(task, sample, np.arange(size))[metric]
        return bootstrap.compute_interval(score_statistics(task, sample)[metric], samples)

    results = {}
    for size in _SAMPLE_SIZES:
        low, high = np.transpose([compute_interval(size) for _ in range(_TRIAL_COUNT)])
        coverage = float(np.mean((low <= score) & (score <= high)))
        results[str(size)] = {"coverage": coverage, "mean_width": float(np.mean(high - low))}
    return {"task": task.NAME, metric: score, "rows": len(table.cells), "sizes": results}
