"""A text and one label."""

import dataclasses
from collections.abc import Iterator
from typing import Self

import pandas as pd

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.datasets.columns import LABEL
from tf_sentiment.datasets.labels import (
    find_missing_labels,
    list_distinct_labels,
    normalize_label,
    parse_label_lists,
)
from tf_sentiment.datasets.table import Table
from tf_sentiment.tasks.schemas.base import ClassificationSchema, Flags
from tf_sentiment.tasks.schemas.row_errors import RowError

MAX_LABELS = 1000
_MULTI_LABEL_REMEDY = "Train it with `python -m experiments.review_aspects`"


def _is_indicator_column(cells: pd.Series) -> bool:
    return cells.nunique() <= 3 and {*map(normalize_label, list_distinct_labels(cells))} == {*"01"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolaritySchema(ClassificationSchema):
    LABELS = (LABEL,)

    @classmethod
    def parse_training_table(
        cls, table: Table, flags: Flags
    ) -> tuple[Table, dict[str, str], dict[str, str]]:
        try:
            return super().parse_training_table(table, flags)
        except UserError as error:
            indicators = [repr(name) for name, x in table.cells.items() if _is_indicator_column(x)]
            if len(indicators) < 2 or flags["label_column"]:
                raise
            raise UserError(
                f"{error}\nThe 0/1 columns {format_list(indicators)} look like multi-label data. "
                f"{_MULTI_LABEL_REMEDY} to predict them all."
            ) from error

    @classmethod
    def from_table(cls, table: Table, columns: dict[str, str], flags: Flags) -> Self:
        column = columns["label"]
        cells = table.cells[column]
        lists = cells[parse_label_lists(cells).map(len) > 1]
        if len(lists):
            raise UserError(
                f"{table.format_location(lists.index)}: {column} holds several labels, such as "
                f"{lists.iloc[0]}, so this is multi-label data. {_MULTI_LABEL_REMEDY}, which "
                "predicts each label separately."
            )
        labels = list_distinct_labels(cells)
        if len(labels) < 2:
            content = f"only the label {labels[0]!r}" if labels else "no labels"
            raise UserError(
                f"{table.format_location(cells.index)}: the column {column!r} holds {content}, and "
                "training needs at least two classes. Add labelled rows, or pass another "
                "--label_column."
            )
        if len(labels) > MAX_LABELS:
            raise UserError(
                f"{table.name}: the column {column!r} holds {len(labels):,} labels, over the limit "
                f"of {MAX_LABELS:,}. Merge some, or pass another --label_column."
            )
        return cls(columns=columns, labels=labels)

    def validate_labels(self, table: Table) -> Iterator[RowError]:
        cells = table.cells[self.columns["label"]]
        has_no_id = self.get_class_ids(table)[:, 0] < 0
        is_missing = has_no_id & find_missing_labels(cells.to_frame())[:, 0]
        markers = format_list((repr(x) for x in cells[is_missing].unique() if x.strip()), 3)
        state = f"missing ({markers})" if markers else "blank"
        yield RowError(is_missing, f"{cells.name} is {state}", "Fill it in")
        is_unknown = has_no_id & ~is_missing
        unknown_labels = format_list(map(repr, cells[is_unknown].unique()), 3)
        yield RowError(
            is_unknown,
            f"the label {unknown_labels} never occurs in training",
            f"Use one of {format_list(self.labels)}, add training rows for it,",
        )

    def get_strata(self, table: Table) -> pd.Series:
        return self.get_labels(table).iloc[:, 0]
