"""Reads and writes word vectors in word2vec's or GloVe's text format."""

import re
from typing import NamedTuple

import numpy as np

from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath, require_file
from tf_sentiment.datasets.readers.reader import hash_file
from tf_sentiment.datasets.readers.text_encoding import open_text
from tf_sentiment.datasets.word_lists import write_lines


class WordVectors(NamedTuple):
    words: list[str]
    values: np.ndarray  # [word, dimension]
    sha256: str  # SHA-256 of the file.


def read_vectors(file: str) -> WordVectors:
    """Splits fields only at ASCII spaces, because a word may be U+3000."""
    path = require_file(file)
    with open_text(path) as content:
        lines = content.read().split("\n")
    header = re.fullmatch(r"(\d+) (\d+)\s*", lines[0], re.ASCII)
    dimension = int(header[2]) if header else lines[0].rstrip(" \r").count(" ")
    words, values = [], []
    for line_number, line in enumerate(lines[bool(header) :], 1 + bool(header)):
        word, *numbers = line.rstrip(" \r").split(" ")
        if not word and not numbers:
            continue
        try:
            vector = np.array(numbers, np.float32)
        except ValueError:
            vector = np.array([np.nan])
        if len(vector) != dimension or not dimension or not np.isfinite(vector).all():
            raise UserError(
                f"{path.name}, line {line_number}: expected a word and {dimension or 'some'} "
                "numbers, separated by spaces. Fix or remove the line."
            )
        words.append(word)
        values.append(vector)
    if not words or (header and int(header[1]) != len(words)):
        expected = f", though its first line promises {int(header[1]):,}" if header else ""
        raise UserError(f"{path.name} holds {len(words):,} vectors{expected}. Get a complete copy.")
    return WordVectors(words, np.stack(values), hash_file(file))


def write_vectors(path: StoragePath, words: list[str], values: np.ndarray) -> None:
    """Writes word2vec's format, whose first line holds the word count and the dimension."""
    numbers = (" ".join(f"{x:.6g}" for x in vector) for vector in values.tolist())
    lines = (f"{word} {vector}" for word, vector in zip(words, numbers, strict=True))
    write_lines(path, [f"{len(words)} {values.shape[1]}", *lines])
