"""Runs a SavedModel from Python."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pandas as pd
import tensorflow as tf
import tensorflow_text  # noqa: F401 (registers the ops that a SavedModel uses)

from tf_sentiment.core import run_format
from tf_sentiment.core.errors import UserError, summarize_error
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.fork_guard import check_not_forked
from tf_sentiment.datasets.table import Table
from tf_sentiment.serving.batching import (
    BYTES_PER_BATCH,
    INT8_BYTES_PER_BATCH,
    bind_signature,
    concatenate_predictions,
    predict_in_batches,
)
from tf_sentiment.serving.python_inputs import INPUT_NAME, read_arguments
from tf_sentiment.tasks.formatters import Highlights, Record, get_formatter
from tf_sentiment.tasks.schemas.base import Inputs
from tf_sentiment.tasks.schemas.row_errors import find_invalid_cells
from tf_sentiment.tasks.task import Predictions, deserialize_task
from tf_sentiment.text import language
from tf_sentiment.text.preprocessor import Tensors
from tf_sentiment.text.readability import BLANK_TEXT, NO_LABEL_REASON

_log = logging.getLogger(__name__)
_MAX_ROWS_WITH_ATTENTION = 1000  # At a time, which bounds the memory for evidence.


class Predictor:
    """A trained model that predicts from raw text. `tf_sentiment.load` returns one.

    Args:
        directory: A run directory, or the `saved_model` directory in one.
        int8_name: The subdirectory whose int8 model is used if it exists; "" for none.
        cpu_only: Whether to ignore GPUs.
        load_accelerated_function: Given `directory` and a function that loads the SavedModel,
            returns a faster equivalent of the `detailed` signature, or `None`.

    Example:
        >>> tf_sentiment.load("runs/posts").predict("Great food")
        [{'label': 'positive', 'confidence': 0.98, 'probabilities': {...}}]
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        int8_name: str = run_format.INT8_DIRECTORY,
        cpu_only: bool = False,
        load_accelerated_function: Callable[..., Callable[..., Tensors] | None] | None = None,
    ) -> None:
        self.name, self.directory = os.fspath(directory), StoragePath(directory).absolute()
        self._arguments = str(self.directory), int8_name, cpu_only, load_accelerated_function
        self._saved_model_path, manifest = run_format.find_saved_model(self.directory)
        self.task = deserialize_task(manifest["task"])
        int8_path = self.directory / int8_name
        self.is_int8 = bool(int8_name) and int8_path.exists()
        self.engine_directory = int8_path if self.is_int8 else self._saved_model_path
        self._cpu_only = cpu_only or self.is_int8
        can_accelerate = manifest["has_stages"] and not self._cpu_only
        self._load_accelerated_function = load_accelerated_function if can_accelerate else None
        self._has_reasons = NO_LABEL_REASON in manifest["detailed_outputs"]
        self._formatter = get_formatter(self.task)
        self._reported_languages: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the absolute path, not the weights, which load again on first use."""
        return type(self), self._arguments

    @property
    def model_hash(self) -> str:
        return run_format.hash_saved_model(self._saved_model_path) + "int8" * self.is_int8

    @functools.cached_property
    def _engine(self) -> Any:
        path = self.engine_directory
        try:
            if self.is_int8:
                from tf_sentiment.serving.onnx.int8_model import Int8Model

                return Int8Model(path)
            return tf.saved_model.load(str(path))
        except Exception as error:  # Protocol buffers and each engine have their own error types.
            raise UserError(
                f"{path} could not be loaded ({summarize_error(error)}). Copy all of it again."
            ) from error

    @functools.cached_property
    def _accelerated_function(self) -> Callable[..., Tensors] | None:
        load = self._load_accelerated_function
        return load(self.directory, lambda: self._engine) if load else None

    @functools.cached_property
    def _detailed_function(self) -> Callable[..., Tensors]:
        def get_scope() -> Any:  # A device scope applies to one thread.
            return tf.device("CPU") if self._cpu_only else contextlib.nullcontext()

        with get_scope():
            function = self._engine
        if not self.is_int8:
            function = bind_signature(function.signatures[run_format.DETAILED_SIGNATURE])

        def predict_batch(**inputs: tf.Tensor) -> Tensors:
            with get_scope():
                return function(**inputs)

        return predict_batch

    def run_signature(self, inputs: Inputs, detailed: bool) -> Predictions:
        """Always uses `detailed`, since TensorFlow takes a second to prepare each signature."""
        check_not_forked()
        names = [*self.task.OUTPUT_NAMES, *[NO_LABEL_REASON] * self._has_reasons]
        outputs = None if detailed else names
        if self._accelerated_function:
            predictions = predict_in_batches(self._accelerated_function, inputs, outputs, True)
        else:
            size = INT8_BYTES_PER_BATCH if self.is_int8 else BYTES_PER_BATCH
            predictions = predict_in_batches(self._detailed_function, inputs, outputs, False, size)
        if not self._has_reasons:  # Format version 1 does not expose unknown tokens.
            predictions[NO_LABEL_REASON] = [BLANK_TEXT * (not x.strip()) for x in inputs["text"]]
        return predictions

    def predict_inputs(self, inputs: Inputs, evidence: bool = False) -> Predictions:
        """Returns the task's `OUTPUT_NAMES`, `no_label_reason`, and optionally `evidence`."""
        if not evidence:
            return self.run_signature(inputs, detailed=False)

        def predict_chunk(start: int) -> Predictions:
            chunk = {k: v[start : start + _MAX_ROWS_WITH_ATTENTION] for k, v in inputs.items()}
            detailed = self.run_signature(chunk, detailed=True)
            outputs = {name: detailed[name] for name in (*self.task.OUTPUT_NAMES, NO_LABEL_REASON)}
            return outputs | {"evidence": self._formatter.get_evidence(chunk["text"], detailed)}

        starts = range(0, max(len(inputs["text"]), 1), _MAX_ROWS_WITH_ATTENTION)
        return concatenate_predictions(map(predict_chunk, starts))

    def validate_table(self, table: Table) -> Inputs:
        """Returns the inputs of a table that has the training headers, if every row is valid."""
        schema = self.task.schema
        inputs = schema.get_inputs(table)
        errors = find_invalid_cells(table, (schema.columns[name] for name in inputs))
        schema.check_inputs(inputs, table.name, table.cells.index.tolist(), *errors)
        return inputs

    def predict_table(self, table: Table, detailed: bool = False) -> Predictions:
        return self.run_signature(self.validate_table(table), detailed)

    def get_highlights(self, table: Table) -> Highlights:
        inputs = self.validate_table(table)
        return self._formatter.get_highlights(inputs["text"], self.run_signature(inputs, True))

    def _warn_about_languages(self, texts: list[str]) -> None:
        """Warns once for each language, so that a server's log stays short."""
        if not self.task.schema.languages:
            return
        counts = language.count_languages(texts)
        warning = language.describe_mismatch(counts, self.task.schema.languages)
        if warning and not self._reported_languages.issuperset(counts):
            self._reported_languages.update(counts)
            _log.warning(warning)

    def predict(
        self,
        texts: str | Iterable[str] | pd.DataFrame | Mapping[str, Any],
        sentiment: str | Iterable[str] | None = None,
        *,
        evidence: bool = False,
    ) -> list[Record]:
        """Returns one dictionary for each text, in order.

        A text that is blank or mostly unknown tokens gets no label, and a `no_label_reason`.

        Args:
            texts: A string, a sequence of strings, or a DataFrame or dictionary of columns.
            sentiment: For a span model, one for all the texts or one for each. By default it is
                a column of `texts`.
            evidence: Whether to add the spans that received the most attention.
        """
        inputs = read_arguments(self.task.schema, texts, sentiment=sentiment)
        self.task.schema.check_inputs(inputs, INPUT_NAME, range(1, len(inputs["text"]) + 1))
        self._warn_about_languages(inputs["text"])
        predictions = self.predict_inputs(inputs, evidence)
        records = self._formatter.to_records(predictions)
        for index, reason in enumerate(predictions[NO_LABEL_REASON]):
            if reason:
                records[index] = self._formatter.create_unlabelled_record()
                records[index][NO_LABEL_REASON] = reason
            if evidence:
                spans = predictions["evidence"][index]
                no_spans = {name: [] for name in spans} if isinstance(spans, dict) else []
                records[index]["evidence"] = no_spans if reason else spans
        return records
