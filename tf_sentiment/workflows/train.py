"""Loads, trains, exports and evaluates a run. Read this module first."""

import contextlib
import dataclasses
import functools
import gc
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_sentiment.core import filesystem, run_format
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.serialization import serialize
from tf_sentiment.datasets.writers import write_table
from tf_sentiment.encoders.encoder import LAYER_NAME
from tf_sentiment.layers.precision import precision_scope
from tf_sentiment.models import build_model, initialize_model
from tf_sentiment.reporting import results
from tf_sentiment.reporting.baselines import Baselines
from tf_sentiment.reporting.label_errors import rank_label_errors
from tf_sentiment.reporting.labelled_predictions import LabelledPredictions
from tf_sentiment.serving.batching import predict_in_batches
from tf_sentiment.serving.export import create_predict_function, create_stages, export_saved_model
from tf_sentiment.serving.predictor import Predictor
from tf_sentiment.settings import Settings
from tf_sentiment.tasks.dataset_splits import DatasetSplits
from tf_sentiment.tasks.schemas.base import Inputs
from tf_sentiment.tasks.task import Predictions, Task, score_predictions
from tf_sentiment.text import cleaning
from tf_sentiment.text.preprocessor import map_in_chunks
from tf_sentiment.text.readability import NO_LABEL_REASON
from tf_sentiment.training import hardware, trainer
from tf_sentiment.training.callbacks import Callback
from tf_sentiment.training.checkpoints import CheckpointManager, TrainerState
from tf_sentiment.training.schedule import Schedule
from tf_sentiment.training.validator import Validator
from tf_sentiment.workflows import cpu_savings, cross_validation, distillation
from tf_sentiment.workflows.cross_validation import FoldResult
from tf_sentiment.workflows.loading import load_predictor
from tf_sentiment.workflows.run_directory import RunDirectory
from tf_sentiment.workflows.run_setup import RunContext, prepare_run

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TrainingResult:
    """`model` holds the weights of the best checkpoint."""

    run: RunContext
    model: keras.Model
    validator: Validator
    state: TrainerState
    folds: list[FoldResult]

    def get_validation_predictions(self) -> Predictions:
        if self.folds:
            return cross_validation.merge_fold_results(self.run.data, self.folds)
        return self.validator.get_best_predictions(self.state.best_score)


def train(
    experiment: str,
    settings: Settings,
    data: DatasetSplits | None = None,
    explicit_names: Collection[str] = (),
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Trains into `settings.output_dir`, or resumes the run there. Returns the metrics.

    `prepare_run` describes the arguments, and `trainer.fit` the `callbacks`.
    """
    with _open_run(experiment, settings, explicit_names, data) as (run, directory):
        if metrics := run.workers.run_on_chief(directory.read_finished_metrics):
            _log.info(f"{directory.path} is finished already.")
            return metrics
        result, data = _fit_model(run, directory, callbacks), run.data
        weights, state, folds = result.model.get_weights(), result.state, result.folds
        predictions = result.get_validation_predictions()
        del result
        gc.collect()  # The export needs this memory.
        task = data.task
        if not data.has_teacher_labels:  # Agreeing with a teacher justifies no more confidence.
            task = task.calibrate(data.train, data.eval_splits["valid"], predictions)
        run.workers.run_on_chief(lambda: _export_model(run, task, weights, directory))
        return run.workers.run_on_chief(lambda: _evaluate_run(run, state, folds, directory))


@contextlib.contextmanager
def train_without_export(
    experiment: str, settings: Settings, required_split: str
) -> Iterator[TrainingResult]:
    """Trains as `train` does, on one split, but neither calibrates nor exports."""
    with _open_run(experiment, dataclasses.replace(settings, folds=0), ["head"]) as (
        run,
        directory,
    ):
        if required_split not in run.data.eval_splits:
            raise UserError(f"There are no {required_split} rows. Pass --{required_split}_file.")
        yield _fit_model(run, directory)


@contextlib.contextmanager
def _open_run(
    experiment: str,
    settings: Settings,
    explicit_names: Collection[str] = (),
    data: DatasetSplits | None = None,
) -> Iterator[tuple[RunContext, RunDirectory]]:
    """Prepares the run, and locks its directory unless that holds another configuration."""
    with RunDirectory(settings.output_dir) as directory:
        run = prepare_run(experiment, settings, explicit_names, data)
        with run.workers.translate_worker_errors():
            run.workers.run_on_chief(directory.acquire_lock)
            run.workers.run_on_chief(lambda: directory.check_manifest(run.manifest))
            yield run, directory


def _create_validation_function(
    run: RunContext, model: keras.Model
) -> Callable[[Inputs], Predictions]:
    """Returns a function that predicts from raw text with the current weights of `model`."""
    task, inference_model = run.data.task, model
    if hardware.is_tpu(run.workers.strategy):  # It supports neither strings nor dynamic shapes.
        with tf.device("CPU"):
            inference_model = build_model(run.manifest.experiment, run.settings, task, run.encoder)
    accelerated = bool(run.settings.xla) and inference_model is model
    stages = create_stages(task, run.preprocessor)
    function = create_predict_function(task, stages, inference_model, accelerated)
    names = [x for x in (*task.OUTPUT_NAMES, NO_LABEL_REASON) if x in function.structured_outputs]

    def predict(inputs: Inputs) -> Predictions:
        if inference_model is not model:
            inference_model.set_weights(model.get_weights())
        return predict_in_batches(function, inputs, names, accelerated)

    return predict


def _pretrain_encoder(run: RunContext, model: keras.Model, directory: RunDirectory) -> float:
    """Trains a language `model` on the training texts, and returns the seconds."""
    _log.info("Pretraining the encoder on the training texts.")
    settings, texts = run.settings, run.data.task.schema.get_inputs(run.data.train)["text"]
    settings = dataclasses.replace(
        settings, epochs=settings.pretraining_epochs, validation_steps=None
    )
    examples = map_in_chunks(run.preprocessor, texts)
    runner = trainer.create_runner(model, lambda x, _: x["loss"], examples, settings, run.workers)
    return trainer.fit(runner, settings=settings, directory=directory.path / "pretraining").seconds


def _fit_model(
    run: RunContext, directory: RunDirectory, callbacks: Sequence[Callback] = ()
) -> TrainingResult:
    settings, encoder, data, workers = run.settings, run.encoder, run.data, run.workers
    _log.info(
        f"Precision: {settings.precision}{', compiled by XLA' if settings.xla else ''}. "
        f"Replicas: {workers.strategy.num_replicas_in_sync}."
    )
    task, path = data.task, directory.path
    checkpoints = CheckpointManager(path / run_format.CHECKPOINTS_DIRECTORY)
    resumed_step = workers.run_on_chief(checkpoints.find_latest_valid_step)
    has_folds_left = workers.run_on_chief(lambda: cross_validation.has_unfinished_folds(data, path))
    with workers.strategy.scope():
        model = build_model(run.manifest.experiment, settings, task, encoder, settings.precision)
        encoder_layer, language_model = model.get_layer(LAYER_NAME), None
        if run.initial_run:
            run.initial_run.load_weights(model, task)
        else:
            # Otherwise the checkpoint has every weight, in time for its first use.
            if has_folds_left or settings.cache_frozen_layers or not resumed_step:
                initialize_model(model, encoder, task.schema.classes)
            with precision_scope(settings.precision):
                language_model = encoder.create_pretraining_model(encoder_layer)
    workers.run_on_chief(lambda: directory.initialize_run(run.manifest, encoder.stored_config))

    examples = run.examples
    if settings.teacher:
        examples = distillation.build_distillation_examples(
            settings, data, run.preprocessor, workers
        )
    if (settings.easy_row_rate or 1) < 1:
        examples = cpu_savings.add_sampling_probabilities(examples, data, settings)
    pretraining_seconds = _pretrain_encoder(run, language_model, directory) if language_model else 0
    encoder.freeze(encoder_layer, settings.frozen_layers or 0)
    if settings.cache_frozen_layers:
        cpu_savings.attach_frozen_cache(encoder_layer, settings, examples)

    valid, folds = data.eval_splits["valid"], []
    validator = Validator(task, valid, _create_validation_function(run, model), workers)
    validate: Callable[[], Any] = validator.validate
    if data.fold_count:  # The final model has no held-out rows, so it keeps its last weights.
        step_count = Schedule(settings, len(examples["row"])).total_steps
        settings = dataclasses.replace(settings, validation_steps=step_count)
    runner = trainer.create_runner(model, task.compute_loss, examples, settings, workers)
    if data.fold_count:
        folds = cross_validation.train_folds(run, runner, validator, path)
        predictions = cross_validation.merge_fold_results(data, folds)
        validate = functools.partial(score_predictions, task, valid, predictions)
    state = trainer.fit(
        runner,
        settings=settings,
        directory=path,
        validate=validate,
        monitored_metric=task.MONITORED_METRIC,
        resumed_step=resumed_step,
        callbacks=callbacks,
    )
    state.seconds += pretraining_seconds + sum(x.seconds for x in folds)
    state.rows += sum(x.trained_row_count for x in folds)
    return TrainingResult(run, model, validator, state, folds)


def _export_model(
    run: RunContext, task: Task, weights: list[np.ndarray], directory: RunDirectory
) -> None:
    """The SavedModel computes in float32 and names no device, so it runs anywhere."""
    with tf.device("CPU"):
        model = build_model(run.manifest.experiment, run.settings, task, run.encoder)
    model.set_weights(weights)
    weights.clear()
    path = directory.path / run_format.SAVED_MODEL_DIRECTORY
    export_saved_model(task, run.preprocessor, model, run.encoder, path)


def predict_split(predictor: Predictor, data: DatasetSplits, name: str) -> LabelledPredictions:
    table, has_teacher_labels = data.eval_splits[name], data.has_teacher_labels and name == "valid"
    predictions = predictor.predict_table(table)
    return LabelledPredictions(
        predictor.task, table, predictions, has_teacher_labels=has_teacher_labels
    )


def _evaluate_run(
    run: RunContext, state: TrainerState, folds: list[FoldResult], directory: RunDirectory
) -> dict[str, Any]:
    """Scores the SavedModel itself, which is what users will run, on the rows it has not seen."""
    path, data = directory.path, run.data
    filesystem.write_bytes(path / run_format.TEXT_HASHES_FILE, data.trained_hashes.tobytes())
    mask_pattern = cleaning.get_mask_pattern(run.settings.clean, run.settings.hide)
    Baselines.fit(data.task, data.train, mask_pattern).save(path / run_format.BASELINES_FILE)
    predictor = load_predictor(path)
    splits: dict[str, LabelledPredictions] = {}
    if folds:
        splits["valid"] = cross_validation.collect_predictions(data, folds, mask_pattern)
        write_table(rank_label_errors(splits["valid"]), path / run_format.LABEL_ERRORS_FILE)
    for name in data.eval_splits:
        if name not in splits:
            splits[name] = predict_split(predictor, data, name)
    metrics = {
        "train_seconds": round(state.seconds, 2),
        "train_rows_per_second": round(state.rows / state.seconds, 2),
        "checkpoint_seconds": round(state.checkpoint_seconds, 2),
        "train_rows": len(run.examples["row"]),
        "steps": state.step,
        "best_step": state.best_step,
        **({"compiled_training": state.counters} if run.settings.xla else {}),
        **results.evaluate_splits(path, splits),
        "audit": {"lines": list(run.audit.format_lines()), **serialize(run.audit)},
        "curves": {"loss": state.losses, "score": state.scores},
    }
    results.write_results(
        path, path.absolute().name, predictor.get_highlights, splits, metrics, metrics
    )
    return metrics
