"""A pretrained transformer, from a Hugging Face name, a KerasHub preset or a directory."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError, summarize_error
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.serialization import serialize
from tf_sentiment.encoders.encoder import (
    LAYER_NAME,
    NAME_SCHEMES,
    Encoder,
    EncoderOutput,
    choose_learning_rate,
    create_layout_inputs,
    create_model_inputs,
)
from tf_sentiment.encoders.pretrained import checkpoint_files, classifier, weight_conversion
from tf_sentiment.encoders.pretrained.config_conversion import (
    get_backbone_config,
    parse_transformer_config,
)
from tf_sentiment.encoders.transformer import TransformerEncoder
from tf_sentiment.text.tokenizers import definitions, loading
from tf_sentiment.text.tokenizers.definitions import Definition

_PRESET_FAMILIES = ("Bert", "DistilBert", "Roberta", "XLMRoberta")


def _is_preset_name(name: str) -> bool:
    if "/" in name:
        return name.startswith("kaggle://")
    import keras_nlp

    return name in keras_nlp.models.Backbone.presets


def _read_preset(
    preset: str, legacy: bool
) -> tuple[dict[str, Any], dict[str, np.ndarray], Definition]:
    import keras_nlp

    try:
        backbone, tensors = checkpoint_files.read_backbone(preset)
        tokenizer = keras_nlp.tokenizers.Tokenizer.from_preset(preset)
    except Exception as error:  # keras-nlp propagates the errors of Kaggle's client and of h5py.
        raise UserError(
            f"The preset {preset} could not be loaded ({summarize_error(error)}). Check the "
            "connection, or pass --encoder=DIRECTORY with a complete downloaded copy."
        ) from error
    family = type(backbone).__name__.removesuffix("Backbone")
    if family not in _PRESET_FAMILIES:
        raise UserError(
            f"The preset {preset} is a {family} model, which is not supported. "
            f"Choose a preset of {', '.join(_PRESET_FAMILIES)}."
        )
    if family == "XLMRoberta":
        definition = definitions.define_unigram(tokenizer.proto, is_fairseq=True)
    elif family == "Roberta":
        definition = definitions.define_byte_bpe(dict(tokenizer.vocabulary), tokenizer.merges)
    else:
        vocabulary = {piece: index for index, piece in enumerate(tokenizer.vocabulary)}
        options = {"lowercase": tokenizer.lowercase}
        definition = definitions.define_wordpiece(vocabulary, options, legacy)
    config = get_backbone_config(backbone)
    return config, weight_conversion.convert_weights(tensors, config, preset), definition


class _Checkpoint:
    """A published checkpoint's config and tokenizer definition. Its weights are read on request."""

    def __init__(
        self, name: str, revision: str | None, legacy: bool, is_classifier: bool = False
    ) -> None:
        self._name = name
        self._weights: dict[str, np.ndarray] | None = None
        self._directory: Path | None = None
        self.revision: str | None = None
        if not name.startswith(NAME_SCHEMES) and StoragePath(name).is_dir():
            self._exit_stack = contextlib.ExitStack()  # Keeps a remote directory's local copy.
            self._directory = self._exit_stack.enter_context(
                filesystem.as_local_path(StoragePath(name))
            )
        elif name.startswith(("/", ".", "~")) or Path(name).exists():
            raise UserError(
                f"--encoder={name} is not a directory. Pass --encoder=DIRECTORY with the current "
                "location of the encoder's files."
            )
        elif not _is_preset_name(name):
            self._directory = checkpoint_files.download_checkpoint(
                name.removeprefix("hf://"), revision
            )
            self.revision = self._directory.name

        self.config = checkpoint_files.read_config(self._directory) if self._directory else {}
        if is_classifier:
            classifier.parse_classifier_config(self.config, name)
        if self._directory is None or checkpoint_files.is_preset(self.config):
            preset = str(self._directory or name)
            self.config, self._weights, self.definition = _read_preset(preset, legacy)
        else:
            parse_transformer_config(self.config, name)  # Rejects an unsupported model first.
            self.definition = definitions.read_definition(self._directory, legacy, is_classifier)

    def read_weights(self) -> dict[str, np.ndarray]:
        if self._weights is not None:
            return self._weights
        assert self._directory is not None
        return checkpoint_files.read_weights(self._directory, self.config, self._name)

    def read_tensors(self) -> dict[str, np.ndarray]:
        """Returns every tensor under its published name."""
        assert self._directory is not None
        return checkpoint_files.read_tensors(checkpoint_files.find_weights_file(self._directory))


class PretrainedTransformer(Encoder):
    """A published transformer and its tokenizer.

    Args:
        name: A Hugging Face name, a KerasHub preset or a directory.
        layers: The number of first layers to keep. Default: all.
        max_length: The window length. Default: the checkpoint's limit, up to 512.
        dropout: The dropout rate.
        frozen_layers: The count that `freeze` will get, which is checked here.
        stored_config: An earlier run's `stored_config`, which replaces the checkpoint's files.
            Format version 1 has no tokenizer, so the checkpoint is then read by its rules.
        is_classifier: Whether its head will be used, which needs the exact published tokenizer.

    Example:
        >>> encoder = PretrainedTransformer("google-bert/bert-base-uncased", layers=4)
        >>> layer = encoder.create_layer()
        >>> encoder.initialize(layer)
    """

    def __init__(
        self,
        name: str,
        *,
        layers: int | None = None,
        max_length: int | None = None,
        dropout: float = 0.0,
        frozen_layers: int | None = None,
        stored_config: dict[str, Any] | None = None,
        is_classifier: bool = False,
    ) -> None:
        self._name, self._dropout = name, dropout
        self._checkpoint: _Checkpoint | None = None
        if stored_config and "tokenizer" in stored_config:
            self._config, self._definition = stored_config["config"], stored_config["tokenizer"]
            self._revision = stored_config["revision"]
            if name != stored_config["name"]:  # The user passed its new location.
                self._checkpoint = self._reopen_checkpoint()
        else:
            self._checkpoint = checkpoint = _Checkpoint(
                name, None, stored_config is not None, is_classifier
            )
            self._config, self._definition = checkpoint.config, checkpoint.definition
            self._revision = checkpoint.revision
        full = parse_transformer_config(self._config, name)
        self.tokenizer = loading.build_tokenizer(self._definition, name)

        if self.tokenizer.vocabulary_size > full.vocabulary_size:
            raise UserError(
                f"{name}: the tokenizer has {self.tokenizer.vocabulary_size:,} tokens but the "
                f"model {full.vocabulary_size:,}. Use the tokenizer that it was published with."
            )
        for flag, value, limit in (
            ("encoder_layers", layers, full.num_layers),
            ("frozen_layers", frozen_layers, layers or full.num_layers),
            ("max_length", max_length, full.max_sequence_length),
        ):
            if value and value > limit:
                raise UserError(f"--{flag}={value} is more than {name} has. Pass at most {limit}.")
        if frozen_layers and full.embedding_dim:
            raise UserError(f"The layers of {name} share their weights. Omit --frozen_layers.")
        self.architecture = dataclasses.replace(full, num_layers=layers or full.num_layers)
        self.max_length = max_length or min(full.max_sequence_length, 512)
        self.learning_rate = choose_learning_rate(self.architecture.num_layers, full.hidden_dim)

    @property
    def stored_config(self) -> dict[str, Any]:
        return {
            "architecture": serialize(self.architecture),
            "name": self._name,
            "revision": self._revision,
            "config": self._config,
            "tokenizer": self._definition,
        }

    @property
    def classifier_config(self) -> classifier.ClassifierConfig:
        return classifier.parse_classifier_config(self._config, self._name)

    def rename_classes(self, labels: Sequence[str]) -> None:
        self._config = self._config | {"id2label": {str(i): x for i, x in enumerate(labels)}}

    def read_classifier_weights(self) -> list[list[np.ndarray]]:
        tensors = (self._checkpoint or self._reopen_checkpoint()).read_tensors()
        return classifier.select_classifier_weights(tensors, self.classifier_config)

    def read_token_embeddings(self) -> np.ndarray:
        return (self._checkpoint or self._reopen_checkpoint()).read_weights()["token_embeddings"]

    def _reopen_checkpoint(self) -> _Checkpoint:
        """Rejects a checkpoint that no longer matches the run's config and vocabulary."""
        checkpoint = _Checkpoint(self._name, self._revision, legacy=True)
        stored, current = (
            (parse_transformer_config(config, self._name), definition["model"]["vocab"])
            for config, definition in [
                (self._config, self._definition),
                (checkpoint.config, checkpoint.definition),
            ]
        )
        if stored != current:
            raise UserError(
                f"The vocabulary or architecture of {self._name} is not the one that the run "
                "stored. Restore the encoder's files, or choose a new --output_dir."
            )
        return checkpoint

    def create_layer(self, first_token_only: bool = False) -> keras.layers.Layer:
        return TransformerEncoder(
            **dataclasses.asdict(self.architecture),
            max_length=self.max_length,
            dropout=self._dropout,
            skip_initialization=True,
            first_token_only=first_token_only,
            name=LAYER_NAME,
        )

    def encode(self) -> EncoderOutput:
        inputs = create_model_inputs() | create_layout_inputs()
        return EncoderOutput(inputs, self.create_layer()(**inputs))

    def encode_first_token(self) -> EncoderOutput:
        inputs = create_model_inputs() | create_layout_inputs()
        return EncoderOutput(inputs, self.create_layer(first_token_only=True)(**inputs))

    def initialize(self, layer: keras.layers.Layer) -> None:
        checkpoint = self._checkpoint or self._reopen_checkpoint()
        layer.assign_weights(checkpoint.read_weights(), self._name)

    def freeze(self, layer: keras.layers.Layer, layer_count: int) -> None:
        if layer_count:
            blocks = layer.blocks[layer_count:]
            trainable_ids = {id(weight) for block in blocks for weight in block.weights}
            if blocks and self.architecture.pre_norm:
                trainable_ids.update(map(id, layer.final_norm))
            for weight in layer.weights:
                weight.trainable = id(weight) in trainable_ids
