"""The abstract schema: a task's columns and labels, as the training file defined them."""

import abc
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from tf_sentiment.core.errors import UserError
from tf_sentiment.core.serialization import stored
from tf_sentiment.datasets.columns import TEXT, ColumnSpec, find_columns
from tf_sentiment.datasets.labels import find_label_ids
from tf_sentiment.datasets.table import MAX_TEXT_LENGTH, Table, format_row_location
from tf_sentiment.tasks.schemas.row_errors import RowError, drop_rows, find_invalid_cells

MAX_TRAINING_TOKENS = 8192  # A row's gradient is computed in one piece, so this bounds the memory.
Inputs = dict[str, list[str]]  # The SavedModel's inputs as Python values, one per row.
Flags = Mapping[str, Any]  # Settings by name. Those that name columns are read here.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema(abc.ABC):
    """Maps a user's table to a task's inputs and labels.

    Attributes:
        columns: The training file's header for each `ColumnSpec` name.
        layout: How the training file was reshaped into those columns, if it was.
        languages: The ISO 639 codes of the training texts.
    """

    INPUTS: ClassVar[tuple[ColumnSpec, ...]] = (TEXT,)
    LABELS: ClassVar[tuple[ColumnSpec, ...]] = ()  # Those that do not depend on the file.

    columns: dict[str, str] = stored("columns")
    layout: dict[str, str] = stored("layout", default_factory=dict)
    languages: list[str] = stored("languages", default_factory=list)

    @classmethod
    def parse_training_table(
        cls, table: Table, flags: Flags
    ) -> tuple[Table, dict[str, str], dict[str, str]]:
        """Returns the table with one row per text, its `columns` and its `layout`."""
        return table, find_columns(table, cls.INPUTS + cls.LABELS, flags), {}

    @classmethod
    @abc.abstractmethod
    def from_table(cls, table: Table, columns: dict[str, str], flags: Flags) -> Self:
        """Collects the labels of the training file."""

    @property
    @abc.abstractmethod
    def classes(self) -> list[str]:
        """The categories under which reports count rows."""

    @abc.abstractmethod
    def validate_labels(self, table: Table) -> Iterator[RowError]:
        """Yields the rows that cannot be trained on or scored."""

    @abc.abstractmethod
    def get_labels(self, table: Table) -> pd.DataFrame:
        """Returns each label column in its canonical spelling, with NA for a missing label."""

    @abc.abstractmethod
    def get_strata(self, table: Table) -> pd.Series:
        """Returns the values whose proportions a split preserves."""

    @property
    def label_specs(self) -> tuple[ColumnSpec, ...]:
        return self.LABELS

    @property
    def label_columns(self) -> list[str]:
        return [self.columns[spec.name] for spec in self.label_specs]

    @property
    def class_columns(self) -> list[str]:
        """The label columns that hold one of `classes`, as opposed to free text."""
        return []

    def count_classes(self, table: Table) -> pd.Series:
        return self.get_strata(table).value_counts()

    def get_column_flags(self) -> dict[str, str]:
        """Returns the flags that select these columns."""
        return {spec.flag: self.columns[spec.name] for spec in self.INPUTS + self.LABELS}

    def get_inputs(self, table: Table) -> Inputs:
        inputs = {
            spec.name: table.get_texts(self.columns[spec.name]).tolist() for spec in self.INPUTS
        }
        return self.normalize_inputs(inputs)

    def normalize_inputs(self, inputs: Inputs) -> Inputs:
        """Returns the inputs in the spelling that the SavedModel expects."""
        return inputs

    def validate_inputs(self, inputs: Inputs) -> Iterator[RowError]:
        """Yields the rows that cannot be predicted."""
        return iter(())

    def reshape_table(self, table: Table, flags: Flags) -> Table:
        """Reshapes a validation or test file as the training file was."""
        return table

    def rename_columns(self, table: Table, columns: Mapping[str, str]) -> Table:
        """Returns `columns`, which are headers by `ColumnSpec` name, under the training headers."""
        return table.select_columns({header: self.columns[x] for x, header in columns.items()})

    def select_columns(self, table: Table, specs: Sequence[ColumnSpec], flags: Flags) -> Table:
        """Finds the columns of `specs`, and returns them under the training headers."""
        return self.rename_columns(table, find_columns(table, specs, flags, self.columns))

    def filter_valid_rows(self, table: Table, skip_bad_rows: bool = False) -> Table:
        """Returns the rows that can be trained on or scored."""
        table = drop_rows(table, find_invalid_cells(table, self.columns.values()), skip_bad_rows)
        errors = *self.validate_inputs(self.get_inputs(table)), *self.validate_labels(table)
        return drop_rows(table, errors, skip_bad_rows)

    def load_labelled_rows(self, table: Table, flags: Flags, skip_bad_rows: bool) -> Table:
        """Returns the valid rows of a validation or test file, under the training headers."""
        table = self.reshape_table(table.drop_empty_rows(), flags)
        table = self.select_columns(table, self.INPUTS + self.label_specs, flags)
        return self.filter_valid_rows(table, skip_bad_rows)

    def check_inputs(
        self, inputs: Inputs, source: str, row_numbers: Sequence[int], *errors: RowError
    ) -> None:
        """Raises for a row that cannot be predicted, since prediction skips no row."""
        is_too_long = [len(text) > MAX_TEXT_LENGTH for text in inputs["text"]]
        cause = f"the text is longer than the limit of {MAX_TEXT_LENGTH:,} characters"
        length_error = RowError(is_too_long, cause, "Split or shorten it")
        for error in (*errors, length_error, *self.validate_inputs(inputs)):
            if rows := list(itertools.compress(row_numbers, np.asarray(error.mask, bool))):
                location = format_row_location(source, rows)
                raise UserError(f"{location}: {error.cause}. {error.remedy}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassificationSchema(Schema):
    """A schema in which every label column holds one of `labels`."""

    labels: list[str] = stored("labels")

    @property
    def classes(self) -> list[str]:
        return self.labels

    @property
    def class_columns(self) -> list[str]:
        return self.label_columns

    def get_class_ids(self, table: Table) -> np.ndarray:
        """Returns `[row, label column]`, with -1 for a missing or unknown label."""
        columns = [find_label_ids(table.cells[name], self.labels) for name in self.label_columns]
        return np.stack(columns, 1)

    def get_labels(self, table: Table) -> pd.DataFrame:
        labels = np.array([*self.labels, None], object)[self.get_class_ids(table)]
        return pd.DataFrame(labels, table.cells.index, self.label_columns, object)

    def count_classes(self, table: Table) -> pd.Series:
        return pd.Series(self.get_labels(table).to_numpy().ravel()).value_counts()
