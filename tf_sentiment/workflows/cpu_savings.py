"""Reduces the arithmetic of a long run on a CPU, with cached frozen layers and fewer easy rows."""

import logging
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.encoders.encoder import Encoder
from tf_sentiment.encoders.pretrained.loader import PretrainedTransformer
from tf_sentiment.encoders.transformer import FrozenStates
from tf_sentiment.models import import_model_module
from tf_sentiment.reporting.baselines import Baselines
from tf_sentiment.settings import CpuSavings, Settings
from tf_sentiment.tasks.classification import ClassificationTask
from tf_sentiment.tasks.dataset_splits import DatasetSplits
from tf_sentiment.tasks.task import Examples
from tf_sentiment.text import cleaning
from tf_sentiment.training.batching import SAMPLING_PROBABILITY
from tf_sentiment.training.schedule import Schedule

_log = logging.getLogger(__name__)
NAMES = ("frozen_layers", "cache_frozen_layers", "easy_row_rate")
# A cost is trained tokens times the layers' parameters. Two cores do about 2e10 in a second.
MIN_CACHED_COST = 3e11  # Below this, the conversion to int8 takes longer than it saves.
MIN_AUTOMATIC_COST = 2e13
MIN_AUTOMATIC_LAYERS = 12  # Freezing a part of a shallower encoder lowers its score.
_MAX_CACHE_BYTES = 3_000_000_000
_BASELINE_FOLDS = 3
_MIN_TRAINED_FRACTION = 1 / 3


def _count_epochs(settings: Settings, examples: Examples) -> float:
    schedule = Schedule(settings, len(examples["row"]))
    return schedule.total_steps / schedule.steps_per_epoch


def _measure_run(settings: Settings, encoder: Encoder, examples: Examples) -> tuple[int, float]:
    """Returns the number of layers that can be frozen separately, and the cost of the run."""
    if not isinstance(encoder, PretrainedTransformer) or encoder.architecture.embedding_dim:
        return 0, 0.0
    config = encoder.architecture
    layer_size = config.hidden_dim * (
        4 * config.hidden_dim + config.up_projection_dim + config.intermediate_dim
    )
    token_count = len(examples["token_ids"].values) * _count_epochs(settings, examples)
    return config.num_layers, token_count * config.num_layers * layer_size


def choose_savings(
    experiment: str, settings: Settings, encoder: Encoder, examples: Examples
) -> CpuSavings:
    """Returns the model's savings if they apply to this run on a CPU. `epochs` must be resolved."""
    layer_count, cost = _measure_run(settings, encoder, examples)
    is_long = cost >= MIN_AUTOMATIC_COST and layer_count >= MIN_AUTOMATIC_LAYERS
    if not is_long or settings.frozen_layers is not None or settings.teacher or settings.init_from:
        return CpuSavings()
    return getattr(import_model_module(experiment), "CPU_SAVINGS", CpuSavings())


def get_automatic_values(
    savings: CpuSavings, settings: Settings, encoder: Encoder, examples: Examples, is_cpu: bool
) -> dict[str, Any]:
    """Returns the defaults of `NAMES`."""
    layer_count, cost = _measure_run(settings, encoder, examples)
    frozen_count = settings.frozen_layers or round(savings.frozen_fraction * layer_count)
    is_cached = bool(is_cpu and frozen_count and cost >= MIN_CACHED_COST)
    # With folds, the baseline would have seen a fold's held-out labels.
    rate = 1.0 if settings.folds else savings.easy_row_rate
    return dict(zip(NAMES, (frozen_count, is_cached, rate), strict=True))


def check_settings(settings: Settings, data: DatasetSplits, is_cpu: bool) -> None:
    """The messages allow for flags that come from an earlier run's automatic values."""
    is_sampled = (settings.easy_row_rate or 1) < 1
    if not is_cpu and (settings.cache_frozen_layers or is_sampled):
        name = "cache_frozen_layers" if settings.cache_frozen_layers else "easy_row_rate"
        raise UserError(
            f"--{name} needs a CPU and no --xla. To resume a run that has it, set "
            "CUDA_VISIBLE_DEVICES=-1. Otherwise omit the flag, in a new --output_dir."
        )
    if settings.cache_frozen_layers and not settings.frozen_layers:
        raise UserError(
            "--cache_frozen_layers needs --frozen_layers. Omit the flag. If it is from run.flags, "
            "also delete --learning_rate, --epochs and --easy_row_rate, which were chosen with it."
        )
    if StoragePath(settings.frozen_cache_dir).is_remote:
        raise UserError(f"--frozen_cache_dir={settings.frozen_cache_dir} must be on a local disk.")
    is_classifier = isinstance(data.task, ClassificationTask)
    if is_sampled and (settings.teacher or settings.folds or not is_classifier):
        raise UserError(
            f"--easy_row_rate={settings.easy_row_rate} needs a classifier, --folds=0 and no "
            "teacher. Omit the flag."
        )


def scale_learning_rate(encoder: Encoder, frozen_count: int) -> float:
    """Returns the default learning rate, which rises as fewer layers must do the adapting."""
    if not (frozen_count and isinstance(encoder, PretrainedTransformer)):
        return encoder.learning_rate
    trained_fraction = 1 - frozen_count / encoder.architecture.num_layers
    return float(f"{encoder.learning_rate / max(trained_fraction, _MIN_TRAINED_FRACTION):.2g}")


def attach_frozen_cache(layer: keras.layers.Layer, settings: Settings, examples: Examples) -> None:
    """`layer` must hold the weights of its frozen layers, and not be traced yet."""
    from tf_sentiment.serving.onnx.frozen_layers import FrozenLayerCache

    layer_count = settings.frozen_layers or 0
    _log.info(
        f"Frozen layers: {layer_count}, computed once in int8. --frozen_layers=0 trains them all."
    )
    is_reused = bool(settings.folds) or _count_epochs(settings, examples) > 1
    directory = Path(settings.frozen_cache_dir) if settings.frozen_cache_dir else None
    cache = FrozenLayerCache(layer, layer_count, _MAX_CACHE_BYTES * is_reused, directory)
    layer.frozen_states = FrozenStates(layer_count, cache, cache.dtype)


def _compute_hinge_losses(data: DatasetSplits, settings: Settings) -> pd.Series:
    """Returns each training row's worst hinge loss, under a baseline that has not seen the row."""
    task, rows = data.task, data.train.cells.index
    assert isinstance(task, ClassificationTask)
    mask_pattern = cleaning.get_mask_pattern(settings.clean, settings.hide)
    fold_ids = np.random.default_rng(settings.seed).permutation(len(rows)) % _BASELINE_FOLDS
    losses = pd.Series(1.0, rows)
    for is_held_out in (fold_ids == x for x in np.unique(fold_ids) if len(rows) > 1):
        train, held_out = (data.train.select_rows(rows[x]) for x in (~is_held_out, is_held_out))
        baselines = Baselines.fit(task, train, mask_pattern)
        margins = baselines.compute_margins(task, task.schema.get_inputs(held_out))
        is_true = task.schema.get_class_ids(held_out)[..., None] == np.arange(len(task.labels))
        true, other = (np.where(x, margins, -1e9).max(-1) for x in (is_true, ~is_true))
        losses[is_held_out] = 1 - (true - other).min(1)
    return losses


def add_sampling_probabilities(
    examples: Examples, data: DatasetSplits, settings: Settings
) -> Examples:
    """A row's probability is its hinge loss, within `settings.easy_row_rate` and 1."""
    losses = _compute_hinge_losses(data, settings)[examples["row"].numpy()]
    probabilities = losses.clip(settings.easy_row_rate, 1).to_numpy(np.float32)
    _log.info(
        f"An epoch samples {probabilities.mean():.0%} of the rows, and omits only those that the "
        "linear baseline classifies correctly. --easy_row_rate=1 trains on them all."
    )
    return examples | {SAMPLING_PROBABILITY: tf.constant(probabilities)}
