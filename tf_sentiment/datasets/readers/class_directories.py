"""Reads a directory that has one subdirectory of `.txt` files for each class."""

import logging
from collections.abc import Iterator
from pathlib import Path

from tf_sentiment.core.errors import format_list
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.readers.formats import make_format_error
from tf_sentiment.datasets.readers.header_detection import Row
from tf_sentiment.datasets.readers.text_encoding import open_text

_log = logging.getLogger(__name__)
COLUMN_NAMES = ("file", "text", "label")
# `unsup` holds the unlabelled texts of the IMDB data set.
_SPLIT_NAMES = ("train", "test", "valid", "validation", "val", "dev", "unsup")


def _list_entries(directory: Path) -> list[Path]:
    return sorted(x for x in directory.iterdir() if not x.name.startswith((".", "__MACOSX")))


def list_text_files(root: Path, name: str) -> list[Path]:
    """Returns the `.txt` files in the class directories of `root`, sorted by class and name."""
    paths = []
    for directory in filter(Path.is_dir, _list_entries(root)):
        entries = _list_entries(directory)
        if nested := next(filter(Path.is_dir, entries), None):
            cause = f"has the nested directory {nested.relative_to(root)}"
            raise make_format_error(name, cause, "Pass the directory directly above the classes")
        if directory.name.lower() in _SPLIT_NAMES:
            cause = f"has the subdirectory {directory.name!r}, which is not a class"
            raise make_format_error(name, cause, "Move it elsewhere, or pass one file")
        paths += entries
    text_paths = [path for path in paths if path.suffix.lower() == ".txt"]
    if not text_paths:
        cause = "is a directory without .txt files in class subdirectories"
        raise make_format_error(name, cause, "Pass a file, or arrange it as CLASS/NAME.txt")
    if ignored := [x.relative_to(root) for x in paths if x.suffix.lower() != ".txt"]:
        _log.warning(f"{name}: ignored files that do not end in .txt: {format_list(ignored, 4)}.")
    return text_paths


def read_rows(root: Path, name: str, encoding: str) -> Iterator[Row]:
    """Yields one row of `COLUMN_NAMES` for each file."""
    for number, path in enumerate(list_text_files(root, name), 1):
        relative_path = path.relative_to(root).as_posix()
        with open_text(StoragePath(path), encoding, f"{name}/{relative_path}") as text:
            yield Row(number, [relative_path, text.read().rstrip("\r\n"), path.parent.name])
