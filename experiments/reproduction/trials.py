"""Trains one row of a study with one seed, and stores what its claims are tested on."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

from experiments.benchmarks.processes import run_in_subprocess
from experiments.reproduction.provenance import get_provenance
from tf_sentiment.core import filesystem
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.readers.reader import hash_file
from tf_sentiment.encoders.encoder import LAYER_NAME
from tf_sentiment.reporting import bootstrap
from tf_sentiment.reporting.labelled_predictions import LabelledPredictions
from tf_sentiment.settings import Settings
from tf_sentiment.workflows import train

Trial = dict[str, Any]


def _hash_trial(settings: Settings, split: str) -> str:
    """Files are hashed by content, so other data or flags never resume this trial."""
    values = {
        name: hash_file(value) if name.endswith("_file") and value else value
        for name, value in dataclasses.asdict(settings).items()
    }
    return hashlib.sha256(json.dumps([values, split]).encode()).hexdigest()[:16]


def _format_portable_flags(settings: Settings) -> str:
    """Returns the flags that differ from the defaults, with base names for absolute paths."""
    defaults = type(settings)().as_flagfile().splitlines()
    names: dict[str, Any] = {
        name: StoragePath(value).name
        for name, value in dataclasses.asdict(settings).items()
        if isinstance(value, str) and Path(value).is_absolute()
    }
    names["output_dir"] = names["frozen_cache_dir"] = ""
    lines = dataclasses.replace(settings, **names).as_flagfile().splitlines()
    return " ".join(line for line in lines if line not in defaults)


def _train_and_score(experiment: str, settings: Settings, split: str, metric: str) -> Trial:
    with train.train_without_export(experiment, settings, required_split=split) as result:
        run, model, table = result.run, result.model, result.run.data.eval_splits[split]
        scored = LabelledPredictions(run.data.task, table, result.validator.predict_table(table))
        encoder, layer_count = StoragePath(run.settings.encoder).name, run.settings.encoder_layers
        return {
            "encoder": f"{encoder}, {layer_count} layers" if layer_count else encoder,
            "flags": _format_portable_flags(run.settings),
            "sha256": run.manifest.input_hashes,
            **get_provenance(),
            "train_rows": len(run.data.train.cells),
            "scored_rows": len(table.cells),
            "parameters": model.count_params(),
            "head_parameters": model.count_params() - model.get_layer(LAYER_NAME).count_params(),
            "train_seconds": round(result.state.seconds, 2),
            **{k: v for k, v in scored.compute_scores().items() if not isinstance(v, dict)},
            "draws": scored.bootstrap_metrics()[metric][bootstrap.PLAIN].tolist(),
        }


def run_trial(
    experiment: str, settings: Settings, split: str, metric: str, directory: StoragePath
) -> Trial:
    """Reads a finished trial from `directory`, and resumes an unfinished one."""
    key = _hash_trial(settings, split)
    record_path = directory / f"{key}.json"
    if not record_path.exists():
        settings = dataclasses.replace(settings, output_dir=str(directory / key))
        if settings.cache_frozen_layers and not (directory.is_remote or settings.frozen_cache_dir):
            settings = dataclasses.replace(settings, frozen_cache_dir=str(directory / "frozen"))
        # TensorFlow frees neither traced graphs nor compiled kernels until its process ends.
        arguments = experiment, settings, split, metric
        result = run_in_subprocess(f"{__name__}._train_and_score", *arguments)
        filesystem.write_json(record_path, result)
    (directory / key).remove()
    return filesystem.read_json(record_path)
