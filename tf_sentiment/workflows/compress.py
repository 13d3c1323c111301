"""Derives a smaller, faster run from a finished one, by distillation and int8 quantization."""

import dataclasses
import logging
import time
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tf_sentiment.core import filesystem, run_format
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.run_format import INT8_DIRECTORY, METRICS_FILE
from tf_sentiment.datasets.near_duplicates import find_seen_texts
from tf_sentiment.datasets.readers.reader import read_table
from tf_sentiment.datasets.table import Table
from tf_sentiment.encoders import factory, tf_hub
from tf_sentiment.reporting import results
from tf_sentiment.reporting.labelled_predictions import LabelledPredictions
from tf_sentiment.serving.predictor import Predictor
from tf_sentiment.settings import CompressionSettings, HypothesisSettings, Settings
from tf_sentiment.tasks import dataset_splits
from tf_sentiment.tasks.dataset_splits import DatasetSplits
from tf_sentiment.tasks.formatters import get_formatter
from tf_sentiment.workflows.distillation import load_student_splits
from tf_sentiment.workflows.run_directory import RunDirectory, RunManifest
from tf_sentiment.workflows.saved_run import SavedRun, load_training_text_hashes
from tf_sentiment.workflows.train import predict_split, train

_log = logging.getLogger(__name__)
# A student keeps its teacher's other settings, which describe the data, the task and the head.
_ENCODER_DEPENDENT_SETTINGS = (
    *("init_from", "encoder_layers", "vectors_file", "vocabulary_file", "encoder_dropout"),
    *("epochs", "max_steps", "optimizer", "learning_rate", "head_learning_rate", "schedule"),
    *("warmup", "weight_average", "weight_decay", "clip_norm", "validation_steps"),
    *("validation_epochs", "checkpoint_steps", "strategy", "xla", "precision", "batch_size"),
    *("token_budget", "max_length", "truncate", "frozen_layers", "min_fold_steps"),
    *("cache_frozen_layers", "frozen_cache_dir", "easy_row_rate", "vectors_encoder", "layer_decay"),
    "initial_gamma",
    *HypothesisSettings.__dataclass_fields__,
)
_COPIED_FILES = (
    *(run_format.TEXT_HASHES_FILE, run_format.BASELINES_FILE, run_format.LABEL_ERRORS_FILE),
    *(run_format.REPORT_FILE, METRICS_FILE),
)
_SAMPLE_FILE = "sample:review_aspects.csv"
_STUDENT_STEP_MULTIPLIER = 3  # Of `min_steps`: soft targets are slow to overfit.
Splits = dict[str, LabelledPredictions]


def _check_quantizable(encoder: str, remedy: str, is_hub_module: bool = False) -> None:
    is_transformer = not is_hub_module and encoder not in factory.NON_PRETRAINED_ENCODERS
    if not is_transformer or tf_hub.is_hub_handle(encoder):
        raise UserError(f"Only a transformer can be quantized, and {encoder} is not one. {remedy}.")


def _derive_settings(teacher: SavedRun, options: CompressionSettings) -> Settings:
    """Returns the settings of the new run."""
    values: dict[str, Any] = {"output_dir": str(StoragePath(options.output_dir).absolute())}
    if options.student:
        defaults = type(teacher.settings)()
        reset = [name for name in _ENCODER_DEPENDENT_SETTINGS if hasattr(defaults, name)]
        reset += ["head"] * (getattr(teacher.settings, "head", None) in factory.PRETRAINED_HEADS)
        values |= {name: getattr(defaults, name) for name in reset} | {
            "teacher": str(teacher.path),
            "folds": 0,
            "encoder": "" if options.student == "small" else options.student,
            "encoder_size": "small",
            "encoder_layers": options.student_layers,
            "emoji_names": teacher.settings.emoji_names or teacher.format_version == 1,
            "min_steps": _STUDENT_STEP_MULTIPLIER * defaults.min_steps,
        }
        names = "unlabelled_file", "epochs", "max_steps", "learning_rate"
        values |= {name: getattr(options, name) for name in names}
    elif options.encoder:
        values["encoder"] = str(StoragePath(options.encoder).absolute())
    values |= {"folds": 0} if options.valid_file else {}
    files = {name: getattr(options, name) for name in ("train_file", "valid_file", "test_file")}
    return dataclasses.replace(teacher.settings, **values | {k: v for k, v in files.items() if v})


def _load_rows_to_compare(teacher: SavedRun, settings: Settings) -> DatasetSplits:
    """Returns the rows on which int8 is compared with `teacher`, when there is no student."""
    task, seen = teacher.task, load_training_text_hashes(teacher.path)
    if teacher.settings.train_file:
        settings = dataclasses.replace(settings, folds=0, teacher=str(teacher.path))
        data = dataset_splits.load_splits(type(task), settings, seen)
        teacher.check_trained_on(data.file_hashes, settings.train_file)
        return data
    settings = dataclasses.replace(settings, valid_file=settings.valid_file or settings.train_file)
    tables = dataset_splits.load_held_out_files(task.schema, settings)
    if not settings.valid_file:  # The teacher labels a shipped sample.
        texts = read_table(_SAMPLE_FILE).cells["text"]
        table = Table(_SAMPLE_FILE, texts.to_frame(task.schema.columns["text"]))
        predictions = Predictor(teacher.path, int8_name="", cpu_only=True).predict_table(table)
        tables = {"valid": get_formatter(task).attach_predictions(table, predictions)} | tables
    no_rows, file_hashes = pd.Series([], dtype=int), dataset_splits.hash_data_files(settings)
    return DatasetSplits(
        *(task, tables["valid"].select_rows([]), tables, file_hashes, {}, seen, no_rows, no_rows),
        has_teacher_labels=not settings.valid_file,
    )


def _copy_run(
    teacher: SavedRun, directory: RunDirectory, settings: Settings, data: DatasetSplits
) -> None:
    hashes = data.file_hashes | {"model": teacher.model_hash}
    text_count = len(load_training_text_hashes(teacher.path))
    manifest = RunManifest(teacher.experiment, settings, hashes, text_count)
    directory.initialize_run(manifest, teacher.create_encoder(settings).stored_config)
    if directory.read_finished_metrics():
        return
    with filesystem.atomic_directory(directory.path / run_format.SAVED_MODEL_DIRECTORY) as partial:
        filesystem.copy_path(teacher.saved_model_path, partial)
    for name in (x for x in _COPIED_FILES if (teacher.path / x).exists()):
        filesystem.write_bytes(directory.path / name, (teacher.path / name).read_bytes())


def _quantize_run(run: SavedRun, target: StoragePath) -> None:
    from tf_sentiment.serving.onnx.int8_export import export_int8  # Slow to import.

    _log.info("Quantizing the encoder.")
    encoder = run.create_encoder(run.settings)
    with tf.device("CPU"):
        preprocessor = factory.create_preprocessor(run.settings, encoder)
        export_int8(run.task, preprocessor, run.load_model(encoder), target)


def _measure_model(predictor: Predictor, data: DatasetSplits) -> tuple[Splits, dict[str, Any]]:
    """Returns its predictions for the held-out rows, and its scores, size and speed."""
    valid, task = data.eval_splits["valid"], predictor.task
    predictor.predict_table(valid.select_rows(valid.cells.index[:8]))  # Loading is not timed.
    start = time.perf_counter()
    splits = {name: predict_split(predictor, data, name) for name in data.eval_splits}
    seconds = time.perf_counter() - start
    return splits, {
        **{name: split.compute_scores()[task.MONITORED_METRIC] for name, split in splits.items()},
        "megabytes": round(predictor.engine_directory.get_size() / 1e6, 1),
        "rows_per_second": round(sum(len(x.cells) for x in data.eval_splits.values()) / seconds, 1),
    }


def _list_predictions(splits: Splits) -> np.ndarray:
    frames = (
        get_formatter(x.task).to_prediction_frame(x.table, x.predictions) for x in splits.values()
    )
    return np.concatenate([frame.prediction for frame in frames])


def _estimate_accuracy_loss(reference: LabelledPredictions, other: LabelledPredictions) -> float:
    """Without true labels, a changed prediction costs the probability that `reference` gives up."""
    formatter, predictions = get_formatter(reference.task), reference.predictions
    suspicions = [
        formatter.compute_suspicion(formatter.to_scored_frame(table, predictions), predictions)
        for table in (
            formatter.attach_predictions(x.table, x.predictions) for x in (other, reference)
        )
    ]
    return float(np.mean(suspicions[0]) - np.mean(suspicions[1]))


def _add_int8_model(
    teacher: SavedRun, path: StoragePath, data: DatasetSplits, options: CompressionSettings
) -> tuple[Predictor, Splits, dict[str, Any]]:
    """Keeps an int8 model if validation accepts it. Returns the model in use, and figures."""
    candidate = path / "int8_candidate"
    (path / INT8_DIRECTORY).remove()
    _quantize_run(SavedRun(path), candidate)
    _log.info("Scoring and timing each model.")
    float_name = "student" if options.student else "teacher"  # `path` then has the teacher's copy.
    predictors = {"teacher": Predictor(teacher.path, int8_name="", cpu_only=True)}
    predictors[float_name] = Predictor(path, cpu_only=True)
    predictors["int8"] = Predictor(path, candidate.name)
    measurements = {name: _measure_model(x, data) for name, x in predictors.items()}
    reference = _list_predictions(measurements["teacher"][0])
    models = {
        name: figures | {"agreement": float(np.mean(_list_predictions(splits) == reference))}
        for name, (splits, figures) in measurements.items()
    }
    loss = models[float_name]["valid"] - models["int8"]["valid"]
    if data.has_teacher_labels:
        loss = _estimate_accuracy_loss(*(measurements[x][0]["valid"] for x in (float_name, "int8")))
    if is_kept := loss <= options.margin:
        with filesystem.atomic_directory(path / INT8_DIRECTORY) as partial:
            filesystem.copy_path(candidate, partial)
    candidate.remove()
    name = "int8" if is_kept else float_name
    comparison = {"models": models, "int8_loss": loss, "int8_kept": is_kept}
    return predictors[name], measurements[name][0], comparison


def compress(options: CompressionSettings) -> dict[str, Any]:
    """Returns the new run's metrics, whose `compression` compares each model with the teacher."""
    teacher = SavedRun(options.model)
    if StoragePath(options.output_dir).is_same_path(teacher.path):
        raise UserError(f"--output_dir={options.output_dir} is the teacher. Choose a new one.")
    if options.student:
        _check_quantizable(options.student, "Choose a Hugging Face encoder as --student")
    else:
        remedy = "Distil it into one, with --student=small"
        _check_quantizable(teacher.settings.encoder, remedy, "hub_module" in teacher.encoder_config)
    teacher.check_variables()
    settings, directory = _derive_settings(teacher, options), RunDirectory(options.output_dir)
    if options.student:
        data = load_student_splits(settings)
        train(teacher.experiment, settings, data)
    else:
        data = _load_rows_to_compare(teacher, settings)
    with directory:
        directory.acquire_lock()
        if not options.student:
            _copy_run(teacher, directory, settings, data)
        path, request = directory.path, [teacher.model_hash, options.margin]
        metrics = filesystem.read_json(path / METRICS_FILE)
        if metrics.get("compression", {}).get("asked") == request:
            _log.info(f"{path} is compressed already.")
            return metrics
        predictor, splits, comparison = _add_int8_model(teacher, path, data, options)
        seen_hashes = load_training_text_hashes(teacher.path)
        seen_count = int(find_seen_texts(splits["valid"].texts, seen_hashes).sum())
        comparison |= {"trained_on": seen_count, "teacher_labels": data.has_teacher_labels}
        retained = {}
        if not options.student and (settings.folds or settings.teacher or data.has_teacher_labels):
            # These rows measure no accuracy, so the run's own validation scores stand.
            del splits["valid"]
            retained = {name: x for name, x in metrics["assessment"].items() if name == "valid"}
        metrics.pop("test", None)
        scores = results.evaluate_splits(path, splits)
        metrics |= scores | {"assessment": retained | scores["assessment"]}
        metrics["compression"] = comparison | {"asked": request}
        if splits:
            title = predictor.directory.name
            results.write_results(path, title, predictor.get_highlights, splits, metrics, metrics)
        else:
            filesystem.write_json(path / METRICS_FILE, metrics)
        return metrics
