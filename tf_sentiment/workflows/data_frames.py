"""Stores DataFrames as JSON Lines files, so that they take the same path as any other input."""

import codecs
import contextlib
import hashlib
import re
import tempfile
import uuid
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tf_sentiment.core import filesystem, run_format
from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets import writers
from tf_sentiment.workflows.run_directory import DATA_FRAMES_DIRECTORY, RunDirectory

# The setting that each DataFrame parameter of `tf_sentiment.train` replaces.
FILE_SETTINGS = {"train_data": "train_file", "valid_data": "valid_file", "test_data": "test_file"}


def _convert_cell(cell: Any) -> Any:
    """Replaces NumPy values, bytes and containers by the built-in types that JSON has."""
    if isinstance(cell, np.ndarray | np.number | np.bool_):
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return list(map(_convert_cell, cell))
    if isinstance(cell, set | frozenset):
        return sorted(map(_convert_cell, cell), key=str)
    if isinstance(cell, dict):
        return {str(key): _convert_cell(value) for key, value in cell.items()}
    if isinstance(cell, bytes):
        return cell.decode()
    if isinstance(cell, bool):
        return str(cell)  # A predicted label is then spelled as in Python, and as by `to_csv`.
    return None if pd.isna(cell) is True else cell


def _convert_column(column: pd.Series) -> pd.Series:
    cells = list(map(_convert_cell, column.tolist()))
    # pandas converts an integer column to floats if it has a missing value.
    if all(cell.is_integer() for cell in cells if isinstance(cell, float)):
        cells = [int(cell) if isinstance(cell, float) else cell for cell in cells]
    return pd.Series(cells, dtype=object)


def _serialize_frame(parameter: str, frame: Any) -> bytes:
    """Returns one line per row. The index is not stored."""
    if not isinstance(frame, pd.DataFrame):
        alternative = FILE_SETTINGS.get(parameter, parameter)
        raise UserError(
            f"{parameter} is a {type(frame).__name__}. Pass a pandas DataFrame, or a file's path "
            f"as {alternative}."
        )
    if frame.empty:
        raise UserError(f"{parameter} has no rows or no columns. Pass labelled rows.")
    names = pd.Index(list(map(str, frame.columns)))
    if repeated := list(names[names.duplicated()].unique()):
        raise UserError(
            f"{parameter} has more than one column named {format_list(map(repr, repeated))}. "
            "Rename or drop the others."
        )
    columns = {}
    for name, (_, column) in zip(names, frame.items(), strict=True):
        try:
            columns[name] = _convert_column(column)
        except UnicodeDecodeError as error:
            raise UserError(
                f"{parameter}: the column {name!r} holds bytes that are not UTF-8. Decode them, or "
                "drop the column."
            ) from error
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "rows.jsonl"
        writers.write_table(pd.DataFrame(columns), path)
        # The byte-order mark overrides `encoding`, which may be set for another input file.
        return codecs.BOM_UTF8 + path.read_bytes()


@contextlib.contextmanager
def _translate_errors(parameters: Collection[str]) -> Iterator[None]:
    """Makes a `UserError` name the DataFrame's parameter, and its row by position."""
    try:
        yield
    except UserError as error:
        message = str(error)
        for name in parameters:
            message = re.sub(rf"(?<![\w/]){name}\.jsonl", name, message)
            if name in FILE_SETTINGS:
                message = message.replace(f"of --{FILE_SETTINGS[name]} ", f"of {name} ")
            if match := re.search(rf"\b{name}, rows? (\d+)", message):
                message += f" Row {match[1]} is {name}.iloc[{int(match[1]) - 1}]."
        error.args = (message,)
        raise


@contextlib.contextmanager
def store_temporary_frame(parameter: str, frame: Any) -> Iterator[str]:
    """Yields the path of a temporary file that holds `frame`."""
    with tempfile.TemporaryDirectory() as directory, _translate_errors([parameter]):
        path = Path(directory) / f"{parameter}.jsonl"
        path.write_bytes(_serialize_frame(parameter, frame))
        yield str(path)


def _write_shared_file(directory: StoragePath, name: str, content: bytes) -> None:
    """Writes atomically, although the other workers of the run may write the same file."""
    unique_path = directory / f".{uuid.uuid4().hex}"
    filesystem.write_bytes(unique_path, content)
    with filesystem.translate_gfile_errors():
        tf.io.gfile.rename(str(unique_path), str(directory / name), overwrite=True)


def _remove_unused_frames(run_path: StoragePath, directories: list[StoragePath]) -> None:
    """Removes those of `directories` whose files `run.json` does not name."""
    record = run_format.read_run_record(run_path) if directories else None
    used_files = [record["settings"][name] for name in FILE_SETTINGS.values()] if record else []
    for directory in directories:
        if not any(file.startswith(f"{directory}/") for file in used_files):
            directory.remove()


def _remove_empty_directories(paths: list[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.rmdir()


@contextlib.contextmanager
def store_run_frames(output_dir: str, frames: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    """Writes `frames` into the run directory, and yields their paths by setting name.

    A file's path contains the hash of its content, so no file is ever replaced. On exit, the new
    files that the run did not adopt are removed: a rejected call leaves the directory unchanged.

    Args:
        output_dir: The run directory, which need not exist.
        frames: DataFrames by parameter name, a key of `FILE_SETTINGS`.
    """
    contents = {name: _serialize_frame(name, frame) for name, frame in frames.items()}
    run_path = RunDirectory(output_dir).path.absolute()
    root = run_path / DATA_FRAMES_DIRECTORY
    ancestors = [] if root.is_remote else [Path(root), *Path(root).parents]
    files: dict[str, str] = {}
    new_directories: list[StoragePath] = []
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_empty_directories, [x for x in ancestors if not x.exists()])
        stack.callback(_remove_unused_frames, run_path, new_directories)
        for name in frames:
            content = contents.pop(name)  # Training needs the memory.
            directory = root / f"{name}-{hashlib.sha256(content).hexdigest()[:16]}"
            if not (path := directory / f"{name}.jsonl").exists():
                new_directories.append(directory)
                _write_shared_file(directory, path.name, content)
            files[FILE_SETTINGS[name]] = str(path)
            del content
        with _translate_errors(frames):
            yield files
