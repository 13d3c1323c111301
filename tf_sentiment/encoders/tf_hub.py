"""A TF Hub text encoder: `input_word_ids`, `input_mask` and `input_type_ids` to hidden states."""

import hashlib
import os
import tarfile
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tokenizers import models

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError, summarize_error
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.encoders import sliding_window
from tf_sentiment.encoders.encoder import LAYER_NAME, NAME_SCHEMES, Encoder, choose_learning_rate
from tf_sentiment.settings import EncoderSettings
from tf_sentiment.text.tokenizers import definitions, loading

_ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar")
_TIMEOUT_SECONDS = 60


def is_hub_handle(name: str) -> bool:
    if name.startswith(("http://", "https://")) or name.endswith(_ARCHIVE_SUFFIXES):
        return True
    return not name.startswith(NAME_SCHEMES) and (StoragePath(name) / "saved_model.pb").exists()


def _download_module(handle: str) -> Path:
    """Returns the extracted module, in a cache that has tensorflow-hub's location and layout."""
    cache = Path(os.environ.get("TFHUB_CACHE_DIR") or Path(tempfile.gettempdir(), "tfhub_modules"))
    directory = cache / hashlib.sha1(handle.encode(), usedforsecurity=False).hexdigest()
    if directory.exists():
        return directory
    url = urllib.parse.urlsplit(handle)
    url = url._replace(query="&".join(filter(None, [url.query, "tf-hub-format=compressed"])))
    cache.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=cache) as partial,
        urllib.request.urlopen(url.geturl(), timeout=_TIMEOUT_SECONDS) as response,
        tarfile.open(fileobj=response, mode="r|*") as archive,
    ):
        archive.extractall(Path(partial, "module"), filter="data")
        if not directory.exists():  # Another worker may have finished first.
            Path(partial, "module").rename(directory)
    return directory


def _call_module(
    module: Any, ids: tf.Tensor, segments: tf.Tensor, mask: tf.Tensor
) -> list[tf.Tensor]:
    """The module's dropout stays disabled, because a checkpoint cannot hold its random state."""
    inputs = {"input_word_ids": ids, "input_mask": tf.cast(mask, tf.int32)}
    outputs = module({**inputs, "input_type_ids": segments}, training=False)
    lower_states = list(outputs.get("encoder_outputs", ()))[:-1]
    return [*(lower_states or [outputs["sequence_output"]]), outputs["sequence_output"]]


def _trace_module(module: Any) -> Any:
    """Returns a concrete function, which exposes the output shapes and the variables in use."""
    spec = tf.TensorSpec([None, None], tf.int32)
    call = tf.function(lambda ids: _call_module(module, ids, 0 * ids, ids), autograph=False)
    return call.get_concrete_function(spec)


class HubLayer(keras.layers.Layer):
    """Outputs the hidden states that a module exposes, a single one twice. Computes in float32.

    Args:
        path: The module's SavedModel directory.
        max_length: The window length.
        shape: The number of outputs, and their hidden size.
    """

    def __init__(self, path: str, max_length: int, shape: tuple[int, int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_length, (self.output_count, self.hidden_dim) = max_length, shape
        self.supports_jit = False  # The number of windows depends on the data.
        module = tf.saved_model.load(path)
        self.get_module = lambda: module  # A function, so that Keras does not track the module.
        # Keras trains only Keras variables, which can share storage with the module's.
        self.module_weights = [
            keras.Variable(variable, name=f"weight_{index}", autocast=False)
            for index, variable in enumerate(_trace_module(module).trainable_variables)
        ]
        self.built = True

    def call(
        self,
        token_ids: tf.Tensor,
        segment_ids: tf.Tensor,
        padding_mask: tf.Tensor,
        seed: tf.Tensor | None = None,
        training: bool = False,
    ) -> list[tf.Tensor]:
        dim = self.hidden_dim

        def encode(windows: sliding_window.Windows) -> list[tf.Tensor]:
            ids, segments = (
                tf.gather(tf.reshape(x, [-1]), windows.source) for x in (token_ids, segment_ids)
            )
            states = _call_module(self.get_module(), ids, segments, windows.mask)
            flat = [tf.cast(tf.reshape(x, [-1, dim]), self.compute_dtype) for x in states]
            return [tf.reshape(tf.where(windows.mask, windows.source, -1), [-1]), *flat]

        windows = sliding_window.split_windows(padding_mask, segment_ids, self.max_length)
        specs = [tf.TensorSpec([None, dim], self.compute_dtype)] * self.output_count
        return sliding_window.encode_windows(encode, windows, token_ids, specs, training)

    def compute_output_spec(self, token_ids: Any, **_: Any) -> list[keras.KerasTensor]:
        shape = (*token_ids.shape, self.hidden_dim)
        return [keras.KerasTensor(shape, self.compute_dtype) for _ in range(self.output_count)]


class HubEncoder(Encoder):
    """`config` is an earlier run's `stored_config`, which is empty for format version 1."""

    def __init__(self, settings: EncoderSettings, config: dict[str, Any] | None = None) -> None:
        handle = config["hub_module"] if config else settings.encoder
        try:
            self._directory = self._resolve_handle(handle)
            module = tf.saved_model.load(self._directory)
        except Exception as error:  # urllib, tarfile and TensorFlow raise unrelated errors.
            raise UserError(
                f"The TF Hub encoder {handle} could not be loaded ({summarize_error(error)}). "
                "Check the handle and the connection, or pass --encoder=DIRECTORY with a copy."
            ) from error
        try:
            function = _trace_module(module)
        except (TypeError, ValueError, KeyError, AttributeError) as error:
            raise UserError(
                f"{handle} is not in TF Hub's text-encoder layout. Choose a model that takes "
                "input_word_ids, input_mask and input_type_ids, and outputs sequence_output."
            ) from error
        states = function(tf.ones([1, 4], tf.int32))
        shapes = {x.name.lower(): x.shape for x in function.trainable_variables}
        self._shape = len(states), states[-1].shape[-1]
        self.learning_rate = choose_learning_rate(*self._shape)

        positions = [x[0] for name, x in shapes.items() if "position" in name and len(x) == 2]
        limit = min(positions, default=None)
        if limit and (settings.max_length or 0) > limit:
            raise UserError(
                f"--max_length={settings.max_length} is more than {handle} has. "
                f"Pass at most {limit}."
            )
        self.max_length = settings.max_length or min(limit or 512, 512)

        self._definition = (
            config["tokenizer"]
            if config
            else self._read_definition(settings, module, legacy=config is not None)
        )
        self.tokenizer = loading.build_tokenizer(self._definition, handle)

    @property
    def stored_config(self) -> dict[str, Any]:
        return {"hub_module": self._directory, "tokenizer": self._definition}

    def _read_definition(
        self, settings: EncoderSettings, module: Any, legacy: bool
    ) -> definitions.Definition:
        if settings.vocabulary_file:
            vocabulary = filesystem.require_file(settings.vocabulary_file)
        elif hasattr(module, "vocab_file"):
            vocabulary = StoragePath(module.vocab_file.asset_path.numpy().decode())
        else:
            vocabulary = StoragePath(self._directory) / "assets/vocab.txt"
        if not vocabulary.exists():
            raise UserError(
                f"{settings.encoder} holds no WordPiece vocabulary. Pass --vocabulary_file with "
                "the assets/vocab.txt of its preprocessing model."
            )
        with filesystem.as_local_path(vocabulary) as path:
            token_ids = models.WordPiece.read_file(str(path))
        if not {"[CLS]", "[SEP]", "[UNK]"} <= set(token_ids):
            raise UserError(f"{vocabulary} lacks [CLS], [SEP] or [UNK]. Pass BERT's vocab.txt.")
        lowercase = getattr(module, "do_lower_case", None)
        options = {} if lowercase is None else {"lowercase": bool(lowercase)}
        return definitions.define_wordpiece(token_ids, options, legacy)

    def _resolve_handle(self, handle: str) -> str:
        if handle.startswith(("http://", "https://")):
            return str(_download_module(handle))
        if not handle.endswith(_ARCHIVE_SUFFIXES):
            return handle
        self._extracted = tempfile.TemporaryDirectory()  # Deleted with this encoder.
        with (
            filesystem.as_local_path(filesystem.require_file(handle)) as path,
            tarfile.open(path) as archive,
        ):
            archive.extractall(self._extracted.name, filter="data")
        return str(next(Path(self._extracted.name).rglob("saved_model.pb")).parent)

    def create_layer(self) -> keras.layers.Layer:
        return HubLayer(self._directory, self.max_length, self._shape, name=LAYER_NAME)

    def get_extra_variables(self, layer: keras.layers.Layer) -> list[tf.Variable]:
        return [x for x in _trace_module(layer.get_module()).variables if not x.trainable]
