"""Reads and writes files with one entry per line: a vocabulary, or aspect names."""

from collections.abc import Iterable

from tf_sentiment.core import filesystem
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.readers.text_encoding import open_text


def read_lines(file: str) -> list[str]:
    """Strips only ASCII whitespace, because an entry may be U+3000."""
    with open_text(filesystem.require_file(file)) as content:
        text = content.read().rstrip(" \r\n")
    return [line.strip(" \r") for line in text.split("\n")]


def write_lines(path: StoragePath, lines: Iterable[str]) -> None:
    filesystem.write_text(path, "".join(f"{line}\n" for line in lines))
