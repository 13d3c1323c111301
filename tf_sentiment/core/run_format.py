"""The files of a run directory, their format version, and migrations from earlier versions."""

import hashlib
import json
from typing import Any

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath

FORMAT_VERSION = 2
RUN_FILE, FLAGS_FILE = "run.json", "run.flags"
METRICS_FILE, REPORT_FILE = "metrics.json", "report.html"
FOLDS_DIRECTORY, LABEL_ERRORS_FILE = "folds", "label_errors.csv"
BASELINES_FILE = "baselines.npz"
TEXT_HASHES_FILE = "trained_texts.bin"
ENCODER_FILE = "encoder.json"  # The encoder's fitted vocabulary, or its config and hub revision.
TOKENIZER_FILE = "tokenizer.json"  # A pretrained encoder's tokenizer.
HUB_MODULE_DIRECTORY = "hub_module"  # A copy of a TF Hub encoder, whose graph cannot be rebuilt.
CHECKPOINTS_DIRECTORY, INT8_DIRECTORY = "checkpoints", "int8"
SAVED_MODEL_DIRECTORY = "saved_model"
MANIFEST_FILE = "assets.extra/tf_sentiment.json"  # In the SavedModel.
DEFAULT_SIGNATURE, DETAILED_SIGNATURE = "serving_default", "detailed"
RUN_ENTRIES = frozenset(
    {RUN_FILE, METRICS_FILE, REPORT_FILE, ENCODER_FILE, TOKENIZER_FILE, LABEL_ERRORS_FILE}
    | {SAVED_MODEL_DIRECTORY, INT8_DIRECTORY, HUB_MODULE_DIRECTORY, CHECKPOINTS_DIRECTORY}
)  # Those that a command's output could otherwise replace.
# A run from before one of these settings was trained as with this value.
_EARLIER_BEHAVIOR = {
    "folds": 0,
    "group_near_duplicates": False,
    "frozen_layers": 0,
    "cache_frozen_layers": False,
    "easy_row_rate": 1.0,
    "vectors_encoder": "",
    "initial_gamma": 0.001,
}


def _read_versioned_json(path: StoragePath) -> dict[str, Any]:
    content = filesystem.read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} has no format version, so tf_sentiment did not write it.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this tf_sentiment reads up to "
            f"{FORMAT_VERSION}. Upgrade tf_sentiment."
        )
    return content


def read_run_record(run_directory: StoragePath) -> dict[str, Any] | None:
    """Returns `RUN_FILE` with the keys of the current format, or `None` if there is none."""
    if not (run_directory / RUN_FILE).exists():
        return None
    record = _read_versioned_json(run_directory / RUN_FILE)
    if record["format_version"] == 1:
        record["settings"].setdefault("emoji_names", False)
        record.setdefault("trained_text_count", None)
    record["settings"] = _EARLIER_BEHAVIOR | record["settings"]
    return record


def _read_manifest(saved_model: StoragePath) -> dict[str, Any]:
    manifest = _read_versioned_json(saved_model / MANIFEST_FILE)
    if manifest["format_version"] == 1:  # Its weights are identified by position.
        return {"has_stages": False, "detailed_outputs": [], "weight_names": None} | manifest
    return manifest


def find_saved_model(directory: StoragePath) -> tuple[StoragePath, dict[str, Any]]:
    """Returns the SavedModel that `directory` is or holds, and its migrated manifest."""
    record = read_run_record(directory)
    for path in (directory / SAVED_MODEL_DIRECTORY, directory):
        if (path / MANIFEST_FILE).exists():
            return path, _read_manifest(path)
    if record:
        raise UserError(f"{directory} has not finished training. Run its training command again.")
    raise UserError(f"{directory} is not a run directory. Give the --output_dir of a training run.")


def hash_saved_model(saved_model: StoragePath) -> str:
    """The index of the variables holds each one's checksum."""
    paths = (saved_model / name for name in ("variables/variables.index", MANIFEST_FILE))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def read_text_hashes(run_directory: StoragePath) -> bytes:
    """Returns the 8-byte hashes of the texts that a run trained on. A bare SavedModel has none."""
    path = run_directory / TEXT_HASHES_FILE
    if not path.exists():
        return b""
    content, record = path.read_bytes(), read_run_record(run_directory) or {}
    count, remainder = divmod(len(content), 8)
    if remainder or not count or count != (record.get("trained_text_count") or count):
        raise UserError(f"{path} is truncated. Restore it from a copy of the run directory.")
    return content


def has_held_out_rows(run_directory: StoragePath) -> bool:
    """Returns whether a run validated on labelled rows that its exported model has not seen."""
    if not (run_directory / METRICS_FILE).exists():
        return True
    valid = filesystem.read_json(run_directory / METRICS_FILE)["assessment"].get("valid")
    if not valid or valid.get("folds") or valid.get("teacher_labels"):
        return False
    return bool(valid["rows_trained_on"] < valid["rows"])


def write_encoder(run_directory: StoragePath, stored_config: dict[str, Any]) -> None:
    """Stores `Encoder.stored_config`. `ENCODER_FILE` is written last, and names the other files."""
    content = dict(stored_config)
    if "tokenizer" in content:
        filesystem.write_text(run_directory / TOKENIZER_FILE, json.dumps(content["tokenizer"]))
        content["tokenizer"] = TOKENIZER_FILE
    if "hub_module" in content:
        source, target = StoragePath(content["hub_module"]), run_directory / HUB_MODULE_DIRECTORY
        if not source.is_same_path(target):
            with filesystem.atomic_directory(target) as partial:
                filesystem.copy_path(source, partial)
        content["hub_module"] = HUB_MODULE_DIRECTORY
    filesystem.write_json(run_directory / ENCODER_FILE, content)


def _read_required_json(path: StoragePath) -> dict[str, Any]:
    if not path.exists():
        raise UserError(f"{path} is missing. Restore it from a copy of the run directory.")
    return filesystem.read_json(path)


def read_encoder(run_directory: StoragePath) -> dict[str, Any]:
    content = _read_required_json(run_directory / ENCODER_FILE)
    if "tokenizer" in content:
        content["tokenizer"] = _read_required_json(run_directory / content["tokenizer"])
    if "hub_module" in content:
        content["hub_module"] = str(run_directory / content["hub_module"])
    return content
