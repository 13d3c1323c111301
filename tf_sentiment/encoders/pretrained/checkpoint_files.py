"""Locates or downloads a pretrained encoder's files, and reads its tensors."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import huggingface_hub
import keras
import numpy as np
import safetensors.numpy
import tensorflow as tf

from tf_sentiment.core.errors import UserError, summarize_error
from tf_sentiment.core.filesystem import read_json
from tf_sentiment.encoders.pretrained import config_conversion, torch_pickle, weight_conversion
from tf_sentiment.text.tokenizers import definitions

_CONFIG_FILES = ("config.json", "bert_config.json", "albert_config*.json", "ernie_config.json")
# In Hugging Face's order of preference.
_WEIGHT_FILES = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)


def _find_first_match(directory: Path, patterns: tuple[str, ...]) -> Path | None:
    return next((path for pattern in patterns for path in sorted(directory.glob(pattern))), None)


def read_config(directory: Path) -> dict[str, Any]:
    path = _find_first_match(directory, _CONFIG_FILES)
    if path is None:
        raise UserError(
            f"{directory} has no config.json or bert_config.json. Pass the model's directory."
        )
    return read_json(path)


def _read_weight_map(index: Path) -> dict[str, str]:
    """Returns each tensor's shard file."""
    weight_map = read_json(index).get("weight_map")
    if not weight_map:
        raise UserError(f"{index} has no weight_map. Download the encoder again.")
    return weight_map


def find_weights_file(directory: Path) -> Path:
    """Returns the file that contains or indexes the weights. Any other file is ignored."""
    path = _find_first_match(directory, _WEIGHT_FILES)
    if path is None:
        indexes = sorted(directory.glob("*.index"))
        if len(indexes) > 1:
            raise UserError(f"{directory} holds {len(indexes)} TF1 checkpoints. Keep only one.")
        if not indexes:
            raise UserError(
                f"{directory} has no weights. Add model.safetensors, pytorch_model.bin, their "
                "shards with the .index.json file, or a TF1 checkpoint."
            )
        return indexes[0]
    if path.suffix == ".json":
        for shard in _read_weight_map(path).values():
            if not (directory / shard).exists():
                raise UserError(f"{path} lists {shard}, which is missing. Download that shard.")
    return path


def _download_snapshot(name: str, revision: str | None, local_files_only: bool) -> Path:
    """The hub's client raises if a requested file is in the repository but cannot be obtained."""

    def download_files(patterns: Iterable[str]) -> Path:
        return Path(
            huggingface_hub.snapshot_download(
                name,
                revision=revision,
                allow_patterns=list(patterns),
                local_files_only=local_files_only,
            )
        )

    directory = download_files([*_CONFIG_FILES, *definitions.TOKENIZER_FILES])
    revision = directory.name  # The commit hash, so that every file comes from one commit.
    config = read_config(directory)
    if is_preset(config):
        return download_files(["*.json", "*.h5", "assets/*"])
    config_conversion.parse_transformer_config(config, name)  # Validate before the large download.
    if (directory / "added_tokens.json").exists():
        download_files([definitions.SPECIAL_TOKENS_FILE])
    definitions.find_vocabulary_file(directory)
    for pattern in (*_WEIGHT_FILES, "*.ckpt*"):
        if path := _find_first_match(download_files([pattern]), (pattern,)):
            if path.suffix == ".json":
                download_files(set(_read_weight_map(path).values()))
            break
    find_weights_file(directory)
    return directory


def download_checkpoint(name: str, revision: str | None = None) -> Path:
    """Returns a Hugging Face model's snapshot directory, whose name is the commit hash.

    A complete copy in the cache is used without a request to the hub.
    """
    with contextlib.suppress(OSError, ValueError):  # The cached copy is absent or incomplete.
        return _download_snapshot(name, revision, local_files_only=True)
    try:
        return _download_snapshot(name, revision, local_files_only=False)
    except UserError:
        raise
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        raise UserError(
            f"The encoder {name} is not a directory, and could not be fetched from Hugging Face "
            f"({summarize_error(error)}). Check the name and the connection, or pass "
            "--encoder=DIRECTORY with a downloaded copy."
        ) from error


def is_preset(config: dict[str, Any]) -> bool:
    return "class_name" in config


def read_backbone(preset: str) -> tuple[Any, dict[str, np.ndarray]]:
    """Returns a keras-nlp backbone and its weights by path, without running its initializers."""
    import keras_nlp  # Slow to import, and some encoders never need it.

    with keras.StatelessScope(initialize_variables=False) as scope:
        backbone = keras_nlp.models.Backbone.from_preset(preset, dtype="float32")
    values = {weight.path: scope.get_current_value(weight) for weight in backbone.weights}
    return backbone, {
        path: np.asarray(value) for path, value in values.items() if value is not None
    }


def _is_keras_nlp_compatible(path: Path, config: dict[str, Any]) -> bool:
    """Returns whether keras-nlp, which assumes a family's original layout, reads every weight."""
    if path.name != "model.safetensors" or not (path.parent / "config.json").exists():
        return False
    if path.with_name("model.safetensors.index.json").exists():  # keras-nlp would prefer it.
        return False
    with safetensors.safe_open(path, "np") as file:
        names = file.keys()
        # Raises on an unexpected weight, which keras-nlp would ignore.
        weight_conversion.map_weight_names(names, config, str(path.parent))
        model_type = config.get("model_type")
        if model_type == "roberta":  # keras-nlp drops the segment embedding, so it must be zero.
            segment_key = "roberta.embeddings.token_type_embeddings.weight"
            return segment_key in names and not file.get_tensor(segment_key).any()
        if model_type == "bert":
            has_pooler = any(name.endswith("pooler.dense.weight") for name in names)
            return has_pooler and config.get("type_vocab_size") == 2
        return model_type == "distilbert" and any(name.startswith("distilbert.") for name in names)


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    if path.suffix == ".json":
        weight_map = _read_weight_map(path)
        shards = {name: read_tensors(path.parent / name) for name in set(weight_map.values())}
        return {name: shards[shard][name] for name, shard in weight_map.items()}
    if path.suffix == ".safetensors":
        return safetensors.numpy.load_file(path)
    if path.suffix == ".bin":
        return torch_pickle.read_torch_file(path)
    reader = tf.train.load_checkpoint(str(path.with_suffix("")))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def read_weights(directory: Path, config: dict[str, Any], source: str) -> dict[str, np.ndarray]:
    """Returns a Hugging Face or TF1 checkpoint's weights, after `convert_weights`."""
    path = find_weights_file(directory)
    try:
        if _is_keras_nlp_compatible(path, config):
            backbone, tensors = read_backbone(str(directory))
            config = config_conversion.get_backbone_config(backbone)
        else:
            tensors = read_tensors(path)
    except UserError:
        raise
    except Exception as error:  # The four readers raise different types for a corrupt file.
        raise UserError(
            f"{path} could not be read as this config's weights ({summarize_error(error)}). "
            "Download the encoder again."
        ) from error
    return weight_conversion.convert_weights(tensors, config, source)
