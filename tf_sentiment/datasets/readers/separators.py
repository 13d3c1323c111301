"""Finds the separator of a delimited file, or that the file has one text per line."""

import collections
from collections.abc import Sequence

from tf_sentiment.datasets import column_content
from tf_sentiment.datasets.columns import is_known_header
from tf_sentiment.datasets.readers.delimited import split_lines

_SEPARATORS = ",\t;|"
_MAX_TITLE_ROWS = 10


def _find_modal_length(rows: Sequence[Sequence[str]]) -> tuple[float, int]:
    """Returns the fraction of `rows` with the most frequent cell count above 1, and that count."""
    counts = collections.Counter(len(cells) for cells in rows if len(cells) > 1)
    cell_count, row_count = max(counts.items(), key=lambda item: item[1], default=(0, 0))
    return row_count / max(len(rows), 1), cell_count


def _has_named_columns(rows: Sequence[Sequence[str]]) -> bool:
    """Returns whether one of the first rows has a known name, above mostly equally long rows."""
    for index, cells in enumerate(rows[:_MAX_TITLE_ROWS]):
        is_header = len(cells) > 1 and any(map(is_known_header, cells))
        if is_header and _find_modal_length(rows[index:])[0] > 0.5:
            return True
    return False


def _has_edge_column(rows: Sequence[Sequence[str]]) -> bool:
    """Returns whether all rows but the first start or end with a cell such as an ID or a label."""
    rows = rows[1:]
    if len(rows) < 2 or sum(len(cells) > 1 for cells in rows) < 0.9 * len(rows):
        return False
    rows = [cells for cells in rows if len(cells) > 1]
    # In prose, a space follows a comma or semicolon.
    edges = [(x[0] for x in rows if x[1][:1] != " "), (x[-1] for x in rows if x[-1][:1] != " ")]
    return any(
        2 * len(cells) > len(rows)
        and not column_content.looks_like_text(cells)
        and (not column_content.can_be_text(cells) or 2 <= len(set(cells)) <= len(cells) / 2)
        for cells in map(list, edges)
    )


def find_separator(lines: Sequence[str], column_count: int, *, is_plain_text: bool) -> str | None:
    """Returns the separator that splits the most rows equally, or None for a single column.

    Args:
        lines: The first lines of the file.
        column_count: The number of `--column_names`, or 0.
        is_plain_text: Whether the extension is `.txt`, where a table needs positive evidence.
    """
    nonblank = [line for line in lines if line.strip()]
    scores: dict[str, tuple[bool, float, int]] = {}
    for separator in _SEPARATORS:
        rows = split_lines(lines, separator)
        fraction, cell_count = _find_modal_length(rows)
        if not cell_count:
            continue
        has_names, in_first_line = _has_named_columns(rows), separator in nonblank[0]
        is_punctuation = separator != "\t" and all(
            cell[:1] == " " for cells in rows for cell in cells[1:]
        )
        if has_names:
            is_table = True
        elif column_count == 1:
            is_table = False
        elif is_known_header(nonblank[0].strip().strip('"')):
            # Above an empty line and a table, a name such as `Reviews` is a title.
            is_table = not lines[:2][-1].strip() and _has_edge_column(rows[1:])
        elif is_plain_text:
            is_table = (
                (separator == "\t" and all("\t" in line.strip() for line in nonblank))
                or (cell_count == column_count and fraction > 0.9 and not is_punctuation)
                or _has_edge_column(rows)
            )
        elif is_punctuation:
            is_table = fraction == 1 or any(map(is_known_header, rows[0]))
        else:
            is_table = in_first_line or fraction > 0.5
        if is_table:
            scores[separator] = has_names, fraction, cell_count
    return max(scores, key=scores.__getitem__, default=None)
