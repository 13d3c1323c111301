"""Parses label cells: `Positive. ` and `["positive"]` are `positive`, and `NA` is no label."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

_INTEGER = re.compile(r"\+?(-?(?:0|[1-9]\d*))(?:\.0*)?")
_BOOLEANS = {"true": "1", "false": "0"}
# What R, pandas, SQL and spreadsheets write for no value. `none` is a class in many data sets.
_MISSING = re.compile(
    r"n/?a|<na>|-?nan|null|\\n|#(n/a|na|name\?|value!|ref!|num!|null!|div/0!|spill!|calc!|error!)"
)
_HALF_STAR_RATING = re.compile(r"\d,5")  # With a decimal comma.
_DELIMITER = re.compile(r"[,;|#，；、]")
_MAX_LIST_LENGTH = 10_000  # Characters.


def _normalize_spelling(label: str) -> str:
    key = " ".join(unicodedata.normalize("NFKC", label).split()).casefold()
    key = key[:-1] if key[-1:] in ".。" and key[-2:-1].isalpha() else key
    number = _INTEGER.fullmatch(key)
    return number[1] if number else key


def normalize_label(label: str) -> str:
    """Returns the canonical form of a label's spellings."""
    key = _normalize_spelling(label)
    return _BOOLEANS.get(key, key)


def _parse_list(cell: str) -> list[Any] | None:
    """Parses a list as JSON or, as pandas writes one into a CSV file, in Python's syntax."""
    if not (cell.startswith("[") and cell.endswith("]") and len(cell) <= _MAX_LIST_LENGTH):
        return None
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):
                # NumPy separates elements by spaces, and Python would concatenate them.
                items = parse(re.sub(r"'\s+'", "', '", cell))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return items if isinstance(items, list) else None
    return None


def parse_labels(cell: str) -> list[str]:
    """Returns the labels in a cell: none if it is blank or marked as missing."""
    items = _parse_list(cell.strip())
    labels = [cell] if items is None else [str(item) for item in items if item is not None]
    keys = {normalize_label(label): label.strip() for label in labels}
    return [label for key, label in keys.items() if key and not _MISSING.fullmatch(key)]


def _map_distinct(cells: pd.Series, function: Callable[[str], Any]) -> pd.Series:
    results = {cell: function(cell) for cell in cells.unique()}
    return pd.Series([results[cell] for cell in cells.tolist()], cells.index, object)


def parse_label_lists(cells: pd.Series) -> pd.Series:
    """Returns each cell's labels. `joy,anger` is two if each is also a label on its own."""
    parsed = {cell: parse_labels(cell) for cell in cells.unique()}
    keys = {normalize_label(label) for labels in parsed.values() for label in labels}
    splits = {cell: _DELIMITER.split(x[0]) for cell, x in parsed.items() if len(x) == 1}
    splits = {cell: items for cell, items in splits.items() if len(items) > 1}
    if all(_HALF_STAR_RATING.fullmatch(cell.strip()) for cell in splits):
        splits = {}
    # One such cell shows that the delimiter separates labels, rare ones included.
    if any(keys.issuperset(map(normalize_label, items)) for items in splits.values()):
        parsed |= {cell: parse_labels(json.dumps(items)) for cell, items in splits.items()}
    return _map_distinct(cells, parsed.__getitem__)


def find_missing_labels(cells: pd.DataFrame) -> np.ndarray:
    """Returns `bool[row, column]`: which cells hold no label."""
    columns = [_map_distinct(x, lambda cell: not parse_labels(cell)) for _, x in cells.items()]
    return np.array(columns, bool).reshape(cells.shape[::-1]).T


def _extract_label(cell: str) -> str:
    labels = parse_labels(cell)
    return cell.strip() if len(labels) > 1 else "".join(labels)


def count_labels(cells: pd.Series) -> pd.Series:
    """Returns the count of each spelling, without missing labels."""
    return cells.value_counts(sort=False).groupby(_extract_label).sum().drop("", errors="ignore")


def _get_sort_key(label: str) -> tuple[bool, float, str]:
    key = _normalize_spelling(label)
    numeric = re.fullmatch(r"-?\d+(\.\d+)?", key)
    return not numeric, float(key) if numeric else 0, key


def list_distinct_labels(cells: pd.Series) -> list[str]:
    """Returns each label in its most frequent spelling: numbers by value, then words."""
    spellings: dict[str, str] = {}
    for spelling in count_labels(cells).sort_values(ascending=False, kind="stable").index:
        spellings.setdefault(normalize_label(spelling), spelling)
    return sorted(spellings.values(), key=_get_sort_key)


def find_label_ids(cells: pd.Series, labels: Sequence[str]) -> pd.Series:
    """Returns each cell's index in `labels`, or -1."""
    ids = {normalize_label(label): index for index, label in enumerate(labels)}

    def find_id(cell: str) -> int:
        return ids.get(normalize_label(cell), ids.get(normalize_label(_extract_label(cell)), -1))

    return _map_distinct(cells, find_id).astype(int)
