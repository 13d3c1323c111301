"""Scores a trained model on a labelled file."""

from collections.abc import Mapping

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.run_format import METRICS_FILE, RUN_FILE
from tf_sentiment.datasets import writers
from tf_sentiment.datasets.columns import find_columns, log_columns
from tf_sentiment.datasets.readers.reader import read_table
from tf_sentiment.datasets.table import Table
from tf_sentiment.reporting import results
from tf_sentiment.reporting.labelled_predictions import LabelledPredictions
from tf_sentiment.serving.predictor import Predictor
from tf_sentiment.tasks.evidence import score_evidence
from tf_sentiment.tasks.formatters import get_formatter
from tf_sentiment.tasks.polarity import PolarityTask
from tf_sentiment.text.readability import NO_LABEL_REASON

_PREDICTIONS_FILE = "predictions.jsonl"


def _predict_comparison(
    comparison: Predictor, predictor: Predictor, table: Table, columns: Mapping[str, str]
) -> LabelledPredictions:
    tasks = comparison.task, predictor.task
    if len({(type(task), len(task.schema.label_columns)) for task in tasks}) > 1:
        raise UserError(f"{comparison.name} predicts other labels. Compare two runs of one task.")
    table = comparison.task.schema.load_labelled_rows(table, columns, skip_bad_rows=False)
    return LabelledPredictions(comparison.task, table, comparison.predict_table(table))


def evaluate_file(
    predictor: Predictor,
    file: str,
    output_dir: StoragePath | None,
    *,
    columns: Mapping[str, str],
    encoding: str = "utf-8",
    column_names: str = "",
    skip_bad_rows: bool = False,
    evidence: bool = False,
    comparison: Predictor | None = None,
) -> results.Metrics:
    """Returns the metrics, and writes them, the predictions and a report to `output_dir`.

    `comparison` predicts the same rows, for a paired test.
    """
    task, schema = predictor.task, predictor.task.schema
    if evidence and not isinstance(task, PolarityTask):
        raise UserError("Deleting the evidence is measured for polarity. Omit --evidence.")
    source = read_table(file, encoding, column_names).drop_empty_rows()
    source = schema.reshape_table(source, columns)
    table = schema.load_labelled_rows(source, columns, skip_bad_rows)
    log_columns(find_columns(source, schema.INPUTS + schema.LABELS, columns, schema.columns))
    source = source.select_rows(table.cells.index)
    if output_dir:
        output_dir = StoragePath(output_dir)
        for name in (_PREDICTIONS_FILE, METRICS_FILE):
            writers.check_output_is_not_input(file, output_dir / name)
        if (output_dir / RUN_FILE).exists():
            raise UserError(f"{output_dir} holds a run. Choose another --output_dir.")
    comparisons = {}
    if comparison:
        comparisons[comparison.name] = _predict_comparison(comparison, predictor, source, columns)

    predictions = predictor.predict_table(table, detailed=evidence)
    splits = {"test": LabelledPredictions(task, table, predictions)}
    metrics: results.Metrics = {"rows": len(table.cells), "model_hash": predictor.model_hash}
    metrics |= results.evaluate_splits(predictor.directory, splits, comparisons)
    if evidence:
        texts = schema.get_inputs(table)["text"]
        metrics["evidence"] = score_evidence(
            texts, predictions, lambda edited: predictor.predict_inputs({"text": edited})
        )
    if output_dir:
        new_columns = get_formatter(task).to_columns(predictions)
        if any(predictions[NO_LABEL_REASON]):
            new_columns[NO_LABEL_REASON] = predictions[NO_LABEL_REASON]
        rows = writers.append_columns(source.typed_cells, new_columns)
        writers.write_table(rows, output_dir / _PREDICTIONS_FILE)
        path, title = predictor.directory / METRICS_FILE, predictor.directory.name
        run_metrics = filesystem.read_json(path) if path.exists() else {}
        highlight = predictor.get_highlights
        results.write_results(output_dir, title, highlight, splits, metrics, run_metrics)
    return metrics
