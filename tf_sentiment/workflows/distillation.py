"""Distillation: a teacher predicts the training texts and any others, as a student's targets."""

import dataclasses
import functools
import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tf_sentiment.core import run_format
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.near_duplicates import find_seen_texts, hash_canonical_texts
from tf_sentiment.datasets.readers.reader import hash_file, read_table
from tf_sentiment.datasets.table import Table
from tf_sentiment.serving.batching import concatenate_predictions
from tf_sentiment.serving.prediction_cache import PredictionCache
from tf_sentiment.serving.predictor import Predictor
from tf_sentiment.settings import RunSettings, Settings
from tf_sentiment.tasks import dataset_splits
from tf_sentiment.tasks.dataset_splits import DatasetSplits
from tf_sentiment.tasks.formatters import get_formatter
from tf_sentiment.tasks.schemas.base import Schema
from tf_sentiment.tasks.soft_targets import add_soft_targets, extract_soft_targets
from tf_sentiment.tasks.task import Examples, Predictions
from tf_sentiment.text.language import find_languages
from tf_sentiment.text.preprocessor import Preprocessor
from tf_sentiment.training.distributed import WorkerGroup
from tf_sentiment.workflows.loading import load_predictor
from tf_sentiment.workflows.run_directory import DATA_FRAMES_DIRECTORY
from tf_sentiment.workflows.saved_run import SavedRun, load_training_text_hashes

_log = logging.getLogger(__name__)
_ROWS_PER_CHUNK = 500


def hash_teacher_inputs(settings: RunSettings, data: DatasetSplits) -> dict[str, str]:
    if not settings.teacher:
        return {}
    teacher, file = SavedRun(settings.teacher), settings.unlabelled_file
    teacher.check_trained_on(data.file_hashes, data.train.name)
    if teacher.task.schema.columns != data.task.schema.columns:
        raise UserError(
            f"{teacher.path} was trained on other columns. Use `python -m experiments.compress`."
        )
    return {"teacher": teacher.model_hash} | ({"unlabelled_file": hash_file(file)} if file else {})


def _load_unlabelled_rows(settings: Settings, schema: Schema, omitted: Iterable[Table]) -> Table:
    """Omits the texts of `omitted`. A held-out one would inflate the student's scores."""
    table = read_table(settings.unlabelled_file, settings.encoding, settings.column_names)
    table, column = schema.select_columns(table, schema.INPUTS, {}), schema.columns["text"]
    hashes = [hash_canonical_texts(x.cells[column]) for x in omitted]
    held_out = np.concatenate([np.zeros(0, "<u8"), *hashes])
    mask = ~find_seen_texts(table.cells[column], held_out) & ~table.find_blank_rows(column)
    _log.info(f"Unlabelled texts: {mask.sum():,}, after {(~mask).sum():,} empty or held-out ones.")
    return table.select_rows(mask)


def _predict_soft_targets(
    teacher: Predictor, table: Table, cache_path: StoragePath, cache_key: Any
) -> Predictions:
    """Caches them in the run directory, so that a resumed run does not predict them again."""
    rows, size = table.cells.index, _ROWS_PER_CHUNK
    chunks = (table.select_rows(rows[start : start + size]) for start in range(0, len(rows), size))

    def predict_chunk(chunk: Table) -> Predictions:
        return extract_soft_targets(teacher.task, teacher.predict_table(chunk, detailed=True))

    with PredictionCache(cache_path, cache_key) as cache:
        cache.write_missing_chunks(chunks, predict_chunk, len(rows), "Teacher")
        return concatenate_predictions(cache)


def _select_predictions(predictions: Predictions, table: Table, rows: Any) -> Predictions:
    positions = table.cells.index.get_indexer(rows)
    return {name: [values[x] for x in positions] for name, values in predictions.items()}


def _label_with_teacher(teacher: SavedRun, settings: Settings, labelled: Table) -> DatasetSplits:
    """Trains on all of `labelled`, and validates on unlabelled texts unless there is a file."""
    task, predictor = teacher.task, load_predictor(teacher.path)
    schema, text_column = task.schema, task.schema.columns["text"]
    held_out = dataset_splits.load_held_out_files(schema, settings).values()
    unlabelled = _load_unlabelled_rows(settings, schema, [labelled, *held_out])
    if len(unlabelled.cells) < 2:
        raise UserError(f"{unlabelled.name} has fewer than two new texts. Add unlabelled texts.")
    predictor.validate_table(unlabelled)
    # Errors name the rows of the unlabelled file, so the labelled rows are numbered after those.
    cells = labelled.cells.set_axis(labelled.cells.index + unlabelled.cells.index.max())
    table = Table(unlabelled.name, pd.concat([unlabelled.cells, cells]))

    file_hashes = dataset_splits.hash_data_files(settings), hash_file(settings.unlabelled_file)
    path = StoragePath(settings.output_dir) / DATA_FRAMES_DIRECTORY / "soft_targets"
    predictions = _predict_soft_targets(predictor, table, path, [predictor.model_hash, file_hashes])
    teacher_labels = _select_predictions(predictions, table, unlabelled.cells.index)
    unlabelled = get_formatter(task).attach_predictions(unlabelled, teacher_labels)
    table = Table(table.name, pd.concat([unlabelled.cells, cells]))

    schema = dataclasses.replace(
        schema, languages=find_languages(table.cells[text_column].tolist())
    )
    seen = np.union1d(
        load_training_text_hashes(teacher.path), hash_canonical_texts(cells[text_column])
    )
    settings = dataclasses.replace(settings, max_train_rows=None)
    data = dataset_splits.split_dataset(type(task), schema, table, settings, seen)
    soft_targets = _select_predictions(predictions, table, data.train.cells.index)
    return dataclasses.replace(
        data, soft_targets=soft_targets, has_teacher_labels=not settings.valid_file
    )


def load_student_splits(settings: Settings) -> DatasetSplits:
    """A student validates on its teacher's held-out rows, if the teacher has any."""
    teacher = SavedRun(settings.teacher)
    task_type, schema = type(teacher.task), teacher.task.schema
    seen = load_training_text_hashes(settings.init_from, teacher.path)
    if teacher.settings.train_file:
        teacher.check_trained_on(dataset_splits.hash_data_files(settings), settings.train_file)
        has_valid_rows = settings.valid_file or run_format.has_held_out_rows(teacher.path)
        if has_valid_rows or not settings.unlabelled_file:
            return dataset_splits.load_splits(task_type, settings, seen)
    if settings.train_file:
        labelled = dataset_splits.load_labelled_file(schema, settings.train_file, settings)
    elif settings.unlabelled_file:
        labelled = Table("", pd.DataFrame(columns=[*schema.columns.values()], dtype="str"))
    else:
        raise UserError(f"{teacher.path} has no training texts. Pass --unlabelled_file=FILE.")
    texts = labelled.cells[schema.columns["text"]]
    if not settings.unlabelled_file:
        schema = dataclasses.replace(schema, languages=find_languages(texts.tolist()))
        return dataset_splits.split_dataset(task_type, schema, labelled, settings, seen)
    if teacher.settings.train_file:  # It may have trained on a sample of the file.
        labelled = labelled.select_rows(find_seen_texts(texts, seen))
    return _label_with_teacher(teacher, settings, labelled)


def build_distillation_examples(
    settings: Settings, data: DatasetSplits, preprocessor: Preprocessor, workers: WorkerGroup
) -> Examples:
    task = data.task

    def build_examples(table: Table, soft_targets: Predictions) -> Examples:
        examples = task.build_examples(table, preprocessor, settings)
        soft_targets = _select_predictions(soft_targets, table, examples["row"].numpy())
        return add_soft_targets(task, examples, soft_targets)

    if data.soft_targets:
        return build_examples(data.train, data.soft_targets)
    teacher, tables, datasets = load_predictor(settings.teacher), [data.train], []
    if settings.unlabelled_file:
        tables.append(_load_unlabelled_rows(settings, task.schema, data.eval_splits.values()))
        teacher.validate_table(tables[-1])
    for index, table in enumerate(x for x in tables if len(x.cells)):
        path = StoragePath(settings.output_dir) / f"lessons-{index}"
        predict = functools.partial(_predict_soft_targets, teacher, table, path, teacher.model_hash)
        soft_targets = workers.run_on_chief(predict)
        labelled = get_formatter(task).attach_predictions(table, soft_targets) if index else table
        datasets.append(build_examples(labelled, soft_targets))
    return {name: tf.concat([dataset[name] for dataset in datasets], 0) for name in datasets[0]}
