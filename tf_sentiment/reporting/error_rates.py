"""Loads a model's confusion counts from the `metrics.json` of its run or of `evaluate`."""

from collections import Counter
from typing import Any

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.run_format import METRICS_FILE

Confusion = Counter[tuple[str, str, str]]  # By label column, target and prediction.
_REMEDY = "Run `evaluate` with this model on labelled rows, and pass its --output_dir."


def _sum_splits(metrics: dict[str, Any]) -> Confusion:
    confusion = Confusion()
    for split in metrics.get("assessment", {}).values():
        for column, cells in split.get("confusion", {}).items():
            for target, prediction, count in cells:
                confusion[column, target, prediction] += count
    return confusion


def load_run_confusion(run_directory: StoragePath) -> Confusion:
    """The result is empty for a bare SavedModel, or a run that stored no confusion counts."""
    path = run_directory / METRICS_FILE
    return _sum_splits(filesystem.read_json(path) if path.exists() else {})


def load_evaluation_confusion(directory: StoragePath, model_hash: str) -> Confusion:
    """Loads the output of `evaluate`. An equal `model_hash` implies equal columns and labels."""
    path, flag = directory / METRICS_FILE, f"--error_rates={directory}"
    if not path.exists():
        raise UserError(f"{flag} has no {METRICS_FILE}. {_REMEDY}")
    metrics = filesystem.read_json(path)
    if not isinstance(metrics, dict) or "model_hash" not in metrics:
        raise UserError(f"{flag} was not written by this version of `evaluate`. {_REMEDY}")
    if metrics["model_hash"] != model_hash:
        raise UserError(f"{flag} holds the scores of another model. {_REMEDY}")
    if not (confusion := _sum_splits(metrics)):
        raise UserError(
            f"{flag} has no error rates, because the model was trained on every row or could read "
            "none. Run `evaluate` on other labelled rows."
        )
    return confusion
