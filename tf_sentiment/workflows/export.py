"""Exports a run as an ONNX model, a tokenizer and a config, in Hugging Face's conventions."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import onnx
import tensorflow as tf
import tokenizers

from tf_sentiment.core import filesystem, run_format
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.encoders import factory
from tf_sentiment.encoders.pretrained.loader import PretrainedTransformer
from tf_sentiment.serving.export import create_stages
from tf_sentiment.serving.onnx import verification
from tf_sentiment.serving.onnx.composition import compose_model
from tf_sentiment.serving.predictor import Predictor
from tf_sentiment.text.preprocessor import Preprocessor, Tensors
from tf_sentiment.text.tokenizer_json.conversion import convert_preprocessor, find_whitespace_ids
from tf_sentiment.workflows.saved_run import SavedRun

_log = logging.getLogger(__name__)
_MODEL_FILE, _WEIGHTS_FILE, _CONFIG_FILE = "model.onnx", "model.onnx_data", "config.json"
_MAX_EMBEDDED_BYTES = 2_000_000_000  # A protocol buffer holds less than 2 GiB.


class ExportSummary(NamedTuple):
    precision: str
    max_difference: float  # Of a probability, between the export and the run.


def _check_output_directory(path: StoragePath) -> None:
    is_empty = path.is_dir() and not tf.io.gfile.listdir(str(path))  # Hidden files count.
    if path.exists() and not is_empty:
        raise UserError(f"--output_dir={path} is not an empty directory. Choose a new one.")
    parent = StoragePath(str(path).rstrip("/").rpartition("/")[0])
    if path.name in run_format.RUN_ENTRIES and (parent / run_format.RUN_FILE).exists():
        raise UserError(f"--output_dir={path} is reserved by the run {parent}. Choose a new one.")


def _load_preprocessing(run: SavedRun, preprocessor: Preprocessor) -> Callable[[Tensors], Tensors]:
    """The SavedModel exposes its preprocessing, except in format version 1."""
    if not run_format.find_saved_model(run.path)[1]["has_stages"]:
        return create_stages(run.task, preprocessor).preprocess
    saved_model = tf.saved_model.load(str(run.saved_model_path))
    return lambda inputs: saved_model.preprocess(inputs)  # Keeps its lookup tables alive.


def _save_model(model: onnx.ModelProto, path: Path) -> None:
    is_large = sum(len(x.raw_data) for x in model.graph.initializer) > _MAX_EMBEDDED_BYTES
    onnx.save_model(model, path, save_as_external_data=is_large, location=_WEIGHTS_FILE)


def export_onnx(run_directory: str, output_directory: str) -> ExportSummary:
    """Writes `output_directory` only if its files reproduce the run's predictions."""
    target = StoragePath(output_directory)
    target = target if target.is_remote else StoragePath(Path(target).resolve())
    _check_output_directory(target)
    run = SavedRun(run_directory)
    encoder = run.create_encoder(run.settings)
    if not isinstance(encoder, PretrainedTransformer):
        raise UserError(
            f"Only a transformer can be exported, and {run.settings.encoder} is not one. Distil "
            "the run into one with `compress --student=small`, and export that."
        )
    task, predictor = run.task, Predictor(run.path, cpu_only=True)
    precision = "int8" if predictor.is_int8 else "float32"
    with tf.device("CPU"), tempfile.TemporaryDirectory() as temporary:
        staging = Path(temporary)
        config = task.describe_outputs() | {
            "task": task.NAME,
            "precision": precision,
            "max_length": encoder.max_length,
            "long_text": "truncate" if run.settings.truncate else "sliding_window",
        }
        preprocessor = factory.create_preprocessor(run.settings, encoder)
        definition, tokenizer_path = encoder.stored_config["tokenizer"], staging / "tokenizer.json"
        tokenizer = convert_preprocessor(preprocessor, definition, task.BLANKED_PATTERNS)
        tokenizer.save(str(tokenizer_path), pretty=False)
        tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_path))
        _log.info("Comparing the tokenizer with the run.")
        verification.verify_tokenizer(
            tokenizer, task.schema, _load_preprocessing(run, preprocessor)
        )

        _log.info(f"Converting the model, in {precision}.")
        ids = encoder.tokenizer.special_ids.end, find_whitespace_ids(tokenizer)
        model_path = staging / _MODEL_FILE
        _save_model(
            compose_model(task, run.load_model(encoder), *ids, predictor.is_int8), model_path
        )
        _log.info("Comparing the model with the run.")
        difference = verification.verify_model(model_path, tokenizer, predictor, encoder.max_length)

        _check_output_directory(target)  # It may have been written to in the meantime.
        with filesystem.atomic_directory(target) as partial:
            filesystem.copy_path(StoragePath(staging), partial)
            filesystem.write_json(partial / _CONFIG_FILE, config)
    return ExportSummary(precision, difference)
