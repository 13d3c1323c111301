"""Writes a table in chunks, in the format of the output's extension."""

import datetime
import functools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.readers.reader import locate_file
from tf_sentiment.datasets.table import convert_cell_to_text, convert_to_text

Chunks = Callable[[], Iterable[pd.DataFrame]]  # Callable, because Parquet needs two passes.

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_MAX_EXCEL_ROWS, _MAX_EXCEL_CELL_LENGTH, _MAX_EXCEL_DIGITS = 1_048_575, 32_767, 15
_EXCEL_DATE_FORMATS = ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss")


def _escape_formula(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _write_delimited(chunks: Chunks, path: Path, separator: str = ",", exact: bool = False) -> None:
    with path.open("w", encoding="utf-8" if exact else "utf-8-sig", newline="") as file:
        for index, frame in enumerate(map(convert_to_text, chunks())):
            cells = frame if exact else frame.map(_escape_formula).rename(columns=_escape_formula)
            cells.to_csv(file, sep=separator, index=False, header=not index, lineterminator="\r\n")


def _iterate_rows(frame: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    """Yields Python values, where `itertuples` could yield NumPy scalars."""
    return zip(*(cells.tolist() for _, cells in frame.items()), strict=True)


def _encode_records(chunks: Chunks) -> Iterator[str]:
    for frame in chunks():
        for row in _iterate_rows(frame):
            values = (None if pd.isna(cell) is True else cell for cell in row)
            record = dict(zip(frame, values, strict=True))
            yield json.dumps(record, ensure_ascii=False, default=convert_cell_to_text)


def _write_json_lines(chunks: Chunks, path: Path) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(f"{record}\n" for record in _encode_records(chunks))


def _write_json_array(chunks: Chunks, path: Path) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write("[")
        file.writelines(f"{',' * bool(i)}\n{x}" for i, x in enumerate(_encode_records(chunks)))
        file.write("\n]\n")


def _write_parquet(chunks: Chunks, path: Path) -> None:
    """A column whose cells have no common type is written as strings."""
    fields: dict[str, pa.Field | None] = {}
    for frame in chunks():
        for name, cells in frame.items():
            if field := fields.setdefault(name, pa.field(name, pa.null())):
                try:
                    schemas = [pa.schema([field]), pa.schema({name: pa.array(cells).type})]
                    fields[name] = pa.unify_schemas(schemas, promote_options="permissive").field(0)
                except (pa.ArrowException, OverflowError, UnicodeError):
                    fields[name] = None
    schema = pa.schema([field or pa.field(name, pa.string()) for name, field in fields.items()])
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for frame in chunks():
            columns = [
                pa.array(frame[name] if fields[name] else convert_to_text(frame[[name]])[name], x)
                for name, x in zip(fields, schema.types, strict=True)
            ]
            writer.write_table(pa.table(columns, schema=schema))


def _write_excel(chunks: Chunks, path: Path) -> None:
    import xlsxwriter  # Unlike openpyxl, it can store control characters.

    def write_row(row_index: int, cells: Iterable[Any], texts: Iterable[str]) -> None:
        for column, (cell, text) in enumerate(zip(cells, texts, strict=True)):
            is_exact_integer = isinstance(cell, int) and abs(cell) < 10**_MAX_EXCEL_DIGITS
            if is_exact_integer or (isinstance(cell, float) and math.isfinite(cell)):
                sheet.write(row_index, column, cell)
            elif isinstance(cell, datetime.datetime) and text and not cell.tzinfo:
                sheet.write_datetime(row_index, column, cell, date_formats[" " in text])
            elif text.startswith("<r>") and text.endswith("</r>"):  # Would be written as raw XML.
                sheet.write_rich_string(row_index, column, text[0], text[1], text[2:])
            elif sheet.write_string(row_index, column, text):
                raise _make_excel_limit_error(path.name.removeprefix(filesystem.PARTIAL_PREFIX))

    with path.open("wb") as file, xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
        sheet, row_index = book.add_worksheet(), 0
        date_formats = [book.add_format({"num_format": x}) for x in _EXCEL_DATE_FORMATS]
        for frame in chunks():
            if not row_index:
                write_row(0, frame.columns, frame.columns)
            for row in zip(_iterate_rows(frame), convert_to_text(frame).to_numpy(), strict=True):
                row_index += 1
                write_row(row_index, *row)


_WRITERS: dict[str, Callable[[Chunks, Path], None]] = {
    ".csv": _write_delimited,
    ".tsv": functools.partial(_write_delimited, separator="\t"),
    ".jsonl": _write_json_lines,
    ".json": _write_json_array,
    ".parquet": _write_parquet,
    ".xlsx": _write_excel,
}


def _make_excel_limit_error(name: str) -> UserError:
    return UserError(
        f"{name} exceeds Excel's limit of {_MAX_EXCEL_ROWS:,} rows or {_MAX_EXCEL_CELL_LENGTH:,} "
        "characters per cell. Write .jsonl, .parquet or .csv."
    )


def check_output_name(output: StoragePath, exact_csv: bool = False) -> None:
    if output.is_dir() or output.suffix not in ([".csv"] if exact_csv else _WRITERS):
        suffixes = ".csv" if exact_csv else ", ".join(_WRITERS)
        raise UserError(f"--output={output} must be a file whose name ends in {suffixes}.")


def check_excel_limits(output: StoragePath, cells: pd.DataFrame, row_offset: int = 0) -> None:
    """Raises a `UserError` if `output` is a workbook that cannot hold `cells` at `row_offset`."""
    if output.suffix == ".xlsx" and (
        row_offset + len(cells) > _MAX_EXCEL_ROWS
        or any((column.str.len() > _MAX_EXCEL_CELL_LENGTH).any() for _, column in cells.items())
    ):
        raise _make_excel_limit_error(output.name)


def write_chunks(chunks: Chunks, output: StoragePath, exact_csv: bool = False) -> None:
    """Writes `output` atomically. `exact_csv` omits the byte-order mark and formula escaping."""
    check_output_name(output, exact_csv)
    with filesystem.atomic_file(output) as path:
        if exact_csv:
            _write_delimited(chunks, path, exact=True)
        else:
            _WRITERS[output.suffix](chunks, path)


def write_table(frame: pd.DataFrame, output: StoragePath | Path, exact_csv: bool = False) -> None:
    write_chunks(lambda: [frame], StoragePath(output), exact_csv)


def append_columns(frame: pd.DataFrame, columns: Mapping[str, list[Any]]) -> pd.DataFrame:
    """Returns `frame` with `columns` appended. A name that exists gets the suffix `_new`."""
    new_columns: dict[str, pd.Series] = {}
    for name, values in columns.items():
        while name in frame or name in new_columns:
            name += "_new"
        new_columns[name] = pd.Series(values, frame.index, object)
    return pd.concat([frame, pd.DataFrame(new_columns)], axis="columns")


def check_output_is_not_input(file: str, output: StoragePath) -> None:
    if locate_file(file).is_same_path(output):
        raise UserError(f"{output} is the input. Choose another name for the output.")
