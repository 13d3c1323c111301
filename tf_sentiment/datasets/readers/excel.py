"""Reads the rows of an Excel workbook's sheet."""

import contextlib
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.datasets.readers.header_detection import InvalidCell, Row

MAX_UNPACKED_BYTES, MAX_CELLS = 500_000_000, 50_000_000


class _WorkbookReader(ExcelReader):
    def read_strings(self) -> None:
        """Keeps shared strings escaped. openpyxl deletes `x005F_`, so they would unescape twice."""
        if (entry := self.package.find(SHARED_STRINGS)) is not None:
            with self.archive.open(entry.PartName[1:]) as source:
                for _, node in iterparse(source):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(node).content)
                        node.clear()

    def is_uncalculated(self) -> bool:
        """Returns whether the writer, a library such as XlsxWriter, requested a calculation."""
        workbook_xml = self.archive.read(self.parser.workbook_part_name)
        return bool(re.search(rb'fullCalcOnLoad="(1|true)"', workbook_xml))


class _SheetParser(WorkSheetParser):
    """openpyxl's public API gives a cell's formula or its cached value, never both."""

    def parse_cell(self, element: Any) -> dict[str, Any]:
        return super().parse_cell(element) | {"has_formula": element.find(FORMULA_TAG) is not None}


def _get_value(cell: dict[str, Any], is_uncalculated: bool) -> Any:
    value = cell["value"]
    is_error = cell["data_type"] == "e"
    # A cached empty string has the type `str`. XlsxWriter caches 0 for every formula.
    is_missing = (value is None and cell["data_type"] != "str") or (is_uncalculated and value == 0)
    if is_error or (cell["has_formula"] and is_missing):
        coordinate = f"{get_column_letter(cell['column'])}{cell['row']}"
        if is_error:
            return InvalidCell(f"{coordinate} holds the error {value}", value)
        return InvalidCell(f"{coordinate} holds a formula with no saved value")
    if isinstance(value, str) and "_x" in value:
        # Each `_xD83D_` is a UTF-16 code unit, so surrogate pairs must be joined.
        return unescape(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


def _parse_sheet(reader: _WorkbookReader, sheet: Any) -> Iterator[Row]:
    """Yields the rows that have a value, whatever dimensions the sheet declares."""
    book, is_uncalculated = reader.wb, reader.is_uncalculated()
    with sheet._get_source() as source:
        parser = _SheetParser(
            source,
            reader.shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        for number, cells in parser.parse():
            values = {cell["column"]: _get_value(cell, is_uncalculated) for cell in cells}
            if columns := [column for column, value in values.items() if value is not None]:
                yield Row(number, list(map(values.get, range(1, max(columns) + 1))))


def _choose_sheet(reader: _WorkbookReader, name: str, requested: str) -> Any:
    sheets = reader.wb.worksheets
    visible = [x for x in sheets if x.sheet_state == "visible" and any(_parse_sheet(reader, x))]
    matches = [sheet for sheet in sheets if sheet.title == requested] if requested else visible
    if not requested and not visible:
        raise UserError(f"{name} is empty. Check the file.")
    if len(matches) != 1:
        titles = format_list(repr(sheet.title) for sheet in visible)
        raise UserError(f"{name} has the sheets {titles}. Select one, as in {name}#SHEET.")
    return matches[0]


def read_rows(path: Path, name: str, sheet: str) -> Iterator[Row]:
    """Yields every row. A formula gives its cached value, or an `InvalidCell` if it has none."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > MAX_UNPACKED_BYTES:
        raise UserError(
            f"{name} unpacks to {size / 1e6:,.0f} MB, over the limit of "
            f"{MAX_UNPACKED_BYTES / 1e6:,.0f} MB for a workbook. Save it as CSV."
        )
    reader = _WorkbookReader(path, read_only=True, data_only=True)
    with contextlib.closing(reader.archive):
        with warnings.catch_warnings(action="ignore"):  # About styles, which are not read.
            reader.read()
        cell_count = previous_number = 0
        for row in _parse_sheet(reader, _choose_sheet(reader, name, sheet)):
            cell_count += len(row.cells) + row.number - previous_number - 1
            if cell_count > MAX_CELLS:
                raise UserError(
                    f"{name} spans more than the limit of {MAX_CELLS:,} cells. Save it as CSV."
                )
            yield from (Row(number, []) for number in range(previous_number + 1, row.number))
            yield row
            previous_number = row.number
