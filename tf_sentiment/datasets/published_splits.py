"""Rebuilds the splits behind the reported scores from a public set's files.

`split_hashes/SET/NAME.bin` concatenates the hashes of the rows of `NAME.csv`, in their order.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.datasets.readers.reader import read_table
from tf_sentiment.datasets.writers import write_table

HASHES_DIRECTORY = Path(__file__).with_name("split_hashes")
_HASH_SIZE = 6
# The columns that identify a row.
KEY_COLUMNS = {"tweets": ["textID"], "weibo100k": ["label", "review"], "ai_challenger": ["content"]}


def _normalize_cell(cell: str) -> str:
    """Copies of a set differ in line endings, and in the quotes around a text."""
    return cell.replace("\r", "").strip('"')


def hash_rows(cells: pd.DataFrame, dataset: str) -> list[bytes]:
    rows = cells[KEY_COLUMNS[dataset]].itertuples(index=False)
    keys = ("\t".join(map(_normalize_cell, row)).encode() for row in rows)
    return [hashlib.sha256(key).digest()[:_HASH_SIZE] for key in keys]


def _find_row_indices(hashes: list[bytes], path: Path) -> list[int | None]:
    """Returns the index in `hashes` of each row that `path` lists. Each is used at most once."""
    unused: dict[bytes, list[int]] = {}
    for index, key in reversed([*enumerate(hashes)]):
        unused.setdefault(key, []).append(index)
    content = path.read_bytes()
    keys = (content[x : x + _HASH_SIZE] for x in range(0, len(content), _HASH_SIZE))
    return [unused[key].pop() if unused.get(key) else None for key in keys]


def rebuild_splits(dataset: str, source_files: Sequence[str], directory: Path) -> list[Path]:
    """Writes each split of `dataset` in `directory`, or none if a row is missing."""
    frames = []
    for file in source_files:
        frames.append(read_table(file).cells)
        if missing := [x for x in KEY_COLUMNS[dataset] if x not in frames[-1]]:
            raise UserError(f"{file} has no column {format_list(missing)}, so it is not {dataset}.")
    cells, splits = pd.concat(frames), {}
    hashes = hash_rows(cells, dataset)
    for path in sorted((HASHES_DIRECTORY / dataset).glob("*.bin")):
        indices = _find_row_indices(hashes, path)
        if missing_count := indices.count(None):
            raise UserError(
                f"{missing_count:,} rows of {dataset}'s {path.stem}.csv are not in "
                f"{format_list(source_files)}. Pass every labelled file of the published set."
            )
        splits[directory / f"{path.stem}.csv"] = cells.iloc[indices]
    for path, rows in splits.items():
        write_table(rows, path, exact_csv=True)
    return list(splits)
