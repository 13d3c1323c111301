"""Chooses the entailment model for a small training file, and that model's hyperparameters."""

import logging
import math
from collections.abc import Collection
from typing import Any

import pandas as pd
import tensorflow as tf

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.datasets.splits import sample_rows
from tf_sentiment.encoders.factory import ENTAILMENT_ENCODERS
from tf_sentiment.models import create_model, import_model_module
from tf_sentiment.settings import ClassifierSettings, HypothesisSettings, Settings
from tf_sentiment.tasks import hypotheses
from tf_sentiment.tasks.aspects import AspectsTask
from tf_sentiment.tasks.dataset_splits import DatasetSplits
from tf_sentiment.tasks.schemas.base import MAX_TRAINING_TOKENS

_log = logging.getLogger(__name__)
ENTAILMENT = "entailment"
_MAX_ENCODED_BYTES = 600_000  # In an epoch: the bytes of the texts, times the hypotheses.
_MIN_BYTES_PER_TOKEN = 2
_PROBE_ROWS, _MIN_SENTIMENT_ASSOCIATION = 64, 0.15
# Each of these selects a paper's model.
_ARCHITECTURE_SETTINGS = (
    *("encoder", "encoder_layers", "units", "attention_width", "attentive_decoder"),
    *("init_from", "teacher", "max_length"),
)
_PAIRS_PER_STEP, _MAX_BATCH_SIZE = 45, 8
_TARGET_STEPS, _MIN_EPOCHS, _MAX_EPOCHS = 150, 2, 4
_LEARNING_RATE, _FROZEN_LAYERS = 3e-5, 1  # Of the default English model.
_HEAD_LEARNING_RATE, _UNNAMED_HEAD_LEARNING_RATE = 2e-3, 1e-2  # Unnamed labels start from zero.


def is_set(settings: Settings, name: str, explicit_names: Collection[str]) -> bool:
    """Returns whether `name` is a setting that has a value which the user chose."""
    field = settings.__dataclass_fields__.get(name)
    if field is None or getattr(settings, name) in (None, ""):
        return False
    return name in explicit_names or getattr(settings, name) != field.default


def plan_task_hypotheses(task: Any, settings: HypothesisSettings) -> hypotheses.HypothesisPlan:
    aspects = task.aspects if isinstance(task, AspectsTask) else []
    return hypotheses.plan_hypotheses(task.labels, aspects, settings)


def count_passes(task: Any, settings: Any) -> int:
    """Returns how many times the model encodes each text."""
    is_entailment = getattr(settings, "head", None) == ENTAILMENT
    return len(plan_task_hypotheses(task, settings).hypotheses) if is_entailment else 1


def _measure_sentiment_association(data: DatasetSplits) -> float:
    """Returns the adjusted R-squared of the zero-shot sentiment, regressed on the labels."""
    schema = data.task.schema
    sample = data.train.select_rows(sample_rows(schema.get_strata(data.train), _PROBE_ROWS, seed=0))
    encoder, labels = ENTAILMENT_ENCODERS["en"], [hypotheses.NEGATIVE, hypotheses.POSITIVE]
    with tf.device("CPU"):
        model = create_model("weibo_polarity", labels=labels, head=ENTAILMENT, encoder=encoder)
        logits = model(model.preprocess(schema.get_inputs(sample)["text"]))["logits"].numpy()
    scores = pd.Series(logits[:, 1] - logits[:, 0], sample.cells.index)
    classes = scores.groupby(schema.get_strata(sample))
    squared_error = ((scores - classes.transform("mean")) ** 2).sum()
    return float(1 - squared_error / max(len(scores) - classes.ngroups, 1) / (scores.var() or 1))


def _find_exclusion_reason(settings: ClassifierSettings, data: DatasetSplits) -> str | None:
    """Returns why the default entailment model does not apply to the file."""
    task, schema = data.task, data.task.schema
    if schema.languages != ["en"]:
        return (
            "it reads only English. For other languages, --head=entailment uses "
            f"{ENTAILMENT_ENCODERS['other']}, which is seven times slower"
        )
    aspects = task.aspects if isinstance(task, AspectsTask) else []
    unnamed = hypotheses.list_unnamed(schema.classes, {})
    indicators = unnamed if aspects and len(unnamed) == 2 else []  # 0 and 1 are no sentiments.
    if names := hypotheses.list_unnamed(aspects, {}) + indicators:
        return f"the names {format_list(map(repr, names), 3)} need --descriptions"
    count = len(plan_task_hypotheses(task, settings).hypotheses)
    if count > hypotheses.MAX_HYPOTHESES:
        return f"{count} hypotheses for each text are over its limit of {hypotheses.MAX_HYPOTHESES}"
    sizes = [count * len(text.encode()) for text in schema.get_inputs(data.train)["text"]]
    if sum(sizes) > _MAX_ENCODED_BYTES or max(sizes) > _MIN_BYTES_PER_TOKEN * MAX_TRAINING_TOKENS:
        return f"these texts are long, and it would encode each {count} times"
    is_unnamed = not aspects and unnamed == schema.classes
    if is_unnamed and _measure_sentiment_association(data) < _MIN_SENTIMENT_ASSOCIATION:
        return "the labels have no names and are not sentiments, so they need --descriptions"
    return None


def choose_head(
    experiment: str, settings: Settings, data: DatasetSplits, explicit_names: Collection[str]
) -> dict[str, Any]:
    """Returns the settings that select the entailment model, if it applies to the file."""
    if getattr(settings, "head", None) == ENTAILMENT or not isinstance(
        settings, ClassifierSettings
    ):
        return {}
    max_rows = getattr(import_model_module(experiment), "MAX_ENTAILMENT_ROWS", 0)
    is_automatic = max_rows > 0 and not is_set(settings, "head", explicit_names)
    if flags := [x for x in HypothesisSettings.__dataclass_fields__ if getattr(settings, x)]:
        if not is_automatic:
            raise UserError(f"--{flags[0]} needs --head={ENTAILMENT}. Pass that, or omit the flag.")
        return {"head": ENTAILMENT}
    row_count = len(data.train.cells)
    has_architecture = any(is_set(settings, x, explicit_names) for x in _ARCHITECTURE_SETTINGS)
    if not is_automatic or has_architecture or row_count > max_rows:
        return {}
    if reason := _find_exclusion_reason(settings, data):
        _log.info(f"The entailment model, which learns most from few rows, is not used: {reason}.")
        return {}
    _log.info(
        f"With {row_count:,} rows, training starts from an entailment model, which learns most "
        "from few rows. Pass --head or --encoder for the paper's model."
    )
    return {"head": ENTAILMENT}


def resolve_hyperparameters(
    settings: Settings, data: DatasetSplits, explicit_names: Collection[str]
) -> dict[str, Any]:
    """Returns the entailment model's defaults for the settings that the user did not set."""
    if getattr(settings, "head", None) != ENTAILMENT:
        return {}
    assert isinstance(settings, ClassifierSettings)
    plan = plan_task_hypotheses(data.task, settings)
    _log.info(f"Hypotheses: {format_list(map(repr, plan.hypotheses), 6)}")
    batch_size = min(max(round(_PAIRS_PER_STEP / len(plan.hypotheses)), 2), _MAX_BATCH_SIZE)
    epochs = math.ceil(_TARGET_STEPS * batch_size / len(data.train.cells))
    defaults = {
        "epochs": min(max(epochs, _MIN_EPOCHS), _MAX_EPOCHS),
        "min_fold_steps": 1,  # It starts as a useful model.
        "batch_size": batch_size,
        "frozen_layers": 0,
        "cache_frozen_layers": False,
        "head_learning_rate": (
            _UNNAMED_HEAD_LEARNING_RATE if plan.has_unnamed_labels else _HEAD_LEARNING_RATE
        ),
    }
    if settings.encoder == ENTAILMENT_ENCODERS["en"] and not settings.encoder_layers:
        defaults |= {"learning_rate": _LEARNING_RATE, "frozen_layers": _FROZEN_LAYERS}
    return {name: x for name, x in defaults.items() if not is_set(settings, name, explicit_names)}
