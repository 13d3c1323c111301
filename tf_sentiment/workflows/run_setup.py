"""Resolves every automatic setting, and loads the data and the encoder that a run needs.

Each value is resolved once, as soon as what it depends on is known: from stored runs, then from
the data, then from the encoder and the devices.
"""

import dataclasses
import logging
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_sentiment.core import run_format
from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.readers.reader import hash_file
from tf_sentiment.encoders import factory
from tf_sentiment.encoders.encoder import NAME_SCHEMES, Encoder
from tf_sentiment.models import import_model_module, resolve_encoder_settings
from tf_sentiment.reporting import dataset_audit
from tf_sentiment.settings import CpuSavings, Settings
from tf_sentiment.tasks.dataset_splits import DatasetSplits, load_splits
from tf_sentiment.tasks.schemas.base import MAX_TRAINING_TOKENS
from tf_sentiment.tasks.task import Examples
from tf_sentiment.text.preprocessor import Preprocessor
from tf_sentiment.training import hardware
from tf_sentiment.training.distributed import WorkerGroup
from tf_sentiment.training.schedule import Schedule
from tf_sentiment.workflows import cpu_savings, distillation, few_labels
from tf_sentiment.workflows.run_directory import RunManifest, is_same_encoder
from tf_sentiment.workflows.saved_run import SavedRun, load_training_text_hashes

_log = logging.getLogger(__name__)
_MAX_AUTOMATIC_EPOCHS = 10
_RESTORED_IF_AUTOMATIC = (
    "emoji_names",
    "folds",
    "group_near_duplicates",
    "epochs",
    "initial_gamma",
    *cpu_savings.NAMES,
)
Values = dict[str, Any]  # Settings by name.


@dataclasses.dataclass(frozen=True)
class RunContext:
    """A run that is ready to train. With a teacher, `examples` still lack their soft targets."""

    manifest: RunManifest
    data: DatasetSplits
    audit: dataset_audit.DatasetAudit
    encoder: Encoder
    preprocessor: Preprocessor
    examples: Examples
    initial_run: SavedRun | None  # That of `--init_from`.
    workers: WorkerGroup

    @property
    def settings(self) -> Settings:
        return self.manifest.settings


def _is_same_value(name: str, stored: Any, requested: Any) -> bool:
    if name == "encoder":
        return is_same_encoder(stored, requested)
    if name.endswith("_file") and stored and requested and stored != requested:
        return StoragePath(stored).is_same_path(StoragePath(requested))
    return stored == requested


def inherit_model_settings(
    run: SavedRun, experiment: str, settings: Settings, explicit_names: Collection[str]
) -> Values:
    """Returns the `carried` settings of `run` that are at their default and not explicit."""
    if experiment != run.experiment:
        raise UserError(
            f"--init_from={run.path} is a run of {run.experiment}. Train with that command."
        )
    values = {}
    for field in dataclasses.fields(settings):
        name, carried = field.name, field.metadata.get("carried")
        requested, stored = getattr(settings, name), getattr(run.settings, name)
        is_automatic = requested is None or (name == "encoder" and not requested)
        is_unset = is_automatic or (requested == field.default and name not in explicit_names)
        if carried and is_unset:
            values[name] = stored
        elif carried == "always" and not _is_same_value(name, stored, requested):
            raise UserError(
                f"--init_from={run.path} has --{name}={stored}, not {requested}. Omit --{name}, "
                "or train from the start."
            )
        elif name == "encoder" and not StoragePath(requested).exists():
            values[name] = stored  # The absolute path of a deleted directory.
    return values


def _restore_automatic_choices(
    record: Values, settings: Settings, explicit_names: Collection[str]
) -> Values:
    """A later version may choose differently, which must not prevent a run from resuming."""
    stored = record["settings"]
    names = [x for x in _RESTORED_IF_AUTOMATIC if getattr(settings, x) is None]
    if settings.list_fold_conflicts():  # The manifest then names the flag that differs.
        names = [name for name in names if name != "folds"]
    names += ["min_steps"] * (not few_labels.is_set(settings, "min_steps", explicit_names))
    if "head" in stored and not few_labels.is_set(settings, "head", explicit_names):
        names += ["head"] * (stored["head"] == few_labels.ENTAILMENT and not settings.encoder)
    names += ["vectors_encoder"] * (settings.vectors_encoder == "base")
    if not settings.encoder:
        names += ["encoder"] if settings.encoder_layers else ["encoder", "encoder_layers"]
    elif is_same_encoder(stored["encoder"], settings.encoder):
        names += [] if StoragePath(settings.encoder).exists() else ["encoder"]
    if settings.train_file and hash_file(settings.train_file) == record["sha256"].get("train_file"):
        columns = (name for name in stored if name.endswith(("_column", "_columns")))
        names += [name for name in columns if not getattr(settings, name)]
    return {name: stored[name] for name in names}


def resolve_encoder_path(encoder: str) -> str:
    """Returns an absolute path if `encoder` is a directory, or else the name."""
    is_name = encoder.startswith(NAME_SCHEMES) or encoder in ("", *factory.NON_PRETRAINED_ENCODERS)
    path = StoragePath(encoder)
    return str(path.absolute()) if not is_name and path.exists() else encoder


def resolve_paths_and_encoder(settings: Settings, data: DatasetSplits) -> Values:
    """Makes paths absolute and choices explicit, so that `run.flags` works from any directory."""
    given = dataclasses.asdict(settings)
    paths = [x for x in given if x.endswith(("_file", "_dir")) or x in ("init_from", "teacher")]
    values: Values = {
        name: str(StoragePath(given[name]).absolute())
        for name in paths
        if given[name] and not given[name].startswith("sample:")
    }
    values |= {x: resolve_encoder_path(given[x]) for x in ("encoder", "vectors_encoder")}
    values |= resolve_encoder_settings(settings, data.task.schema.languages)
    values["folds"] = data.fold_count
    values["group_near_duplicates"] = settings.group_near_duplicates is not False
    return values | data.task.schema.get_column_flags()


def _get_truncated_encoder_defaults(
    experiment: str, settings: Settings, explicit_names: Collection[str]
) -> Values:
    """Returns a model's settings for a default encoder that keeps only its first layers."""
    if settings.teacher or settings.learning_rate or settings.frozen_layers is not None:
        return {}
    defaults = getattr(import_model_module(experiment), "TRUNCATED_ENCODER_DEFAULTS", {})
    return {k: v for k, v in defaults.items() if not few_labels.is_set(settings, k, explicit_names)}


def _resolve_hyperparameters(
    experiment: str,
    settings: Settings,
    data: DatasetSplits,
    encoder: Encoder,
    examples: Examples,
    workers: WorkerGroup,
) -> Settings:
    def replace_automatic(**values: Any) -> Settings:
        automatic = {k: v for k, v in values.items() if getattr(settings, k) in (None, "auto")}
        return dataclasses.replace(settings, **automatic)

    if hardware.is_tpu(workers.strategy) and settings.xla is False:
        raise UserError("A TPU runs only compiled steps. Omit --noxla.")
    steps_per_epoch = Schedule(settings, len(examples["row"])).steps_per_epoch
    is_accelerated = hardware.is_accelerated(workers.strategy)
    settings = replace_automatic(
        precision=hardware.choose_training_precision(workers.strategy),
        xla=is_accelerated,
        max_length=encoder.max_length,
    )

    def resolve_epochs(savings: CpuSavings) -> Settings:
        epochs = math.ceil(savings.step_fraction * settings.min_steps / steps_per_epoch)
        return replace_automatic(epochs=min(epochs, _MAX_AUTOMATIC_EPOCHS))

    is_cpu, savings = not (settings.xla or is_accelerated), CpuSavings()
    if is_cpu:
        savings = cpu_savings.choose_savings(experiment, resolve_epochs(savings), encoder, examples)
    settings = resolve_epochs(savings)
    settings = replace_automatic(
        **cpu_savings.get_automatic_values(savings, settings, encoder, examples, is_cpu)
    )
    cpu_savings.check_settings(settings, data, is_cpu)
    cached_count = settings.frozen_layers if settings.cache_frozen_layers else 0
    return replace_automatic(
        learning_rate=cpu_savings.scale_learning_rate(encoder, cached_count or 0),
        head_learning_rate=max(
            import_model_module(experiment).HEAD_LEARNING_RATE, encoder.learning_rate
        ),
    )


def _create_encoder(
    settings: Settings, texts: Sequence[str], record: Values | None, initial_run: SavedRun | None
) -> Encoder:
    """Uses the tokenizer that the resumed or the initial weights were trained with."""
    directory, config = StoragePath(settings.output_dir), None
    # The other encoders fit the same vocabulary again, and `RunManifest` checks their inputs.
    is_pretrained = settings.encoder not in factory.NON_PRETRAINED_ENCODERS
    if (
        record
        and is_pretrained
        and is_same_encoder(record["settings"]["encoder"], settings.encoder)
    ):
        if (directory / run_format.ENCODER_FILE).exists():
            config = run_format.read_encoder(directory)
        elif (directory / run_format.CHECKPOINTS_DIRECTORY).exists():
            config = {}  # Format version 1 writes that file only at the end of a run.
    if initial_run and "tokenizer" not in (config or {}):
        return initial_run.create_encoder(settings, texts)
    return factory.create_encoder(settings, texts, config)


def _check_examples(
    examples: Examples, data: DatasetSplits, max_length: int, pass_count: int
) -> None:
    lengths = examples["token_ids"].row_lengths().numpy()
    if not len(lengths):
        raise UserError(f"{data.train.name} leaves no rows to train on. Add labelled rows.")
    limit = MAX_TRAINING_TOKENS // pass_count
    if len(too_long := examples["row"].numpy()[lengths > limit]):
        raise UserError(
            f"{data.train.format_location(too_long)}: the text is over the training limit of "
            f"{limit:,} tokens. Split it, or pass --truncate"
            + (f" with --max_length={limit}." if limit < max_length else ".")
        )
    is_held_out = (
        np.isin(examples["row"], x.index) for _, x in data.fold_ids.groupby(data.fold_ids)
    )
    if any(mask.all() for mask in is_held_out):
        raise UserError(f"{data.train.name} leaves a fold no rows to train on. Add labelled rows.")
    min_length = 2 * (2 + int(tf.reduce_max(tf.reduce_sum(examples["segment_ids"], 1))))
    if max_length < min(min_length, lengths.max()):
        raise UserError(
            f"--max_length={max_length} leaves too few tokens for text. Pass {min_length} or more."
        )


def prepare_run(
    experiment: str,
    settings: Settings,
    explicit_names: Collection[str] = (),
    data: DatasetSplits | None = None,
) -> RunContext:
    """Loads and checks everything that training needs, and writes at most a teacher's cache.

    Args:
        experiment: A module of `tf_sentiment.models`.
        settings: May have automatic values.
        explicit_names: The settings that the user gave, which `init_from` does not replace.
        data: The splits of `settings`, if the caller has loaded them already.
    """
    initial_run = SavedRun(settings.init_from) if settings.init_from else None
    record = run_format.read_run_record(StoragePath(settings.output_dir))
    values: Values = {}
    if initial_run:
        values |= inherit_model_settings(initial_run, experiment, settings, explicit_names)
    if record and record["experiment"] == experiment:
        values |= _restore_automatic_choices(record, settings, explicit_names)
    settings = dataclasses.replace(settings, **values)

    seen_hashes = load_training_text_hashes(settings.init_from)
    if settings.teacher and not data:
        data = distillation.load_student_splits(settings)
    data = data or load_splits(import_model_module(experiment).Task, settings, seen_hashes)
    settings = dataclasses.replace(
        settings, **few_labels.choose_head(experiment, settings, data, explicit_names)
    )
    workers = WorkerGroup(hardware.create_strategy(settings.strategy))
    shortcuts, hide = dataset_audit.find_shortcuts(data, settings)
    masks_shortcuts, values = settings.drop_shortcuts, resolve_paths_and_encoder(settings, data)
    if values.get("encoder_layers") and not settings.encoder_layers:
        values |= _get_truncated_encoder_defaults(experiment, settings, explicit_names)
    settings = dataclasses.replace(settings, **values, hide=hide, drop_shortcuts=False)
    values = few_labels.resolve_hyperparameters(settings, data, explicit_names)
    settings = dataclasses.replace(settings, **values)

    layers = f", first {settings.encoder_layers} layers" if settings.encoder_layers else ""
    _log.info(f"Encoder: {settings.encoder}{layers}")
    texts = data.task.schema.get_inputs(data.train)["text"]
    with tf.device("CPU"):  # Otherwise each integer op would move its tensors to a GPU and back.
        encoder = _create_encoder(settings, texts, record, initial_run)
        preprocessor = factory.create_preprocessor(settings, encoder)
        examples = data.task.build_examples(data.train, preprocessor, settings)
        _check_examples(
            examples, data, encoder.max_length, few_labels.count_passes(data.task, settings)
        )
        audit = dataset_audit.audit_dataset(
            data, examples, encoder, settings.truncate, shortcuts, masks_shortcuts
        )
    for line in audit.format_lines():
        _log.info(line)
    settings = _resolve_hyperparameters(experiment, settings, data, encoder, examples, workers)

    hashes = (
        data.file_hashes | encoder.file_hashes | distillation.hash_teacher_inputs(settings, data)
    )
    hashes |= {"init_from": initial_run.model_hash} if initial_run else {}
    manifest = RunManifest(experiment, settings, hashes, len(data.trained_hashes))
    with workers.translate_worker_errors():
        records = workers.all_gather_json(manifest.to_record())
    for differences in filter(None, map(manifest.list_differences, records)):
        raise UserError(
            f"Another worker has another run: {format_list(differences, 4)}. Give every worker the "
            "same command and files."
        )
    return RunContext(manifest, data, audit, encoder, preprocessor, examples, initial_run, workers)
