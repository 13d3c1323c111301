"""Loads, validates and splits the labelled files."""

import dataclasses
import logging
import shlex

import numpy as np
import pandas as pd

from tf_sentiment.core import run_format
from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets import near_duplicates, splits
from tf_sentiment.datasets.readers.reader import hash_file, read_table
from tf_sentiment.datasets.table import Table
from tf_sentiment.settings import Settings
from tf_sentiment.tasks.metrics import MIN_CLASS_ROWS
from tf_sentiment.tasks.schemas.base import Schema
from tf_sentiment.tasks.schemas.row_errors import RowError, drop_rows, find_invalid_cells
from tf_sentiment.tasks.task import Predictions, Task
from tf_sentiment.text import language

_log = logging.getLogger(__name__)
_VALID_FRACTION, _MAX_VALID_ROWS = 0.1, 1000
_NO_HASHES = np.zeros(0, "<u8")
_AUTOMATIC_FOLD_COUNT, _MIN_VALID_ROWS = 5, 100
_MAX_BYTES_FOR_RARE_CLASS_FOLDS = 500_000  # Of text. Beyond this, folds would cost hours.


@dataclasses.dataclass(frozen=True)
class DatasetSplits:
    """A run's rows.

    Attributes:
        eval_splits: `valid`, and `test` if there is one. With folds, `valid` is part of `train`.
        file_hashes: The SHA-256 of each file, by flag.
        text_hashes: The canonical hash of each row's text, by split.
        trained_hashes: The hashes of all texts that the model will have trained on.
        group_ids: An id that each training row shares with its near-duplicates.
        fold_ids: The fold that holds out each row of `valid`. Empty without cross-validation.
        soft_targets: A teacher's predictions for `train`, if they were needed to label it.
        has_teacher_labels: Whether the labels of `valid` are a teacher's predictions.
    """

    task: Task
    train: Table
    eval_splits: dict[str, Table]
    file_hashes: dict[str, str]
    text_hashes: dict[str, pd.Series]
    trained_hashes: np.ndarray
    group_ids: pd.Series
    fold_ids: pd.Series
    soft_targets: Predictions | None = None
    has_teacher_labels: bool = False

    @property
    def fold_count(self) -> int:
        return self.fold_ids.nunique()


def _get_eval_fractions(settings: Settings, row_count: int) -> dict[str, float]:
    """Returns the fraction of the training file for each split that has no separate file."""
    if settings.split:
        train_ratio, *ratios = map(int, settings.split.split(":"))
        fractions = [ratio / (train_ratio + sum(ratios)) for ratio in ratios]
    else:
        used_count = min(row_count, settings.max_train_rows or row_count)
        fractions = [min(_VALID_FRACTION * used_count, _MAX_VALID_ROWS) / row_count]
    files = {"valid": settings.valid_file, "test": settings.test_file}
    return {name: x for name, x in zip(files, fractions, strict=False) if not files[name]}


def _find_unsplittable_rows(strata: pd.Series, text_hashes: pd.Series) -> RowError:
    text_counts = text_hashes.groupby(strata).nunique()
    rare = text_counts.index[text_counts < 2]
    return RowError(
        strata.isin(rare),
        f"{format_list(map(repr, rare), 25)} {'each have' if len(rare) > 1 else 'has'} only one "
        "text, too few to both train and validate",
        "Correct the label, add rows, merge it with another, pass --valid_file,",
    )


def _load_training_file(schema_type: type[Schema], settings: Settings) -> tuple[Schema, Table]:
    """Returns the schema and the valid rows."""
    if not settings.train_file:
        raise UserError("Pass --train_file=FILE, or try the shipped sample with --recipe=quick.")
    flags = dataclasses.asdict(settings)
    table = read_table(settings.train_file, settings.encoding, settings.column_names)
    table = table.drop_empty_rows()
    if len(table.cells) < 2:
        raise UserError(f"{table.name} has fewer than two rows, too few to train on. Add rows.")
    table, columns, layout = schema_type.parse_training_table(table, flags)
    table = drop_rows(table, find_invalid_cells(table, columns.values()), settings.skip_bad_rows)
    if table.find_blank_rows(columns["text"]).all():
        raise UserError(
            f"{table.name}: the column {columns['text']!r} holds no text. Check the file, or pass "
            "--text_column."
        )
    schema, row_count = schema_type.from_table(table, columns, flags), len(table.cells)
    table = schema.filter_valid_rows(table, settings.skip_bad_rows)
    if _get_eval_fractions(settings, len(table.cells)):
        text_hashes = near_duplicates.hash_texts(table.cells[columns["text"]])
        error = _find_unsplittable_rows(schema.get_strata(table), text_hashes)
        table = drop_rows(table, [error], settings.skip_bad_rows)
    if len(table.cells) < row_count:  # Skipped rows contribute no labels.
        schema = schema_type.from_table(table, columns, flags)
    languages = language.find_languages(table.cells[columns["text"]].tolist())
    schema = dataclasses.replace(schema, layout=layout, languages=languages)
    return schema, Table(table.name, table.cells)


def _limit_rows(schema: Schema, table: Table, settings: Settings) -> Table:
    if not settings.max_train_rows:
        return table
    strata = schema.get_strata(table)
    return table.select_rows(splits.sample_rows(strata, settings.max_train_rows, settings.seed))


def _is_too_small_to_split(schema: Schema, train: Table) -> bool:
    """Returns whether a validation split would be too small to measure the classes."""
    if _VALID_FRACTION * len(train.cells) < _MIN_VALID_ROWS:
        return True
    texts = train.cells[schema.columns["text"]]
    if sum(len(text.encode()) for text in texts.tolist()) > _MAX_BYTES_FOR_RARE_CLASS_FOLDS:
        return False
    columns = [x for _, x in schema.get_labels(train)[schema.class_columns].items()]
    counts = pd.concat([x.value_counts() for x in columns or [schema.get_strata(train)]])
    return bool(_VALID_FRACTION * counts.min() < MIN_CLASS_ROWS)


def _assign_folds(
    schema: Schema, train: Table, unseen_groups: pd.Series, settings: Settings
) -> pd.Series:
    """Returns the fold of each row that may be held out, or no rows for a single split."""
    groups = unseen_groups[unseen_groups.index.isin(train.cells.index)]
    fold_count, group_count = settings.folds, groups.nunique()
    if fold_count is None:
        is_automatic = group_count > 1 and not settings.list_fold_conflicts()
        is_needed = is_automatic and _is_too_small_to_split(schema, train)
        fold_count = min(_AUTOMATIC_FOLD_COUNT, group_count) if is_needed else 0
    if fold_count > group_count:
        raise UserError(
            f"{train.name} has {group_count:,} distinct texts that can be held out, too few for "
            f"--folds={fold_count}. Add rows, or pass fewer folds."
        )
    if not fold_count:
        return pd.Series([], dtype=int)
    strata = schema.get_strata(train)[groups.index]
    return splits.assign_folds(groups, strata, fold_count, settings.seed)


def _split_table(
    schema: Schema, table: Table, group_ids: pd.Series, is_seen: pd.Series, settings: Settings
) -> dict[str, Table]:
    """Returns `train`, and the held-out splits that have no file."""
    fractions = _get_eval_fractions(settings, len(table.cells))
    if not fractions:
        return {"train": table}
    arguments = group_ids, schema.get_strata(table), [*fractions.values()], settings.seed
    row_numbers = splits.split_rows(*arguments)
    # After cross-validation no row is unseen. The conclusions then say that the score is inflated.
    must_hold_out_seen = is_seen.all() and (
        settings.teacher or not run_format.has_held_out_rows(StoragePath(settings.init_from))
    )
    if any(is_seen[rows].any() for rows in row_numbers[1:]) and not must_hold_out_seen:
        row_numbers = splits.split_rows(*arguments, group_ids[is_seen])
    tables = dict(zip(("train", *fractions), map(table.select_rows, row_numbers), strict=True))
    for name in (name for name, x in tables.items() if x.cells.empty):
        unseen = " that the earlier model has not trained on" if is_seen.any() else ""
        raise UserError(
            f"{table.name} has too few texts{unseen} to split. Add rows, or pass --{name}_file."
        )
    return tables


def load_held_out_files(schema: Schema, settings: Settings) -> dict[str, Table]:
    """Returns the rows of `--valid_file` and `--test_file`, by split."""
    files = {"valid": settings.valid_file, "test": settings.test_file}
    return {
        name: load_labelled_file(schema, file, settings) for name, file in files.items() if file
    }


def load_labelled_file(schema: Schema, file: str, settings: Settings) -> Table:
    content = read_table(file, settings.encoding, settings.column_names)
    return schema.load_labelled_rows(content, {}, settings.skip_bad_rows)


def hash_data_files(settings: Settings) -> dict[str, str]:
    flags = "train_file", "valid_file", "test_file"
    return {flag: hash_file(file) for flag in flags if (file := getattr(settings, flag))}


def load_splits(
    task_type: type[Task], settings: Settings, seen_hashes: np.ndarray = _NO_HASHES
) -> DatasetSplits:
    """Texts in `seen_hashes`, which an earlier model has trained on, are not held out."""
    schema, table = _load_training_file(task_type.SCHEMA_TYPE, settings)
    return split_dataset(task_type, schema, table, settings, seen_hashes)


def split_dataset(
    task_type: type[Task], schema: Schema, table: Table, settings: Settings, seen_hashes: np.ndarray
) -> DatasetSplits:
    """As `load_splits`, with `table` instead of the training file."""
    tables, file_hashes = load_held_out_files(schema, settings), hash_data_files(settings)
    text_column = schema.columns["text"]
    if settings.group_near_duplicates is False:
        group_ids = near_duplicates.hash_texts(table.cells[text_column])
    else:
        group_ids = near_duplicates.find_text_groups(table.cells[text_column])
    is_seen = near_duplicates.find_seen_texts(table.cells[text_column], seen_hashes)
    train = _limit_rows(schema, table, settings)
    fold_ids = _assign_folds(
        schema, train, group_ids[~group_ids.isin(group_ids[is_seen])], settings
    )
    if len(fold_ids):
        tables["valid"] = train.select_rows(fold_ids.index)
    else:
        tables |= _split_table(schema, table, group_ids, is_seen, settings)
        train = _limit_rows(schema, tables["train"], settings)
    text_hashes = {
        name: near_duplicates.hash_canonical_texts(x.cells[text_column])
        for name, x in (tables | {"train": train}).items()
    }

    eval_splits = {str(name): tables[name] for name in ("valid", "test") if name in tables}
    # Under cross-validation, `valid` holds the training rows again.
    distinct = {k: v for k, v in eval_splits.items() if k != "valid" or not len(fold_ids)}
    sizes = (f"{len(x.cells):,} {name}" for name, x in {"train": train, **distinct}.items())
    flags = (f"--{flag}={shlex.quote(x)}" for flag, x in schema.get_column_flags().items())
    _log.info(f"Columns: {' '.join(flags)}")
    _log.info(f"Rows: {', '.join(sizes)}")
    if len(fold_ids):
        _log.info(
            f"Validating by {fold_ids.nunique()}-fold cross-validation, then training on every "
            "row. --folds=0 uses one split instead, which is several times faster."
        )
    task = task_type.from_data(schema, train, settings)
    trained_hashes = np.union1d(seen_hashes, text_hashes["train"])
    groups = group_ids[train.cells.index]
    return DatasetSplits(
        task, train, eval_splits, file_hashes, text_hashes, trained_hashes, groups, fold_ids
    )
