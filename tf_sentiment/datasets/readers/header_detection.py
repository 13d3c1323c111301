"""Finds the header row, below any title rows, and the columns that hold data."""

import dataclasses
import itertools
import logging
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.datasets import column_content
from tf_sentiment.datasets.columns import is_known_header, normalize_header
from tf_sentiment.datasets.table import convert_cell_to_text

_log = logging.getLogger(__name__)
_SAMPLE_ROW_COUNT = 2000


@dataclasses.dataclass(frozen=True)
class InvalidCell:
    """A workbook cell without a usable value."""

    description: str  # Such as `B7 holds the error #N/A`.
    error_code: str | None = None


class Row(NamedTuple):
    number: int
    cells: Sequence[Any]

    @property
    def nonblank_indices(self) -> list[int]:
        return [i for i, cell in enumerate(self.cells) if convert_cell_to_text(cell).strip()]

    def get_text(self, index: int) -> str:
        return convert_cell_to_text(self.cells[index]) if index < len(self.cells) else ""

    def has_known_header(self) -> bool:
        return any(map(is_known_header, map(convert_cell_to_text, self.cells)))


def _skip_titles(rows: Sequence[Row]) -> Sequence[Row]:
    """Drops leading non-empty `rows` that start in the first column and have few cells."""
    row_indices = [row.nonblank_indices for row in rows]
    median_count = statistics.median_high(map(len, row_indices))
    first_column = min(indices[0] for indices in row_indices)
    for position, (row, indices) in enumerate(zip(rows, row_indices, strict=True)):
        is_short = len(indices) == 1 < median_count or 2 * len(indices) < median_count
        # `text,` is a header, but `Reviews` above an empty row or above `text,label` is a title.
        is_header = row.has_known_header() and all(
            next_row.number == row.number + 1 and not next_row.has_known_header()
            for next_row in rows[position + 1 : position + 2]
        )
        if indices[0] != first_column or not is_short or is_header:
            return rows[position:]
    return rows


def _find_header(rows: Sequence[Row], column_names: Sequence[str]) -> Row | None:
    """Returns the row that names the columns, or None if the first row of the table is data."""
    first, *others = _skip_titles(rows)
    texts = {index: first.get_text(index).strip() for index in first.nonblank_indices}
    others = [row for row in others if row.cells != first.cells]
    unique = [x for i, x in texts.items() if all(row.get_text(i).strip() != x for row in others)]
    provided_names = set(map(normalize_header, column_names))
    candidates = unique if len(texts) > 1 else texts.values()
    if (
        any(is_known_header(x) or normalize_header(x) in provided_names for x in candidates)
        or all(map(is_known_header, texts.values()))
        # pandas numbers the columns that have no names.
        or (unique and list(texts.values()) == list(map(str, range(len(texts)))))
    ):
        return first
    is_data = len(unique) < len(texts) or any(map(column_content.is_value, unique))
    return None if column_names or is_data else first


def _make_no_header_error(name: str, rows: Sequence[Row], indices: Sequence[int]) -> UserError:
    columns = [[row.get_text(index) for row in rows] for index in indices]
    names = [f"column_{number}" for number in range(1, len(columns) + 1)]
    word_counts = list(map(column_content.compute_mean_word_count, columns))
    text_index = word_counts.index(max(word_counts))
    names[text_index] = "text"
    if len(columns) == 2 and column_content.looks_like_labels(columns[1 - text_index]):
        names[1 - text_index] = "label"
    alternative = " (or as `text` alone, if each line is one text)" * name.endswith(".txt")
    return UserError(
        f"{name} has no header row: row {rows[0].number} holds data. Add a header row, or name the "
        f"columns in order{alternative}, as in --column_names={','.join(names)}"
    )


def _read_column_names(
    name: str, header: Row, rows: Sequence[Row], indices: Sequence[int]
) -> list[str]:
    """Names blank and repeated headers as pandas does: `Unnamed: 3`, and `note.1` after `note`."""
    if invalid := [cell.description for cell in header.cells if isinstance(cell, InvalidCell)]:
        raise UserError(f"{name}: in the header row, {format_list(invalid)}. Enter a column name.")
    names: dict[str, None] = {}
    for index in indices:
        base = header.get_text(index)
        is_index = index == 0 and not column_content.can_be_text(row.get_text(0) for row in rows)
        if not base.strip() and not is_index:
            base = f"Unnamed: {index}"
        numbered = (f"{base}.{number}" for number in itertools.count(1))
        names[next(x for x in itertools.chain([base], numbered) if x not in names)] = None
    return list(names)


def split_header_and_rows(
    rows: Iterator[Row], name: str, column_names: Sequence[str] = (), *, is_workbook: bool
) -> tuple[list[str], Iterator[Row]]:
    """Returns the columns' names, and the rows with one cell for each.

    `column_names` apply if the rows have no header. Outside a workbook, a row with extra or missing
    cells raises an error, because an unquoted separator or line break has split its text.
    """
    rows = itertools.dropwhile(lambda row: not row.nonblank_indices, rows)
    sample = list(itertools.islice(rows, _SAMPLE_ROW_COUNT))
    if not sample:
        raise UserError(f"{name} is empty. Check the file.")
    nonempty = [row for row in sample if row.nonblank_indices]
    header = _find_header(nonempty, column_names)
    if header and header is not sample[0]:
        _log.info(f"{name}: row {header.number} is the header. Skipped the title above it.")
    first = header or sample[0]
    sample = [row for row in sample if not header or row.number > header.number]
    median_length = statistics.median_high([len(row.cells) for row in sample if row.cells] or [0])
    used_indices = sorted({index for row in (first, *sample) for index in row.nonblank_indices})

    if header:
        indices = [index for index in used_indices if is_workbook or index < len(header.cells)]
        names = _read_column_names(name, header, sample, indices)
    else:
        indices = used_indices if is_workbook else list(range(median_length))
        if not column_names:
            raise _make_no_header_error(name, nonempty, indices)
        while len(indices) > len(column_names) and indices[-1] not in used_indices:
            indices.pop()
        # The same `--column_names` must also work for a file of unlabelled texts.
        names = ["text"] if len(indices) == 1 < len(column_names) else list(column_names)
        if len(names) != len(indices):
            raise UserError(
                f"{name} has {len(indices)} columns, but --column_names has {len(names)}. Pass one "
                "name for each column, and put a text that holds the separator in quotes."
            )
    max_length = max(median_length, len(header.cells) if header else 0)
    valid_lengths = range(min(median_length, len(indices)), max_length + 1)

    def iterate_rows() -> Iterator[Row]:
        """Omits empty rows, except between the texts of a file that holds only texts."""
        empty_rows: list[Row] = []
        omitted_count, index_set = 0, set(indices)
        header_cells = header.cells if header and len(indices) > 1 else None
        for row in itertools.chain(sample, rows):
            nonblank = row.nonblank_indices
            has_valid_length = is_workbook or not nonblank or len(row.cells) in valid_lengths
            if not (has_valid_length and index_set.issuperset(nonblank)):
                raise UserError(
                    f"{name}, row {row.number} does not fit the {len(names)} columns "
                    f"({format_list(map(repr, names), 4)}). Every column needs a name, and a text "
                    "that holds the separator or a line break must be in quotes."
                )
            cells = [row.cells[index] if index < len(row.cells) else None for index in indices]
            if row.cells == header_cells:  # Concatenated files repeat the header.
                omitted_count += 1
            elif nonblank or (len(indices) == len(row.cells) == 1 and row.cells[0] is not None):
                yield from empty_rows
                yield Row(row.number, cells)
                empty_rows.clear()
            elif len(indices) == 1:
                empty_rows.append(Row(row.number, cells))
            else:
                omitted_count += bool(row.cells)
        if omitted_count:
            _log.info(f"{name}: omitted {omitted_count:,} empty rows or repeats of the header.")

    return names, iterate_rows()
