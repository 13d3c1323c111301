"""Reads the character offsets of labelled spans, in a file that has them."""

import re

import numpy as np
import pandas as pd

from tf_sentiment.datasets.table import Table


def _compile_header(names: str) -> re.Pattern[str]:
    qualifier = "(span|selected|selection|answer|char|character|offset|index|idx|pos|position)*"
    return re.compile(f"{qualifier}({names}){qualifier}")


_START, _END = _compile_header("start|begin|from"), _compile_header("end|stop|to")


def _read_offsets(table: Table, header: re.Pattern[str]) -> pd.Series | None:
    """Returns the first column that matches `header` and has integers, with -1 for other cells."""
    for column, cells in table.cells.items():
        if header.fullmatch(re.sub(r"[\s_-]", "", column).lower()):
            digits = cells.str.extract(r"^\s*([0-9]{1,6})(?:\.0*)?\s*$")[0]
            if digits.notna().any():
                return digits.fillna("-1").astype(int)
    return None


def slice_texts(table: Table, text_column: str) -> pd.Series | None:
    """Returns `text[start:end]` for each row, or "" for invalid offsets; `None` without offsets."""
    starts, ends = _read_offsets(table, _START), _read_offsets(table, _END)
    if starts is None or ends is None:
        return None
    rows = zip(table.cells[text_column], starts, ends, strict=True)
    spans = [text[start:end] if 0 <= start <= end <= len(text) else "" for text, start, end in rows]
    return pd.Series(spans, table.cells.index, "str")


def locate_spans(table: Table, text_column: str, span_column: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns each stripped span's start (-1 if absent), and whether its offset is invalid."""
    offsets = _read_offsets(table, _START)
    starts = np.full(len(table.cells), -1)
    if offsets is None:
        return starts, starts >= 0
    rows = zip(table.cells[text_column], table.cells[span_column], offsets, strict=True)
    for index, (text, span, offset) in enumerate(rows):
        suffix = text[offset:].lstrip()
        if offset >= 0 and suffix.startswith(span.strip()):
            starts[index] = len(text) - len(suffix)
    return starts, (starts < 0) & (offsets >= 0).to_numpy()
