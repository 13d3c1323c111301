"""Formats each task's predictions as Python records, file columns, report rows and highlights."""

import abc
import functools
from typing import Any

import numpy as np
import pandas as pd

from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets.table import Table
from tf_sentiment.tasks import evidence
from tf_sentiment.tasks.aspects import AspectsTask
from tf_sentiment.tasks.evidence import NO_ATTENTION_MESSAGE, TextSpan
from tf_sentiment.tasks.metrics import compute_jaccard
from tf_sentiment.tasks.polarity import PolarityTask
from tf_sentiment.tasks.span import SpanTask
from tf_sentiment.tasks.task import Predictions, Task

Record = dict[str, Any]
Highlights = list[dict[str, list[TextSpan]]]  # By row and label column.


class Formatter(abc.ABC):
    """Methods that take `texts` need the predictions of the `detailed` signature."""

    def __init__(self, task: Any) -> None:
        self._task, self._label_columns = task, task.schema.label_columns

    @abc.abstractmethod
    def to_records(self, predictions: Predictions) -> list[Record]:
        """Returns the results of `Predictor.predict`."""

    @abc.abstractmethod
    def create_unlabelled_record(self) -> Record:
        """Returns its result for a text that the model cannot read."""

    @abc.abstractmethod
    def to_columns(self, predictions: Predictions) -> dict[str, list[Any]]:
        """Returns `predicted_COLUMN` for each label column, then the confidences."""

    @abc.abstractmethod
    def to_prediction_frame(self, table: Table, predictions: Predictions) -> pd.DataFrame:
        """Returns `row`, `label_column`, `prediction`, `confidence` and `label`.

        There is one entry per row and label column. `label` is the class that it counts under.
        """

    @abc.abstractmethod
    def get_highlights(self, texts: list[str], predictions: Predictions) -> Highlights:
        """Returns the spans that a report marks, which may be none."""

    def get_evidence(self, texts: list[str], predictions: Predictions) -> list[Any]:
        """Returns each text's spans with the most attention, in descending order."""
        raise UserError(NO_ATTENTION_MESSAGE)

    def to_submission(self, table: Table, predictions: Predictions) -> pd.DataFrame:
        """Returns the layout of the task's competition."""
        raise UserError("--format=submission: this task has no competition. Omit the flag.")

    def score_example(self, target: str, prediction: str) -> float:
        return float(target == prediction)

    def compute_suspicion(self, scored_frame: pd.DataFrame, predictions: Predictions) -> Any:
        """Returns how strongly each entry's prediction disputes its label, from 0 to 1."""
        return scored_frame.confidence * (1 - scored_frame.score)

    def to_scored_frame(self, table: Table, predictions: Predictions) -> pd.DataFrame:
        """Returns the labelled entries of `to_prediction_frame`, with `target` and `score`."""
        targets = self._task.schema.get_labels(table).to_numpy().ravel()
        frame = self.to_prediction_frame(table, predictions).assign(target=targets)
        frame = frame[frame.target.notna()]
        return frame.assign(score=list(map(self.score_example, frame.target, frame.prediction)))

    def attach_predictions(self, table: Table, predictions: Predictions) -> Table:
        """Returns the table with the predictions as its labels."""
        columns = self.to_columns(predictions)
        labels = {x: pd.array(columns[f"predicted_{x}"], "str") for x in self._label_columns}
        cells = table.cells.copy()
        cells[self._label_columns] = pd.DataFrame(labels, cells.index)
        return Table(table.name, cells)


@functools.singledispatch
def get_formatter(task: Task) -> Formatter:
    raise TypeError(f"Register a Formatter for {type(task).__name__} with get_formatter.")


class ClassificationFormatter(Formatter):
    def to_prediction_frame(self, table: Table, predictions: Predictions) -> pd.DataFrame:
        task = self._task
        labels = np.array(task.labels, object)[task.get_predicted_ids(predictions).ravel()]
        columns = {
            "row": table.cells.index.repeat(len(self._label_columns)),
            "label_column": np.tile(np.array(self._label_columns, object), len(table.cells)),
            "confidence": np.exp(task.get_log_probabilities(predictions).max(-1)).ravel(),
        }
        return pd.DataFrame(columns | {"prediction": labels, "label": labels})

    def compute_suspicion(self, scored_frame: pd.DataFrame, predictions: Predictions) -> Any:
        labels = pd.Index(self._task.labels, object)
        probabilities = np.reshape(predictions["probabilities"], (-1, len(labels)))
        return 1 - probabilities[scored_frame.index, labels.get_indexer(scored_frame.target)]

    def get_highlights(self, texts: list[str], predictions: Predictions) -> Highlights:
        if "attention" not in predictions:
            return [{name: [] for name in self._label_columns} for _ in texts]
        return [
            dict(zip(self._label_columns, evidence.extract_highlights(text, row), strict=True))
            for text, row in zip(texts, evidence.list_word_weights(predictions), strict=True)
        ]

    def _extract_evidence(self, texts: list[str], predictions: Predictions) -> Highlights:
        return [
            {
                name: evidence.extract_evidence(text, weights)
                for name, weights in zip(self._label_columns, row, strict=True)
            }
            for text, row in zip(texts, evidence.list_word_weights(predictions), strict=True)
        ]


@get_formatter.register(PolarityTask)
class PolarityFormatter(ClassificationFormatter):
    def _compute_rating_columns(self, probabilities: list[Any]) -> dict[str, list[float]]:
        if (ratings := self._task.ratings) is None:
            return {}
        return {
            "expected_rating": (np.reshape(probabilities, (-1, len(ratings))) @ ratings).tolist()
        }

    def to_records(self, predictions: Predictions) -> list[Record]:
        rows = predictions["probabilities"]
        fields = {
            "label": predictions["label"],
            "confidence": list(map(max, rows)),
            "probabilities": [dict(zip(self._task.labels, row, strict=True)) for row in rows],
            **self._compute_rating_columns(rows),
        }
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]

    def create_unlabelled_record(self) -> Record:
        rating_names = self._compute_rating_columns([])
        return dict.fromkeys(("label", "confidence", "probabilities", *rating_names))

    def to_columns(self, predictions: Predictions) -> dict[str, list[Any]]:
        return {
            f"predicted_{self._label_columns[0]}": predictions["label"],
            "confidence": list(map(max, predictions["probabilities"])),
            **self._compute_rating_columns(predictions["probabilities"]),
        }

    def get_evidence(self, texts: list[str], predictions: Predictions) -> list[Any]:
        return [row[self._label_columns[0]] for row in self._extract_evidence(texts, predictions)]


@get_formatter.register(AspectsTask)
class AspectsFormatter(ClassificationFormatter):
    def to_records(self, predictions: Predictions) -> list[Record]:
        def key_by_aspect(values: Any) -> Record:
            return dict(zip(self._label_columns, values, strict=True))

        classes = self._task.labels
        return [
            {
                "labels": key_by_aspect(labels),
                "confidences": key_by_aspect(map(max, row)),
                "probabilities": key_by_aspect(dict(zip(classes, x, strict=True)) for x in row),
            }
            for labels, row in zip(predictions["labels"], predictions["probabilities"], strict=True)
        ]

    def create_unlabelled_record(self) -> Record:
        keys = "labels", "confidences", "probabilities"
        return {key: dict.fromkeys(self._label_columns) for key in keys}

    def to_columns(self, predictions: Predictions) -> dict[str, list[Any]]:
        aspects = list(enumerate(self._label_columns))
        labels, probabilities = predictions["labels"], predictions["probabilities"]
        return {f"predicted_{name}": [row[i] for row in labels] for i, name in aspects} | {
            f"confidence_{name}": [max(row[i]) for row in probabilities] for i, name in aspects
        }

    def get_evidence(self, texts: list[str], predictions: Predictions) -> list[Any]:
        return self._extract_evidence(texts, predictions)

    def to_submission(self, table: Table, predictions: Predictions) -> pd.DataFrame:
        return self.attach_predictions(table, predictions).cells


@get_formatter.register(SpanTask)
class SpanFormatter(Formatter):
    def to_records(self, predictions: Predictions) -> list[Record]:
        rows = zip(*(predictions[name] for name in SpanTask.OUTPUT_NAMES), strict=True)
        return [dict(zip(SpanTask.OUTPUT_NAMES, row, strict=True)) for row in rows]

    def create_unlabelled_record(self) -> Record:
        return {"selected_text": "", "start": 0, "end": 0, "confidence": 0.0}

    def to_columns(self, predictions: Predictions) -> dict[str, list[Any]]:
        name = f"predicted_{self._label_columns[0]}"
        return {name: predictions["selected_text"], "confidence": predictions["confidence"]}

    def to_prediction_frame(self, table: Table, predictions: Predictions) -> pd.DataFrame:
        columns = {
            "row": table.cells.index,
            "label_column": self._label_columns[0],
            "prediction": predictions["selected_text"],
            "confidence": predictions["confidence"],
        }
        return pd.DataFrame(columns | {"label": self._task.schema.get_strata(table).to_numpy()})

    def get_highlights(self, texts: list[str], predictions: Predictions) -> Highlights:
        rows = zip(*(predictions[name] for name in ("selected_text", "start", "end")), strict=True)
        spans = ({"text": text, "start": start, "end": end} for text, start, end in rows)
        return [{self._label_columns[0]: [span]} for span in spans]

    def to_submission(self, table: Table, predictions: Predictions) -> pd.DataFrame:
        if "textID" not in table.cells:
            raise UserError(f"{table.name} has no textID column, which a submission needs. Add it.")
        return table.cells[["textID"]].assign(selected_text=predictions["selected_text"])

    def score_example(self, target: str, prediction: str) -> float:
        return compute_jaccard(target, prediction)
