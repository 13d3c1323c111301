"""Writes run directories that need no training: an imported classifier, or a zero-shot model."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_sentiment import models
from tf_sentiment.core import filesystem, run_format
from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.labels import normalize_label, parse_labels
from tf_sentiment.encoders import factory
from tf_sentiment.encoders.encoder import Encoder
from tf_sentiment.encoders.pretrained.loader import PretrainedTransformer
from tf_sentiment.serving.export import export_saved_model
from tf_sentiment.settings import (
    AspectSettings,
    PolaritySettings,
    Settings,
    ZeroShotSettings,
)
from tf_sentiment.tasks import hypotheses
from tf_sentiment.tasks.task import Task
from tf_sentiment.workflows import few_labels
from tf_sentiment.workflows.run_directory import RunDirectory, RunManifest
from tf_sentiment.workflows.run_setup import resolve_encoder_path

_log = logging.getLogger(__name__)


def _check_names(flag: str, names: Sequence[str], min_count: int) -> None:
    if len(names) < min_count:
        raise UserError(f"--{flag} needs at least {min_count} names, separated by commas.")
    if invalid := [name for name in names if parse_labels(name) != [name]]:
        raise UserError(
            f"--{flag} has the name {invalid[0]!r}, which a file reads as a missing label or a "
            "list. Choose another."
        )
    if len(set(map(normalize_label, names))) < len(names):
        raise UserError(
            f"The names {format_list(map(repr, names))} repeat. Pass distinct --{flag}."
        )


def _write_run(
    experiment: str, settings: Settings, task: Task, encoder: Encoder, labels: Sequence[str] = ()
) -> None:
    """Writes nothing until the model is complete. `labels` name a published head's classes."""
    path = str(StoragePath(settings.output_dir).absolute())
    settings = dataclasses.replace(
        settings,
        output_dir=path,
        max_length=encoder.max_length,
        folds=0,
        group_near_duplicates=True,
    )
    names = json.dumps([task.schema.classes, task.schema.label_columns]).encode()
    manifest = RunManifest(experiment, settings, {"labels": hashlib.sha256(names).hexdigest()}, 0)
    with RunDirectory(path) as directory, tf.device("CPU"):
        directory.check_manifest(manifest)
        if directory.read_finished_metrics():
            _log.info(f"{directory.path} is finished already.")
            return
        model = models.build_model(experiment, settings, task, encoder)
        models.initialize_model(model, encoder, labels)
        directory.initialize_run(manifest, encoder.stored_config)
        preprocessor = factory.create_preprocessor(settings, encoder)
        target = directory.path / run_format.SAVED_MODEL_DIRECTORY
        export_saved_model(task, preprocessor, model, encoder, target)
        filesystem.write_json(directory.path / run_format.METRICS_FILE, {"assessment": {}})


def import_model(source: str, output_dir: str, labels: Sequence[str] = ()) -> list[str]:
    """Returns the run's labels: the published ones, unless `labels` rename them in order."""
    RunDirectory(output_dir)  # Fails before any download.
    settings = PolaritySettings(
        output_dir=output_dir,
        encoder=resolve_encoder_path(source),
        head="pretrained",
        emoji_names=False,  # The classifier was trained on its own tokenization.
        encoder_dropout=0.1,
    )
    encoder = PretrainedTransformer(settings.encoder, is_classifier=True)
    published = encoder.classifier_config.labels
    if labels and len(labels) != len(published):
        raise UserError(f"--labels needs one name for each of {format_list(map(repr, published))}.")
    labels = list(labels or published)
    _check_names("labels", labels, 2)
    encoder.rename_classes(labels)
    task = models.create_task("weibo_polarity", labels=labels)
    _write_run("weibo_polarity", settings, task, encoder, labels)
    return labels


def create_zero_shot_run(
    options: ZeroShotSettings, labels: Sequence[str], aspects: Sequence[str]
) -> list[str]:
    """Returns the hypotheses that the model tests on each text."""
    RunDirectory(options.output_dir)  # Fails before any download.
    labels = list(labels or (hypotheses.DEFAULT_ASPECT_LABELS if aspects else ()))
    _check_names("labels", labels, 2)
    _check_names("aspects", aspects, 0)
    descriptions = hypotheses.parse_descriptions(options.descriptions, [*labels, *aspects])
    if unnamed := hypotheses.list_unnamed([*labels, *aspects], descriptions):
        raise UserError(
            f"The names {format_list(map(repr, unnamed))} mean nothing to the model. Describe "
            f'them, as in --descriptions="{unnamed[0]}=negative".'
        )
    values = dataclasses.asdict(options)
    language = values.pop("language")
    is_latin = all(ord(x) < 0x250 for name in (*labels, *aspects) for x in name if x.isalpha())
    is_english = language == "en" or (not language and is_latin)
    encoder = options.encoder or factory.ENTAILMENT_ENCODERS["en" if is_english else "other"]
    values |= {"encoder": resolve_encoder_path(encoder), "head": few_labels.ENTAILMENT}
    settings_type = AspectSettings if aspects else PolaritySettings
    settings = settings_type(**values, emoji_names=True, encoder_dropout=0.1)

    experiment = "review_aspects" if aspects else "weibo_polarity"
    task = models.create_task(experiment, labels=labels, aspects=aspects or None)
    languages = [language] if language else ["en"] * (is_english and not options.encoder)
    task = dataclasses.replace(task, schema=dataclasses.replace(task.schema, languages=languages))
    plan = hypotheses.plan_hypotheses(labels, aspects, settings)
    columns = list(map(tuple, np.vstack([plan.weights, plan.biases]).T))
    if equal := [repr(x) for x, y in zip(labels, columns, strict=True) if columns.count(y) > 1]:
        raise UserError(
            f"The labels {format_list(equal)} include some with the same meaning, so one would "
            'never be predicted. Merge them, or describe each differently, as in "very negative".'
        )
    _log.info(f"Encoder: {settings.encoder}")
    _write_run(experiment, settings, task, factory.create_encoder(settings, []))
    return plan.hypotheses
