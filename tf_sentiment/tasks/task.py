"""The abstract task: how rows become targets, the loss, the decoding and the metrics."""

import abc
import dataclasses
import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from tf_sentiment import tasks
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.serialization import deserialize, serialize
from tf_sentiment.datasets.table import Table
from tf_sentiment.tasks.schemas.base import Schema
from tf_sentiment.text.preprocessor import Preprocessor, Tensors

Examples = dict[str, tf.Tensor | tf.RaggedTensor]
Predictions = dict[str, list[Any]]  # The SavedModel's outputs as Python values, one per row.
Scores = dict[str, Any]  # Metrics by name. A value may be a dictionary of metrics.
_TASK_TYPES: dict[str, type["Task"]] = {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(abc.ABC):
    """A kind of prediction. Its `stored` fields are what it learned, which a SavedModel keeps.

    A subclass in this package also registers a formatter (`formatters.py`) and a baseline
    (`baselines.py`), and for distillation its soft targets (`soft_targets.py`).

    Example:
        >>> columns = {"text": "review", "label": "recommends"}
        >>> schema = PolaritySchema(columns=columns, labels=["no", "yes"])
        >>> PolarityTask(schema=schema).labels
        ['no', 'yes']
    """

    NAME: ClassVar[str]  # Identifies the subclass in a SavedModel's manifest.
    SCHEMA_TYPE: ClassVar[type[Schema]]
    OUTPUT_NAMES: ClassVar[tuple[str, ...]]  # Of `serving_default`.
    MONITORED_METRIC: ClassVar[str]  # Selects the best checkpoint.
    # For each output of `compute_logits`, the output of `detailed` that is its softmax.
    LOGIT_PROBABILITIES: ClassVar[dict[str, str]] = {}
    # The matches that `preprocess_inputs` replaces by a space, as patterns for `tokenizer.json`.
    BLANKED_PATTERNS: ClassVar[tuple[str, ...]] = ()

    schema: Schema

    def __init_subclass__(cls) -> None:
        if "NAME" in vars(cls):
            _TASK_TYPES[cls.NAME] = cls

    @classmethod
    def from_data(cls, schema: Any, train: Table, settings: Any) -> Self:
        """Creates the task, with whatever it learns from the training rows without a model."""
        return cls(schema=schema)

    @abc.abstractmethod
    def build_examples(self, train: Table, preprocessor: Preprocessor, settings: Any) -> Examples:
        """Returns features, targets and `row` numbers for the rows that the model trains on."""

    @abc.abstractmethod
    def compute_loss(self, outputs: Tensors, batch: Tensors) -> tf.Tensor:
        """Returns `float32[batch]`."""

    @abc.abstractmethod
    def calibrate(self, train: Table, valid: Table, predictions: Predictions) -> Self:
        """Returns a copy that is calibrated on the trained model's validation `predictions`."""

    def apply_calibration(self, table: Table, predictions: Predictions) -> Predictions:
        """Converts an uncalibrated model's predictions to those that this task would decode."""
        return predictions

    @abc.abstractmethod
    def preprocess_inputs(self, inputs: Tensors, preprocessor: Preprocessor) -> Tensors:
        """Converts raw strings to the model's padded inputs and whatever decoding needs."""

    @abc.abstractmethod
    def decode_outputs(self, features: Tensors, outputs: Tensors) -> Tensors:
        """Converts the model's outputs to those of the `detailed` signature."""

    def compute_logits(self, outputs: Tensors, is_text: tf.Tensor) -> Tensors:
        """Converts the model's outputs to an ONNX export's. `is_text` is `bool[batch, length]`."""
        raise NotImplementedError

    def describe_outputs(self) -> dict[str, Any]:
        """Returns the entries of `config.json` with which a reader decodes `compute_logits`."""
        raise UserError(f"The task {self.NAME!r} has no ONNX export. Deploy it with `serve`.")

    @abc.abstractmethod
    def compute_sufficient_statistics(self, table: Table, predictions: Predictions) -> Any:
        """Returns a sparse `[row, statistic]` matrix, whose sums determine the metrics."""

    @abc.abstractmethod
    def compute_metrics(self, totals: np.ndarray) -> Scores:
        """Converts `[..., statistic]` sums to metrics of the leading shape."""

    def create_pseudo_rows(self, totals: np.ndarray) -> np.ndarray:
        """Returns the statistics of a wrong row and of a correct one, which widen the intervals.

        Further rows widen only a score's own interval, not that of a difference.
        """
        return np.zeros((2, len(totals)))


def _convert_to_floats(scores: Scores) -> Scores:
    return {
        name: _convert_to_floats(value) if isinstance(value, dict) else float(value)
        for name, value in scores.items()
        if isinstance(value, dict) or not np.isnan(value)
    }


def score_statistics(task: Task, statistics: Any) -> Scores:
    """Returns the metrics that are defined for the rows of these sufficient `statistics`."""
    return _convert_to_floats(task.compute_metrics(statistics.sum(0)))


def score_predictions(task: Task, table: Table, predictions: Predictions) -> Scores:
    return score_statistics(task, task.compute_sufficient_statistics(table, predictions))


def serialize_task(task: Task) -> dict[str, Any]:
    return {"name": task.NAME, **serialize(task.schema), **serialize(task)}


def deserialize_task(config: Mapping[str, Any]) -> Task:
    if config["name"] not in _TASK_TYPES:
        for module in pkgutil.iter_modules(tasks.__path__, f"{tasks.__name__}."):
            importlib.import_module(module.name)
    if config["name"] not in _TASK_TYPES:
        raise UserError(f"The task {config['name']!r} is not defined. Import its module first.")
    task_type = _TASK_TYPES[config["name"]]
    return deserialize(task_type, config, schema=deserialize(task_type.SCHEMA_TYPE, config))
