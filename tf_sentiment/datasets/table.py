"""The in-memory table: text cells, indexed by their row numbers in the file."""

from __future__ import annotations

import dataclasses
import datetime
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tf_sentiment.core.errors import UserError, format_list

MAX_TEXT_LENGTH = 100_000
TOO_LONG_MESSAGE = (
    f"is longer than the limit of {MAX_TEXT_LENGTH:,} characters. Split or shorten it."
)


def format_row_location(name: str, rows: Any) -> str:
    """Returns a prefix for error messages, such as `train.csv, row 41`."""
    numbers = list(rows)
    return f"{name}, row{'s' * (len(numbers) > 1)} {format_list(numbers)}"


def convert_cell_to_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list | dict | bool):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if pd.isna(cell) is True:
        return ""
    return str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime.date) else str(cell)


def convert_to_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Converts each cell to a string. A lone surrogate, which JSON can escape, becomes `?`."""

    def convert_column(cells: pd.Series) -> Any:
        texts = map(convert_cell_to_text, cells.tolist())
        return pd.array([text.encode(errors="replace").decode() for text in texts], "str")

    return pd.DataFrame({name: convert_column(cells) for name, cells in frame.items()}, frame.index)


def find_blank_cells(cells: pd.DataFrame) -> np.ndarray:
    """Returns `bool[row, column]`: whether each cell is empty or whitespace."""
    columns = [column.str.strip() == "" for _, column in cells.items()]
    return np.array(columns, bool).reshape(cells.shape[::-1]).T


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows of a file, as in `Table("rows.csv", pd.DataFrame({"text": ["good"]}, index=[2]))`.

    Args:
        name: The file name that error messages use.
        cells: Strings, indexed by spreadsheet row number or, for JSON and Parquet, record number.
        records: The cells with their original types, if the format has types.
        invalid_cells: Why each cell has no usable value (`B7 holds the error #N/A`), or "".
    """

    name: str
    cells: pd.DataFrame
    records: pd.DataFrame | None = None
    invalid_cells: pd.DataFrame | None = None

    @property
    def typed_cells(self) -> pd.DataFrame:
        return self.cells if self.records is None else self.records

    def format_location(self, rows: Any) -> str:
        return format_row_location(self.name, rows)

    def select_rows(self, rows: Any) -> Table:
        frames = (None if x is None else x.loc[rows] for x in (self.records, self.invalid_cells))
        return Table(self.name, self.cells.loc[rows], *frames)

    def select_columns(self, new_names: Mapping[str, str]) -> Table:
        """Returns the text of the columns that are keys of `new_names`, under their new names."""

        def select(frame: pd.DataFrame) -> pd.DataFrame:
            return frame[list(new_names)].set_axis(list(new_names.values()), axis="columns")

        invalid_cells = None if self.invalid_cells is None else select(self.invalid_cells)
        return Table(self.name, select(self.cells), invalid_cells=invalid_cells)

    def get_invalid_cells(self, columns: Iterable[str]) -> pd.DataFrame:
        """Returns `invalid_cells` for `columns`, also for a table that has none."""
        if self.invalid_cells is None:
            return pd.DataFrame("", self.cells.index, list(columns))
        return self.invalid_cells.reindex(columns=list(columns), fill_value="")

    def find_blank_rows(self, column: str) -> np.ndarray:
        return find_blank_cells(self.cells[[column]])[:, 0]

    def drop_empty_rows(self) -> Table:
        has_invalid_cell = (self.get_invalid_cells(self.cells) != "").to_numpy().any(1)
        return self.select_rows(~find_blank_cells(self.cells).all(1) | has_invalid_cell)

    def get_texts(self, column: str) -> pd.Series:
        texts = self.cells[column]
        too_long = texts.index[texts.str.len() > MAX_TEXT_LENGTH]
        if len(too_long):
            raise UserError(f"{self.format_location(too_long)}: {column} {TOO_LONG_MESSAGE}")
        return texts
