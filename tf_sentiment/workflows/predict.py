"""Predicts a file of any length, one chunk at a time."""

import collections
import itertools
import logging
import pickle
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.run_format import METRICS_FILE, RUN_ENTRIES, RUN_FILE
from tf_sentiment.datasets import writers
from tf_sentiment.datasets.columns import find_columns, log_columns
from tf_sentiment.datasets.readers.reader import hash_file, read_chunks
from tf_sentiment.datasets.table import Table
from tf_sentiment.reporting.error_rates import load_evaluation_confusion, load_run_confusion
from tf_sentiment.reporting.prediction_report import PredictionReport
from tf_sentiment.serving.prediction_cache import PredictionCache
from tf_sentiment.serving.predictor import Predictor
from tf_sentiment.tasks.formatters import get_formatter
from tf_sentiment.tasks.task import Predictions
from tf_sentiment.text import language
from tf_sentiment.text.readability import NO_LABEL_REASON, describe_reasons

_log = logging.getLogger(__name__)


def _check_output(file: str, output: StoragePath, flag: str) -> None:
    """Rejects an output that would replace the input, or a file of a run or of `evaluate`."""
    writers.check_output_is_not_input(file, output)
    parts = str(output if output.is_remote else Path(output).resolve()).split("/")
    for index, name in enumerate(parts):
        directory = StoragePath("/".join(parts[:index]) or "/")
        if name in RUN_ENTRIES and any((directory / x).exists() for x in (RUN_FILE, METRICS_FILE)):
            raise UserError(
                f"{output} would overwrite a part of the run in {directory}. Pass another {flag}."
            )


def create_report(
    predictor: Predictor, group_by: str = "", complaint_label: str = "", error_rates: str = ""
) -> PredictionReport:
    """`error_rates` is an output directory of `evaluate`. By default, the run's own are used."""
    if not error_rates:
        confusion = load_run_confusion(predictor.directory)
    elif predictor.task.schema.class_columns:
        confusion = load_evaluation_confusion(StoragePath(error_rates), predictor.model_hash)
    else:
        raise UserError("A span model predicts no labels to count. Omit --error_rates.")
    return PredictionReport(predictor.task, group_by, complaint_label, confusion)


def predict_file(
    predictor: Predictor,
    file: str,
    output: StoragePath,
    *,
    columns: Mapping[str, str],
    encoding: str = "utf-8",
    column_names: str = "",
    submission: bool = False,
    evidence: bool = False,
    report: tuple[StoragePath, PredictionReport] | None = None,
) -> int:
    """Writes one row for every row of `file`, and returns the row count."""
    schema, formatter = predictor.task.schema, get_formatter(predictor.task)
    output = StoragePath(output)
    writers.check_output_name(output, exact_csv=submission)
    _check_output(file, output, "--output")
    if report:
        _check_output(file, StoragePath(report[0]), "--report=FILE.html")
    chunks = read_chunks(file, encoding, column_names)
    first_chunk = next(chunks)
    headers = find_columns(first_chunk, schema.INPUTS, columns, schema.columns)
    log_columns(headers)

    def predict_chunk(chunk: Table) -> Predictions:
        inputs = predictor.validate_table(schema.rename_columns(chunk, headers))
        return predictor.predict_inputs(inputs, evidence=evidence)

    def format_chunk(chunk: Table, predictions: Predictions, add_reasons: bool) -> pd.DataFrame:
        if submission:  # A competition needs a label in every row.
            return formatter.to_submission(chunk, predictions)
        reasons, new_columns = predictions[NO_LABEL_REASON], formatter.to_columns(predictions)
        new_columns |= {"evidence": predictions["evidence"]} if evidence else {}
        new_columns = {
            name: [None if reason else value for value, reason in zip(values, reasons, strict=True)]
            for name, values in new_columns.items()
        }
        new_columns |= {NO_LABEL_REASON: reasons} if add_reasons else {}
        return writers.append_columns(chunk.typed_cells, new_columns)

    # The whole file is validated, and buffered on disk, before any of it is predicted.
    with tempfile.TemporaryFile() as buffer:
        sizes: list[int] = []
        language_counts: collections.Counter[str] = collections.Counter()
        for chunk in itertools.chain([first_chunk], chunks):
            inputs = predictor.validate_table(schema.rename_columns(chunk, headers))
            language_counts += language.count_languages(inputs["text"])
            writers.check_excel_limits(output, chunk.cells, sum(sizes))
            if report:
                report[1].count_groups(chunk)
            pickle.dump(chunk, buffer)
            sizes.append(len(chunk.cells))
        if language_warning := language.describe_mismatch(language_counts, schema.languages):
            _log.warning(language_warning)
        empty_chunk = first_chunk.select_rows([])
        format_chunk(empty_chunk, predict_chunk(empty_chunk), False)  # Fails early, if at all.

        def reread_chunks() -> Iterator[Table]:
            buffer.seek(0)
            return (pickle.load(buffer) for _ in sizes)

        job = [hash_file(file), encoding, column_names, headers, predictor.model_hash, evidence]
        with PredictionCache(output, [*job, sizes]) as cache:
            cache.write_missing_chunks(reread_chunks(), predict_chunk, sum(sizes), "Predicting")
            reasons = collections.Counter(x for chunk in cache for x in chunk[NO_LABEL_REASON] if x)
            flags = itertools.repeat(bool(reasons))
            writers.write_chunks(
                lambda: map(format_chunk, reread_chunks(), cache, flags), output, submission
            )
            if reasons:
                outcome = "the model's default label" if submission else "no label"
                _log.warning(f"Rows with {outcome}: {describe_reasons(reasons)}.")
            if report:
                report_path, summary = report
                for chunk, predictions in zip(reread_chunks(), cache, strict=True):
                    summary.add_chunk(chunk, schema.rename_columns(chunk, headers), predictions)
                page = summary.render(first_chunk.name, predictor.get_highlights, language_warning)
                filesystem.write_text(report_path, page)
            cache.discard()
    return sum(sizes)
