"""One module for each paper, which defines `Settings`, `Task`, `HEAD_LEARNING_RATE` and `build`.

Importing this package registers every class that the `.keras` file of one of its models needs.
"""

import dataclasses
import importlib
import os
import pkgutil
import random
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import keras

from tf_sentiment.core.errors import UserError, check_choice, format_list
from tf_sentiment.encoders import factory
from tf_sentiment.encoders.encoder import LAYER_NAME, Encoder
from tf_sentiment.layers.precision import precision_scope
from tf_sentiment.models._pretrained_heads import initialize_model
from tf_sentiment.models._text_model import TextModel, TextPipeline, list_strings
from tf_sentiment.settings import (
    WORD_VECTOR_ENCODERS,
    DataSettings,
    RunSettings,
    Settings,
    TrainerSettings,
)
from tf_sentiment.tasks.task import Task
from tf_sentiment.text.language import find_languages

__all__ = ["TextModel", "build_model", "create_model", "import_model_module", "initialize_model"]

_TRAINING_ONLY_SETTINGS = {
    field.name
    for group in (RunSettings, DataSettings, TrainerSettings)
    for field in dataclasses.fields(group)
} - {"seed", "precision"}


def import_model_module(experiment: str) -> ModuleType:
    experiments = [x.name for x in pkgutil.iter_modules(__path__) if not x.name.startswith("_")]
    check_choice("experiment", experiment, experiments)
    return importlib.import_module(f"{__name__}.{experiment}")


def build_model(
    experiment: str, settings: Settings, task: Task, encoder: Encoder, precision: str = "float32"
) -> TextModel:
    """Returns a model, initialized from `settings.seed`, whose encoder the caller must load."""
    module, random_state = import_model_module(experiment), random.getstate()
    random.seed(settings.seed)  # Keras draws each initializer's seed from this generator.
    try:
        with precision_scope(precision):
            graph = module.build(settings, task, encoder)
            model = TextModel(graph.input, graph.output, name=graph.name)
    finally:
        random.setstate(random_state)
    model.pipeline = TextPipeline(settings, task, encoder)
    return model


def resolve_encoder_settings(settings: Settings, languages: Sequence[str]) -> dict[str, Any]:
    """Returns the values of the encoder's automatic settings, for texts in `languages`."""
    values: dict[str, Any] = {"emoji_names": settings.emoji_names is not False}
    if not settings.encoder and getattr(settings, "head", None) == "entailment":
        values["encoder"] = factory.ENTAILMENT_ENCODERS["en" if [*languages] == ["en"] else "other"]
    elif not settings.encoder:
        values["encoder"], layers = factory.choose_default_encoder(languages, settings.encoder_size)
        values["encoder_layers"] = settings.encoder_layers or layers
    if settings.vectors_file or settings.encoder not in WORD_VECTOR_ENCODERS:
        values["vectors_encoder"] = ""  # A recipe sets it, and these flags override the recipe.
    elif settings.vectors_encoder == "base":
        values["vectors_encoder"] = factory.choose_default_encoder(languages, "base")[0]
    if settings.encoder_dropout is None:
        values["encoder_dropout"] = 0.1 if settings.dropout else 0.0
    return values


def create_task(
    experiment: str,
    *,
    labels: Iterable[str] | None = None,
    aspects: Iterable[str] | None = None,
    sentiments: Iterable[str] | None = None,
) -> Task:
    """Returns a task that has no training file, so its columns have their default names."""
    task_type = import_model_module(experiment).Task
    label_sets = {"labels": labels, "aspects": aspects, "sentiments": sentiments}
    schema_type = task_type.SCHEMA_TYPE
    expected = [name for name in label_sets if name in schema_type.__dataclass_fields__]
    values: dict[str, Any] = {k: list_strings(k, v) for k, v in label_sets.items() if v is not None}
    if list(values) != expected or not all(values.values()):
        raise UserError(
            f"This model takes {' and '.join(expected)}. Pass a non-empty list of each."
        )
    schema = schema_type(columns={}, **values)
    columns = {
        x.name: x.name if x.flag else x.headers[0] for x in schema.INPUTS + schema.label_specs
    }
    return task_type(schema=dataclasses.replace(schema, columns=columns))


def _create_settings(settings_type: Any, values: dict[str, Any], texts: Sequence[str]) -> Settings:
    names = sorted(settings_type.__dataclass_fields__.keys() - _TRAINING_ONLY_SETTINGS)
    if unknown := [name for name in values if name not in names]:
        raise UserError(
            f"create_model does not take {format_list(unknown)}. Use: {', '.join(names)}."
        )
    values = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in values.items()}
    settings = settings_type(**values)
    needs_texts = not settings.encoder or settings.encoder in factory.NON_PRETRAINED_ENCODERS
    if needs_texts and not (texts or (settings.encoder == "word2vec" and settings.vectors_file)):
        raise UserError("Pass the training texts as texts=, or a pretrained encoder as encoder=.")
    languages = find_languages(texts) if needs_texts and texts else []
    return dataclasses.replace(settings, **resolve_encoder_settings(settings, languages))


def create_model(
    experiment: str,
    *,
    labels: Iterable[str] | None = None,
    aspects: Iterable[str] | None = None,
    sentiments: Iterable[str] | None = None,
    texts: Iterable[str] = (),
    **settings: Any,
) -> TextModel:
    """Returns a paper's Keras model, with a pretrained encoder and a randomly initialized head.

    Args:
        experiment: `weibo_polarity`, `review_aspects` or `tweet_span`.
        labels: A classifier's labels, in the order of its logits.
        aspects: The aspects of `review_aspects`, in the order of its logits.
        sentiments: The sentiments that `tweet_span` takes as input.
        texts: The training texts. They are needed to choose the default encoder by language, and
            to fit the vocabulary of `word2vec`, `bilstm` or `elmo`.
        **settings: The experiment's model and encoder flags, such as `encoder` and `dropout`.
            `precision` defaults to Keras's global dtype policy.

    Example:
        >>> model = create_model("weibo_polarity", labels=["negative", "positive"], texts=texts)
        >>> logits = model.predict(model.preprocess(texts))["logits"]
    """
    module, texts = import_model_module(experiment), list_strings("texts", texts)
    task = create_task(experiment, labels=labels, aspects=aspects, sentiments=sentiments)
    resolved = _create_settings(module.Settings, settings, texts)
    encoder, precision = factory.create_encoder(resolved, texts), resolved.precision
    if precision == "auto":
        precision = keras.config.dtype_policy().compute_dtype
    model = build_model(experiment, resolved, task, encoder, precision)
    initialize_model(model, encoder, task.schema.classes)
    if resolved.frozen_layers:  # `elmo` is not pretrained here, so it stays trainable.
        encoder.freeze(model.get_layer(LAYER_NAME), resolved.frozen_layers)
    return model
