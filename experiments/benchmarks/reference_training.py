"""Gives a run's encoder and rows to the Trainer, and scores it with the run's metrics."""

import hashlib
import json
from typing import Any

import numpy as np

from experiments.benchmarks.prediction_timing import Rows
from experiments.benchmarks.processes import HF_TASKS, Result, run_in_subprocess
from tf_sentiment.core.devices import choose_precision
from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets.table import Table
from tf_sentiment.encoders.factory import NON_PRETRAINED_ENCODERS
from tf_sentiment.reporting import bootstrap
from tf_sentiment.reporting.labelled_predictions import LabelledPredictions
from tf_sentiment.settings import Settings
from tf_sentiment.tasks.aspects import AspectsTask
from tf_sentiment.tasks.dataset_splits import DatasetSplits
from tf_sentiment.tasks.span import SpanTask
from tf_sentiment.tasks.task import Predictions, Task, score_predictions

_IGNORE_INDEX = -100  # The label that PyTorch omits from a loss.


def get_encoder(settings: Settings) -> tuple[str, int | None]:
    """Returns the name and layer count of the encoder that the reference loads."""
    if settings.encoder in NON_PRETRAINED_ENCODERS:
        raise UserError(
            f"transformers cannot load --encoder={settings.encoder}. Compare a run that has a "
            "Hugging Face encoder."
        )
    return settings.encoder, settings.encoder_layers


def select_encoded_rows(task: Task, table: Table) -> Table:
    """Omits the rows that a span model predicts without its encoder."""
    return task.select_encoded_rows(table) if isinstance(task, SpanTask) else table


def list_rows(task: Task, table: Table) -> Rows:
    return list(zip(*task.schema.get_inputs(table).values(), strict=True))


def list_encoded_rows(task: Task, table: Table) -> Rows:
    return list_rows(task, select_encoded_rows(task, table))


def _get_function_and_labels(task: Any, table: Table) -> tuple[str, list[Any]]:
    if isinstance(task, SpanTask):
        return "train_spans", table.cells[task.schema.columns["selected_text"]].tolist()
    ids = task.schema.get_class_ids(table)
    function = "train_aspects" if isinstance(task, AspectsTask) else "train_classifier"
    return function, np.where(ids < 0, _IGNORE_INDEX, ids).tolist()


def _convert_outputs(task: Any, test: Table, outputs: list[Any]) -> Predictions:
    """A row that the whole-text rule covers gets its whole text as its span."""
    if isinstance(task, SpanTask):
        spans = dict(zip(list_encoded_rows(task, test), outputs, strict=True))
        return {"selected_text": [spans.get(row, row[0]) for row in list_rows(task, test)]}
    return {task.OUTPUT_NAMES[0]: np.array(task.labels)[outputs].tolist()}


def train_reference(
    data: DatasetSplits,
    settings: Settings,
    test: Table | None,
    checkpoint_prefix: str = "",
    **options: Any,
) -> Result:
    """Trains on every row of `data.train`, in a subprocess. `options` are those of `hf_tasks`.

    With `test`, adds its `predictions` and scores. With `checkpoint_prefix`, resumes from a
    directory whose name is that prefix and a hash of the arguments.
    """
    task = data.task
    function, labels = _get_function_and_labels(task, data.train)
    arguments = *get_encoder(settings), list_rows(task, data.train), labels
    options = {"steps": None, "precision": choose_precision(), "seed": settings.seed} | options
    if checkpoint_prefix:
        digest = hashlib.sha256(json.dumps([function, arguments, options]).encode()).hexdigest()
        options["output_directory"] = f"{checkpoint_prefix}{digest[:8]}"
    test_rows = list_encoded_rows(task, test) if test else []
    result = run_in_subprocess(f"{HF_TASKS}.{function}", *arguments, test_rows, **options)
    outputs = result.pop("predictions")
    if test:
        predictions = _convert_outputs(task, test, outputs)
        result |= {"test": score_predictions(task, test, predictions), "predictions": predictions}
    return result


def compare_scores(task: Task, test: Table, actual: Predictions, reference: Predictions) -> Result:
    """Returns the paired test of the monitored metric. A positive `lead` favours `actual`."""
    metric = task.MONITORED_METRIC
    first, second = (
        (x.scores[metric], x.bootstrap_metrics()[metric])
        for x in (LabelledPredictions(task, test, y) for y in (actual, reference))
    )
    return {"metric": metric, **bootstrap.run_paired_test(*first, *second)}
