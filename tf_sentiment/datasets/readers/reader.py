"""Reads every supported file format and directory layout, at once or in chunks."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow.parquet

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError, summarize_error
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.aspect_columns import parse_names
from tf_sentiment.datasets.readers import class_directories, delimited, formats, json_records
from tf_sentiment.datasets.readers.decompression import decompress_file
from tf_sentiment.datasets.readers.header_detection import InvalidCell, Row, split_header_and_rows
from tf_sentiment.datasets.readers.separators import find_separator
from tf_sentiment.datasets.readers.text_encoding import open_text
from tf_sentiment.datasets.table import Table, convert_to_text

_SAMPLE_DIRECTORY = Path(__file__).parent.parent / "samples"
_ROWS_PER_CHUNK, _CHARACTERS_PER_CHUNK = 4000, 400_000
_SHEET_REFERENCE = re.compile(r"(.*\.xls[xm])#(.+)", re.IGNORECASE)


def _split_sheet_name(file: str) -> tuple[str, str]:
    match = _SHEET_REFERENCE.fullmatch(file)
    return (match[1], match[2]) if match else (file, "")


def locate_file(file: str) -> StoragePath:
    """Returns the path of a file, a directory, or a packaged sample given as `sample:NAME`."""
    name = _split_sheet_name(file)[0]
    path = StoragePath(_SAMPLE_DIRECTORY / name[7:] if name.startswith("sample:") else name)
    return path if path.is_dir() else filesystem.require_file(path)


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def hash_file(file: str) -> str:
    """Returns the SHA-256 of a file, or of the names and contents of a directory's texts."""
    source = locate_file(file)
    with filesystem.as_local_path(source) as path:
        if not path.is_dir():
            return _compute_sha256(path) + _split_sheet_name(file)[1]
        paths = class_directories.list_text_files(path, source.name)
        entries = [(x.parent.name, x.name, _compute_sha256(x)) for x in paths]
        return hashlib.sha256(ascii(entries).encode()).hexdigest()


def _batch_rows(headers: Sequence[str], rows: Iterable[Row]) -> Iterator[pd.DataFrame]:
    """Yields at least one frame, so that a file without rows still has its columns."""

    def make_frame(chunk: list[Row]) -> pd.DataFrame:
        row_numbers = pd.Index([row.number for row in chunk], dtype=int)
        return pd.DataFrame([row.cells for row in chunk], row_numbers, list(headers), dtype=object)

    chunk: list[Row] = []
    character_count = 0
    for row in rows:
        if len(chunk) == _ROWS_PER_CHUNK or character_count > _CHARACTERS_PER_CHUNK:
            yield make_frame(chunk)
            chunk, character_count = [], 0
        chunk.append(row)
        character_count += sum(len(cell) for cell in row.cells if isinstance(cell, str))
    yield make_frame(chunk)


def _read_parquet(path: Path) -> Iterator[pd.DataFrame]:
    with pyarrow.parquet.ParquetFile(path) as file:
        row_groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunk_count = sum(group.total_byte_size for group in row_groups) / _CHARACTERS_PER_CHUNK
        batch_size = min(math.ceil(file.metadata.num_rows / max(chunk_count, 1)), _ROWS_PER_CHUNK)
        row_number = 1
        for batch in file.iter_batches(batch_size) if batch_size else [file.read()]:
            frame = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
            yield frame.set_axis(range(row_number, row_number + len(frame)))
            row_number += len(frame)


def _make_workbook_table(name: str, frame: pd.DataFrame) -> Table:
    """An invalid cell has no text. An error code stays in `records`, which outputs copy."""
    cells = frame.to_numpy()
    descriptions = [[x.description if isinstance(x, InvalidCell) else "" for x in y] for y in cells]
    values = [[x.error_code if isinstance(x, InvalidCell) else x for x in y] for y in cells]
    invalid_cells = pd.DataFrame(descriptions, frame.index, frame.columns, dtype="str")
    records = pd.DataFrame(values, frame.index, frame.columns, dtype=object)
    texts = convert_to_text(records).mask(invalid_cells != "", "")
    return Table(name, texts, records, invalid_cells)


def _read_text_rows(
    text: IO[str], name: str, suffix: str, column_names: Sequence[str]
) -> tuple[list[str], Iterator[Row]]:
    """Returns the column names and rows of a delimited or plain text file."""
    lines = list(itertools.islice(text, delimited.SAMPLE_LINE_COUNT))
    text.seek(0)
    formats.check_text_layout(lines, name)
    if separator := find_separator(lines, len(column_names), is_plain_text=suffix == ".txt"):
        rows = delimited.read_rows(text, name, separator)
    elif suffix == ".txt":
        rows, column_names = delimited.read_lines(text), column_names or ["text"]
    else:
        rows = delimited.read_single_column(text, name)
    return split_header_and_rows(rows, name, column_names, is_workbook=False)


def _read_file(
    path: Path, name: str, sheet: str, encoding: str, column_names: Sequence[str]
) -> Iterator[Table]:
    suffix = path.suffix.lower()
    formats.check_file_type(path, name)
    if suffix in formats.WORKBOOK_SUFFIXES:
        from tf_sentiment.datasets.readers import excel  # Importing openpyxl is slow.

        rows = excel.read_rows(path, name, sheet)
        frames = _batch_rows(*split_header_and_rows(rows, name, column_names, is_workbook=True))
        yield from (_make_workbook_table(name, frame) for frame in frames)
    elif suffix == ".parquet":
        yield from (Table(name, convert_to_text(frame), frame) for frame in _read_parquet(path))
    else:
        with open_text(StoragePath(path), encoding, name) as text:
            if suffix in json_records.SUFFIXES:
                frames = _batch_rows(*json_records.read_rows(text, name, suffix))
                yield from (Table(name, convert_to_text(frame), frame) for frame in frames)
            else:
                frames = _batch_rows(*_read_text_rows(text, name, suffix, column_names))
                yield from (Table(name, convert_to_text(frame)) for frame in frames)


def _parse_column_names(flag_value: str) -> list[str]:
    names = [name.strip() for name in parse_names(flag_value)]
    if "" in names or len(set(names)) < len(names):
        raise UserError(
            f"--column_names={flag_value} has a blank or repeated name. Pass a different name for "
            "each column."
        )
    return names


def read_chunks(file: str, encoding: str = "utf-8", column_names: str = "") -> Iterator[Table]:
    """Yields the rows of `file` in one or more chunks.

    Args:
        file: A file, whose extension gives its format, or a directory of class directories.
        encoding: The encoding of text that has no byte-order mark.
        column_names: Comma-separated names for the columns, used if the file has no header.
    """
    source, names = locate_file(file), _parse_column_names(column_names)
    name, sheet = source.name or str(source), _split_sheet_name(file)[1]
    try:
        with filesystem.as_local_path(source) as path:
            if path.is_dir():
                rows = class_directories.read_rows(path, name, encoding)
                frames = _batch_rows(class_directories.COLUMN_NAMES, rows)
                yield from (Table(name, convert_to_text(frame)) for frame in frames)
                return
            with decompress_file(path, name) as plain_path:
                yield from _read_file(plain_path, name, sheet, encoding, names)
    except (UserError, OSError):
        raise
    except Exception as error:  # Each format's library has its own errors for a corrupt file.
        raise UserError(
            f"{name} could not be read as a {source.suffix} table ({summarize_error(error)}). "
            "Save it again, under the extension of its format."
        ) from error


def read_table(file: str, encoding: str = "utf-8", column_names: str = "") -> Table:
    """Returns all rows of `file`. The arguments are those of `read_chunks`."""
    chunks = list(read_chunks(file, encoding, column_names))

    def concatenate_frames(field: str) -> pd.DataFrame | None:
        frames = [getattr(chunk, field) for chunk in chunks]
        return None if frames[0] is None else pd.concat(frames)

    return Table(chunks[0].name, *map(concatenate_frames, ("cells", "records", "invalid_cells")))
