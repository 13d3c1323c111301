"""Converts a file of raw reviews to segmented rows, a vocabulary, vectors and aspect names."""

import dataclasses
import itertools
from pathlib import Path

import numpy as np

from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.columns import TEXT, find_columns
from tf_sentiment.datasets.readers.reader import read_table
from tf_sentiment.datasets.vector_files import write_vectors
from tf_sentiment.datasets.word_lists import write_lines
from tf_sentiment.datasets.writers import write_table
from tf_sentiment.encoders.residual_bilstm import VOCABULARY_SIZE, read_vocabulary
from tf_sentiment.encoders.word2vec import train_vectors
from tf_sentiment.settings import AspectSettings
from tf_sentiment.tasks.aspects import QUOTED_TEXT
from tf_sentiment.tasks.schemas.aspects import AspectsSchema
from tf_sentiment.text import segmentation


def _train_vocabulary_vectors(
    lines: list[list[str]], words: list[str], settings: AspectSettings
) -> tuple[list[str], np.ndarray]:
    """Trains on every token of `lines`. Returns the `words` that occur, and their vectors."""
    ids_by_word = {word: index for index, word in enumerate(words)}
    token_ids = np.fromiter(
        (ids_by_word.setdefault(word, len(ids_by_word)) for line in lines for word in line),
        np.int32,
    )
    ids, vectors = train_vectors(token_ids, np.cumsum([0, *map(len, lines)]), settings)
    in_vocabulary = ids < len(words)
    return [words[index] for index in ids[in_vocabulary]], vectors[in_vocabulary]


def segment_file(file: str, directory: StoragePath, settings: AspectSettings) -> list[StoragePath]:
    """Returns the paths that it wrote: with `settings.vocabulary_file`, only that of the rows."""
    table = read_table(file, settings.encoding, settings.column_names)
    paths = [directory / f"{Path(table.name).stem}.jsonl"]
    if settings.vocabulary_file:
        vocabulary = read_vocabulary(settings.vocabulary_file)
        columns = find_columns(table, [TEXT], dataclasses.asdict(settings))
    else:
        vocabulary = None
        _, columns, _ = AspectsSchema.parse_training_table(table, dataclasses.asdict(settings))
        paths += [directory / name for name in ("vocab.txt", "vectors.txt", "labels.txt")]
    for path in filter(StoragePath.exists, paths):
        raise UserError(f"{path} exists. Choose another --output_dir, or pass --vocabulary_file.")

    column = columns.pop("text")
    texts = table.get_texts(column).str.replace(QUOTED_TEXT, r"\1", regex=True).tolist()
    lines = segmentation.SegmentedTexts(texts, vocabulary).texts
    if vocabulary is None:
        words = segmentation.build_vocabulary(itertools.chain.from_iterable(lines), VOCABULARY_SIZE)
        vector_words, vectors = _train_vocabulary_vectors(lines, words, settings)
        write_lines(paths[1], words)
        write_vectors(paths[2], vector_words, vectors)
        write_lines(paths[3], columns.values())
    rows = table.cells.copy()
    rows[column] = list(map(" ".join, lines))
    write_table(rows, paths[0])
    return paths
