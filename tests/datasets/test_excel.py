"""Formulas, error cells and escaped characters in Excel workbooks."""

import zipfile

import openpyxl
import pytest
import xlsxwriter

from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets.columns import TEXT, find_columns
from tf_sentiment.datasets.readers.reader import read_table

NO_VALUE = "holds a formula with no saved value"


def write_with_openpyxl(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


def write_with_xlsxwriter(path, rows, **options):
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)


def replace_in_xml(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in content for content in members.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))


@pytest.mark.parametrize("write_workbook", [write_with_openpyxl, write_with_xlsxwriter])
def test_uncached_formulas_are_invalid_cells(write_workbook, tmp_path):
    rows = [["raw", "text"], ["the tea was cold", "=TRIM(A2)"], [None, "=TRIM(A3)"]]
    write_workbook(tmp_path / "a.xlsx", rows)
    table = read_table(str(tmp_path / "a.xlsx"))
    assert table.cells["text"].tolist() == ["", ""]
    assert table.invalid_cells["text"].tolist() == [f"B2 {NO_VALUE}", f"B3 {NO_VALUE}"]
    assert find_columns(table, [TEXT], {}) == {"text": "text"}


def test_cached_zero_and_empty_string_are_values(tmp_path):
    path = tmp_path / "a.xlsx"
    write_with_xlsxwriter(path, [["text", "label"], ["cold", "=1-1"], ["hot", '=""']])
    replace_in_xml(path, b' fullCalcOnLoad="1"', b"")
    replace_in_xml(path, b'><f>""</f><v>0</v>', b' t="str"><f>""</f><v></v>')
    table = read_table(str(path))
    assert table.cells["label"].tolist() == ["0", ""]
    assert table.invalid_cells["label"].tolist() == ["", ""]


def test_error_cells_are_invalid_and_keep_their_code_for_output(tmp_path):
    write_with_openpyxl(tmp_path / "a.xlsx", [["text", "label"], ["#NAME?", 1], ["ok", "#N/A"]])
    table = read_table(str(tmp_path / "a.xlsx"))
    assert table.cells.to_numpy().tolist() == [["", "1"], ["ok", ""]]
    assert table.records.to_numpy().tolist() == [["#NAME?", 1], ["ok", "#N/A"]]
    expected = [["A2 holds the error #NAME?", ""], ["", "B3 holds the error #N/A"]]
    assert table.invalid_cells.to_numpy().tolist() == expected


def test_error_cell_in_header_is_reported(tmp_path):
    write_with_openpyxl(tmp_path / "a.xlsx", [["text", "#REF!"], ["ok", 1]])
    with pytest.raises(UserError, match="header row, B1 holds the error #REF!"):
        read_table(str(tmp_path / "a.xlsx"))


@pytest.mark.parametrize("has_inline_strings", [False, True])
def test_strings_are_unescaped_once(has_inline_strings, tmp_path):
    path, texts = tmp_path / "a.xlsx", ["a_x000D_b", "a\rb", "x005F_", "_x005F_", "#N/A"]
    rows = [[text] for text in ("text", *texts, "EMOJI")]
    write_with_xlsxwriter(path, rows, constant_memory=has_inline_strings)
    replace_in_xml(path, b"EMOJI", b"_xD83D__xDE0D_")
    assert read_table(str(path)).cells["text"].tolist() == [*texts, "😍"]
