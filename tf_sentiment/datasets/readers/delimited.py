"""Reads the rows of CSV, TSV and plain text files."""

import csv
import importlib.util
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from typing import IO, Any

from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets.column_content import count_words, looks_like_labels
from tf_sentiment.datasets.readers.header_detection import Row

SAMPLE_LINE_COUNT = 500
_UNCLOSED_QUOTE = re.compile(r'(?:^|\t)"(?!(?:[^"\t]|"")*+"(?:\t|$))')
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')
_LINE_BREAKS = re.compile(r"[\r\n]+")
_QUOTING_REMEDY = "Enclose the text in quotes, and double each quote inside it."


def _load_csv_parser() -> Any:
    """Returns a private instance of `csv`'s extension module, without a field size limit.

    The limit is module state, so `csv.field_size_limit` would change it for the whole process.
    `MAX_TEXT_LENGTH` is checked later, for the text column only.
    """
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(sys.maxsize)
    return module


_csv = _load_csv_parser()


def split_lines(lines: Sequence[str], separator: str) -> list[list[str]]:
    """Returns the cells of each non-empty row, ignoring quoting errors."""
    return [cells for cells in _csv.reader(lines, delimiter=separator) if cells]


def _make_quote_error(name: str, row_number: int, first_line: str) -> UserError:
    if '\\"' in first_line:
        return UserError(
            f'{name}, row {row_number} has backslash-escaped quotes (\\"), as Spark writes them. '
            "CSV doubles a quote instead: export with the option escape='\"', or as Parquet."
        )
    return UserError(
        f"{name}, row {row_number}: a quote opens a cell and does not close it. {_QUOTING_REMEDY}"
    )


def _has_literal_quotes(text: IO[str]) -> bool:
    """Returns whether every line has the same number of tabs, and some quote is unclosed."""
    lines = (line.rstrip("\r\n") for line in text)
    stats = {(line.count("\t"), bool(_UNCLOSED_QUOTE.search(line))) for line in lines if line}
    return len({tab_count for tab_count, _ in stats}) == 1 and any(is_open for _, is_open in stats)


class _MergedRowDetector:
    """Distinguishes a multi-line text from rows that lie between two stray quotes."""

    def __init__(self, sample_lines: Sequence[str], separator: str) -> None:
        self._separator = separator
        rows = split_lines(sample_lines, separator)
        columns = enumerate(itertools.zip_longest(*rows, fillvalue=""))
        self._labels = {index: set(cells) for index, cells in columns if looks_like_labels(cells)}
        # Where multi-line texts are common, some have a line like `1,000 calories` by coincidence.
        self._min_match_count = 1
        multiline_rows = [cells for cells in rows if any(map(_LINE_BREAKS.search, cells))]
        if sum(not self.has_merged_rows(cells) for cells in multiline_rows) >= 3:
            self._min_match_count = 3

    def _matches_column(self, field: str, index: int, cell: str) -> bool:
        """Returns whether `field` is a label of column `index`, or an ID or name like `cell`."""
        if not field.strip() or not cell.strip():
            return bool(field.strip()) and field in self._labels.get(index, ())
        if index in self._labels:
            return field == cell or field in self._labels[index]
        word_counts = count_words(field), count_words(cell)
        if not any(word_counts):
            return abs(len(field) - len(cell)) <= 1
        return field.isascii() and all(0 < count <= 3 for count in word_counts)

    def _is_row_boundary(self, cells: Sequence[str], index: int, before: str, after: str) -> bool:
        """Returns whether line `before` ends as a row does and line `after` starts as one does."""
        trailing_count = len(cells) - index - 1
        *leading, text_start = after.split(self._separator, index)
        trailing = before.rsplit(self._separator, trailing_count)[1:]
        if len(leading) != index or len(trailing) != trailing_count:
            return False
        # In prose, a space follows a comma.
        next_field = trailing[0] if trailing else text_start
        if next_field.startswith(" ") and not any(cell.startswith(" ") for cell in cells):
            return False
        return any(map(self._matches_column, [*leading, "", *trailing], itertools.count(), cells))

    def has_merged_rows(self, cells: Sequence[str]) -> bool:
        for index, cell in enumerate(cells):
            boundaries = list(itertools.pairwise(_LINE_BREAKS.split(cell)))
            match_count = sum(self._is_row_boundary(cells, index, *pair) for pair in boundaries)
            if match_count >= max(self._min_match_count, len(boundaries) / 2):
                return True
        return False


def read_rows(text: IO[str], name: str, separator: str) -> Iterator[Row]:
    detector = _MergedRowDetector(list(itertools.islice(text, SAMPLE_LINE_COUNT)), separator)
    text.seek(0)
    has_literal_quotes = separator == "\t" and _has_literal_quotes(text)
    quoting = csv.QUOTE_NONE if has_literal_quotes else csv.QUOTE_MINIMAL
    text.seek(0)
    reader = _csv.reader(text, delimiter=separator, quoting=quoting, strict=True)
    number = line_count = 0
    try:
        for number, cells in enumerate(reader, 1):
            row_line_count = reader.line_num - line_count
            if row_line_count > 1 and detector.has_merged_rows(cells):
                raise UserError(
                    f"{name}, row {number}: a stray quote opens a cell that spans the next "
                    f"{row_line_count - 1:,} lines, which look like rows. {_QUOTING_REMEDY} If "
                    "they are one text, save the file as .xlsx or .jsonl."
                )
            line_count = reader.line_num
            yield Row(number, cells)
    except _csv.Error as error:
        text.seek(0)
        first_line = next(itertools.islice(text, line_count, None), "")
        raise _make_quote_error(name, number + 1, first_line) from error


def read_lines(text: IO[str]) -> Iterator[Row]:
    """Yields each line as a row of one cell. Quotes and separators are part of the text."""
    for number, line in enumerate(text, 1):
        cell = line.rstrip("\r\n")
        yield Row(number, [cell] if cell else [])


def read_single_column(text: IO[str], name: str) -> Iterator[Row]:
    """Yields each line as a row of one cell, unquoting a cell that is enclosed in quotes."""
    for number, line in enumerate(text, 1):
        lines = [line]
        is_open = line.startswith('"') and line.count('"') % 2 == 1
        while is_open and (next_line := next(text, "")):
            lines.append(next_line)
            is_open = next_line.count('"') % 2 == 0
        cell = "".join(lines).rstrip("\r\n")
        if quoted := _QUOTED_CELL.fullmatch(cell):
            yield Row(number, [quoted[1].replace('""', '"')])
        elif len(lines) > 1:
            raise _make_quote_error(name, number, line)
        else:
            yield Row(number, [cell] if cell else [])
