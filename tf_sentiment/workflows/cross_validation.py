"""Trains one model for each fold, and turns their predictions into scores for every row."""

import collections
import dataclasses
import functools
import logging
import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from tf_sentiment.core import filesystem, run_format
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.serialization import deserialize, serialize, stored
from tf_sentiment.reporting.baselines import Baselines
from tf_sentiment.reporting.labelled_predictions import OutOfFoldPredictions
from tf_sentiment.serving.batching import concatenate_predictions
from tf_sentiment.settings import Settings
from tf_sentiment.tasks.dataset_splits import DatasetSplits
from tf_sentiment.tasks.task import Predictions
from tf_sentiment.training import trainer
from tf_sentiment.training.runner import Runner
from tf_sentiment.training.schedule import Schedule
from tf_sentiment.training.validator import Validator
from tf_sentiment.workflows.run_setup import RunContext

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FoldResult:
    """The uncalibrated predictions for a fold's held-out rows, and the cost of its training."""

    predictions: Predictions = stored("predictions")
    seconds: float = stored("seconds")
    trained_row_count: int = stored("rows")


def _get_result_path(run_directory: StoragePath, fold_id: int) -> StoragePath:
    return run_directory / run_format.FOLDS_DIRECTORY / f"{fold_id + 1}.json"


def has_unfinished_folds(data: DatasetSplits, run_directory: StoragePath) -> bool:
    return not all(_get_result_path(run_directory, x).exists() for x in range(data.fold_count))


def count_fold_steps(settings: Settings, row_count: int, fold_count: int) -> int:
    """Shortens only a long run, since an undertrained fold understates the final model."""
    final_steps = Schedule(settings, row_count).total_steps
    # Under XLA the held-out rows stay in their batches, with no weight.
    same_epoch_steps = final_steps if settings.xla else final_steps * (fold_count - 1) / fold_count
    return math.ceil(min(same_epoch_steps, max(settings.min_fold_steps, final_steps / 2)))


def train_folds(
    run: RunContext, runner: Runner, validator: Validator, run_directory: StoragePath
) -> list[FoldResult]:
    """Trains the folds that have no result yet, then restores the initial state of `runner`.

    A fold predicts with its last weights, so its held-out rows select nothing.
    """
    data, workers = run.data, run.workers
    step_count = count_fold_steps(run.settings, runner.row_count, data.fold_count)
    settings = dataclasses.replace(run.settings, max_steps=step_count, validation_steps=step_count)
    initial_weights, results = runner.step.get_weights(), []
    for fold_id in range(data.fold_count):
        path = _get_result_path(run_directory, fold_id)
        directory = run_directory / run_format.FOLDS_DIRECTORY / str(fold_id + 1)
        if not workers.run_on_chief(path.exists):
            _log.info(f"Fold {fold_id + 1} of {data.fold_count}:")
            held_out = data.eval_splits["valid"].select_rows(data.fold_ids == fold_id)
            runner.restart(initial_weights, ~np.isin(run.examples["row"], held_out.cells.index))
            state = trainer.fit(runner, settings=settings, directory=directory)
            result = FoldResult(validator.predict_table(held_out), state.seconds, state.rows)
            workers.run_on_chief(functools.partial(filesystem.write_json, path, serialize(result)))
        workers.run_on_chief(directory.remove)
        content = workers.run_on_chief(functools.partial(filesystem.read_json, path))
        results.append(deserialize(FoldResult, content))
    runner.restart(initial_weights)
    _log.info("The final model, on every row:")
    return results


def _merge_folds(fold_ids: pd.Series, chunks: Iterable[Predictions]) -> Predictions:
    """Puts each fold's predictions in the order of the rows."""
    positions = np.argsort(np.argsort(fold_ids.to_numpy(), kind="stable")).tolist()
    merged = concatenate_predictions(chunks)
    return {name: [values[x] for x in positions] for name, values in merged.items()}


def merge_fold_results(data: DatasetSplits, folds: Sequence[FoldResult]) -> Predictions:
    return _merge_folds(data.fold_ids, (x.predictions for x in folds))


def _predict_baselines(data: DatasetSplits, mask_pattern: str) -> dict[str, Predictions]:
    chunks = collections.defaultdict(list)
    for fold_id in range(data.fold_count):
        held_out = data.eval_splits["valid"].select_rows(data.fold_ids == fold_id)
        train = data.train.select_rows(data.train.cells.index.drop(held_out.cells.index))
        baselines = Baselines.fit(data.task, train, mask_pattern)
        for name, predictions in baselines.predict(data.task, held_out).items():
            chunks[name].append(predictions)
    return {name: _merge_folds(data.fold_ids, x) for name, x in chunks.items()}


def _calibrate_folds(data: DatasetSplits, folds: Sequence[FoldResult]) -> Predictions:
    """Calibrates each fold on the others, so that no row fits the offsets that score it."""
    chunks, valid = [], data.eval_splits["valid"]
    for fold_id, fold in enumerate(folds):
        is_held_out = data.fold_ids == fold_id
        others = (x.predictions for x in folds if x is not fold)
        predictions = _merge_folds(data.fold_ids[~is_held_out], others)
        task = data.task.calibrate(data.train, valid.select_rows(~is_held_out), predictions)
        chunks.append(task.apply_calibration(valid.select_rows(is_held_out), fold.predictions))
    return _merge_folds(data.fold_ids, chunks)


def collect_predictions(
    data: DatasetSplits, folds: Sequence[FoldResult], mask_pattern: str
) -> OutOfFoldPredictions:
    predictions, baselines = _calibrate_folds(data, folds), _predict_baselines(data, mask_pattern)
    valid = data.eval_splits["valid"]
    return OutOfFoldPredictions(data.task, valid, predictions, len(folds), baselines)
