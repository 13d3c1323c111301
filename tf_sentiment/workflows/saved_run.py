"""Reopens a finished run, to rebuild its model or to start another run from it."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from tf_sentiment.core import filesystem, run_format
from tf_sentiment.core.errors import UserError, format_list, summarize_error
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.labels import normalize_label
from tf_sentiment.encoders import factory
from tf_sentiment.encoders.encoder import Encoder
from tf_sentiment.layers.weight_names import find_stored_indices, get_weight_names
from tf_sentiment.models import build_model, import_model_module
from tf_sentiment.settings import EncoderSettings, Settings
from tf_sentiment.tasks.task import Task, deserialize_task
from tf_sentiment.text.tokenizers.subword import SubwordTokenizer

_log = logging.getLogger(__name__)
_RESTORE = "Restore it from a copy of the run directory."


def load_training_text_hashes(*run_directories: str | StoragePath) -> np.ndarray:
    """Returns the hashes of every text that these runs have trained on. "" is ignored."""
    contents = (run_format.read_text_hashes(StoragePath(x)) for x in run_directories if x)
    return np.frombuffer(b"".join(contents), "<u8")


def _read_graph_constants(path: StoragePath) -> list[np.ndarray]:
    try:
        graph = saved_model_pb2.SavedModel.FromString(path.read_bytes()).meta_graphs[0].graph_def
    except (DecodeError, IndexError) as error:
        raise UserError(f"{path} is truncated or corrupt. {_RESTORE}") from error
    nodes = [*graph.node, *(node for x in graph.library.function for node in x.node_def)]
    tensors = (node.attr["value"].tensor for node in nodes if node.op == "Const")
    return [tf.make_ndarray(tensor) for tensor in tensors if tensor.tensor_content]


class SavedRun:
    def __init__(self, directory: str | StoragePath) -> None:
        self.path = StoragePath(directory).absolute()
        self.saved_model_path, manifest = run_format.find_saved_model(self.path)
        record = run_format.read_run_record(self.path)
        if record is None:
            raise UserError(f"{directory} is only a SavedModel. Give its run directory.")
        self.format_version: int = record["format_version"]
        self.experiment: str = record["experiment"]
        self.input_hashes: dict[str, str] = record["sha256"]
        self.settings: Settings = import_model_module(self.experiment).Settings(
            **record["settings"]
        )
        self.task = deserialize_task(manifest["task"])
        self.encoder_config = run_format.read_encoder(self.path)
        self.model_hash = run_format.hash_saved_model(self.saved_model_path)
        self._weight_names = manifest["weight_names"]

    def check_trained_on(self, file_hashes: dict[str, str], file: str) -> None:
        if (
            self.settings.train_file
            and file_hashes.get("train_file") != self.input_hashes["train_file"]
        ):
            raise UserError(
                f"{file} is not what {self.path} was trained on. Pass that file as --train_file, "
                "and any new texts as --unlabelled_file."
            )

    def create_encoder(self, settings: EncoderSettings, texts: Sequence[str] = ()) -> Encoder:
        """Format version 1 stores no tokenizer, so the one in the SavedModel is the reference."""
        encoder = factory.create_encoder(settings, texts, self.encoder_config)
        if "tokenizer" in encoder.stored_config and "tokenizer" not in self.encoder_config:
            assert isinstance(encoder.tokenizer, SubwordTokenizer)
            constants = _read_graph_constants(self.saved_model_path / "saved_model.pb")
            if not encoder.tokenizer.matches_graph(constants):
                raise UserError(
                    f"The vocabulary of {settings.encoder} is not the one that {self.path} was "
                    "trained with. Restore the encoder's files, or train from the start."
                )
        return encoder

    def load_model(self, encoder: Encoder | None = None, precision: str = "float32") -> keras.Model:
        """Returns the trained Keras model."""
        encoder = encoder or self.create_encoder(self.settings)
        model = build_model(self.experiment, self.settings, self.task, encoder, precision)
        self.load_weights(model, self.task)
        return model

    @contextlib.contextmanager
    def _open_variables(self) -> Iterator[Any]:
        prefix = self.saved_model_path / "variables/variables"
        try:
            yield filesystem.open_checkpoint(prefix)
        except (IndexError, RuntimeError, tf.errors.OpError) as error:  # Each means corruption.
            raise UserError(
                f"{prefix}.index or its .data file is truncated or corrupt "
                f"({summarize_error(error)}). {_RESTORE}"
            ) from error

    def check_variables(self) -> None:
        """Reads every variable of the SavedModel against its checksum."""
        with self._open_variables() as reader:
            for name in reader.get_variable_to_shape_map():
                reader.get_tensor(name)

    def load_weights(self, model: keras.Model, task: Task) -> None:
        """A label or aspect keeps its weights at its new index. A new one is not assigned."""
        module = import_model_module(self.experiment)
        get_labelled_weights: Any = getattr(module, "labelled_weights", lambda _: {})
        old_axes, new_axes = get_labelled_weights(self.task), get_labelled_weights(task)
        indices = find_stored_indices(get_weight_names(model), self._weight_names, self.path)
        with self._open_variables() as reader:
            for index, weight in zip(indices, model.weights, strict=True):
                value = reader.get_tensor(f"weights/{index}/.ATTRIBUTES/VARIABLE_VALUE")
                if weight.path in new_axes:
                    axis, labels = new_axes[weight.path]
                    old_ids = {
                        normalize_label(x): i for i, x in enumerate(old_axes[weight.path][1])
                    }
                    old_value, value = value, np.array(weight.numpy())
                    for label_id, key in enumerate(map(normalize_label, labels)):
                        if key in old_ids:
                            value.swapaxes(0, axis)[label_id] = old_value.take(old_ids[key], axis)
                if value.shape != weight.shape:
                    raise UserError(
                        f"{weight.path} has shape {value.shape} in {self.path}, not "
                        f"{weight.shape}. Use the encoder that the run was trained with."
                    )
                weight.assign(value)
        known = {normalize_label(x) for _, labels in old_axes.values() for x in labels}
        all_labels = dict.fromkeys(x for _, labels in new_axes.values() for x in labels)
        if new_labels := [repr(x) for x in all_labels if normalize_label(x) not in known]:
            _log.info(f"New since {self.path.name}: {format_list(new_labels)}")
