"""Detects the aspect columns of a wide file, and the meaning of their blank cells."""

import csv
import io
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.datasets.labels import count_labels, normalize_label
from tf_sentiment.datasets.table import Table

MAX_ASPECTS, MAX_ASPECT_LABELS = 200, 20
_NON_ASPECT_HEADER = re.compile(r"(.*[ _])?id|index|stars?|rating|score|评分|星级", re.IGNORECASE)
_NOT_MENTIONED = re.compile(
    r"-2|-|none|null|n/?a|absent|(not|un|no)[ _-]?(mention(ed)?|applicable)|无|未提及|未提到|未涉及"
)
NO_LABELS_MESSAGE = (
    "has no labels. A file with empty labels is for `python -m experiments.predict`."
)


def parse_names(flag_value: str) -> list[str]:
    """Splits comma-separated names. A name that contains a comma is quoted, as in CSV."""
    return next(csv.reader([flag_value], skipinitialspace=True))


def join_names(names: Sequence[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(names)
    return line.getvalue().rstrip("\r\n")


def _compute_label_fractions(cells: pd.Series) -> pd.Series:
    counts = count_labels(cells).groupby(normalize_label).sum()
    return counts / counts.sum()


def detect_aspect_columns(table: Table, headers: Sequence[str]) -> list[str]:
    """Returns the largest group of `headers` whose columns have the same small label set."""
    headers = [header for header in headers if not _NON_ASPECT_HEADER.fullmatch(header.strip())]
    fractions = {header: _compute_label_fractions(table.cells[header]) for header in headers}
    max_labels = min(MAX_ASPECT_LABELS, max(len(table.cells) // 2, 4))
    names = [header for header in headers if 0 < len(fractions[header]) <= max_labels]
    if not names and any(x.empty for x in fractions.values()):
        raise UserError(f"{table.name} {NO_LABELS_MESSAGE}")

    groups = set()
    if names:
        matrix = pd.DataFrame({name: fractions[name] for name in names}).fillna(0).to_numpy()
        # Two columns are connected if half the labelled cells of each have a label of the other.
        overlaps = matrix.T @ (matrix > 0) >= 0.5
        connected = overlaps & overlaps.T
        while ((closure := connected.astype(np.float32) @ connected > 0) != connected).any():
            connected = closure
        groups = {tuple(np.flatnonzero(row)) for row in connected}
    largest = [group for group in groups if len(group) == max(map(len, groups))]
    if len(largest) != 1:
        raise UserError(
            f"{table.name}: it is not clear which columns are aspects. Pass --aspect_columns with "
            f"some of: {format_list((repr(header) for header in names or table.cells), 25)}. "
            "If each row is one text and aspect, pass --aspect_name_column."
        )
    return [names[index] for index in largest[0]]


def find_not_mentioned_label(labels: Sequence[str]) -> str | None:
    return next((x for x in labels if _NOT_MENTIONED.fullmatch(normalize_label(x))), None)


def should_fill_blank_labels(is_blank: np.ndarray, labels: Sequence[str]) -> bool:
    """Returns whether the cells marked in `is_blank[row, aspect]` can only mean "not mentioned".

    No label may have that meaning, as an unknown numeric code could. Blanks must be too frequent
    to be omissions, and not concentrated in entirely blank rows, as in a partly labelled file.
    """
    numbers = {key for key in map(normalize_label, labels) if re.fullmatch(r"-?[\d.]+", key)}
    has_known_codes = not numbers or {"-1", "1"} <= numbers <= {"-1", "0", "1"}
    is_unlabelled = is_blank.all(1)
    return bool(
        has_known_codes
        and find_not_mentioned_label(labels) is None
        and is_unlabelled.mean() < 0.2
        and is_blank[~is_unlabelled].mean() > 0.1
    )
