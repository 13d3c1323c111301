import csv
import datetime
import io
import json
import random

import openpyxl
import pandas as pd
import pytest

from tests.helpers import generate_edge_case_texts
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.readers import reader
from tf_sentiment.datasets.readers.reader import read_table
from tf_sentiment.datasets.table import MAX_TEXT_LENGTH
from tf_sentiment.datasets.writers import write_chunks, write_table

EDGE_CASES = ["NA", "null", "007", "1e3", "", " ", '"', 'a,"b";\tc|', "two\r\nlines", "=1+1", "-3"]
EDGE_CASES += ["<r><t>rich</t></r>", "{=A1}", "http://example.com"]


def create_frame(seed):
    texts = EDGE_CASES + generate_edge_case_texts(40, seed)
    return pd.DataFrame({"id": [f"{n:03d}" for n in range(len(texts))], "text": texts})


def read_cells(path, **options):
    return read_table(str(path), **options).cells.to_numpy().tolist()


@pytest.mark.parametrize("seed", range(24))
def test_cells_are_independent_of_separator_newline_and_encoding(seed, tmp_path):
    generator, expected = random.Random(seed), create_frame(seed)
    buffer = io.StringIO(newline="")
    newline = generator.choice(["\n", "\r\n", "\r"])
    writer = csv.writer(
        buffer, delimiter=generator.choice(",;\t|"), lineterminator=newline, quoting=csv.QUOTE_ALL
    )
    writer.writerows([expected.columns, *expected.to_numpy()])
    text = newline * generator.randrange(2) + buffer.getvalue() + newline * generator.randrange(3)
    path = tmp_path / "rows.csv"
    path.write_bytes(text.encode(generator.choice(["utf-8", "utf-8-sig", "utf-16"])))
    assert read_cells(path) == expected.to_numpy().tolist()


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet"])
@pytest.mark.parametrize("seed", range(3))
def test_exact_formats_round_trip(suffix, seed, tmp_path):
    write_table(create_frame(seed), tmp_path / f"out{suffix}")
    assert read_cells(tmp_path / f"out{suffix}") == create_frame(seed).to_numpy().tolist()


def test_exact_csv_round_trips(tmp_path):
    write_table(create_frame(0), tmp_path / "out.csv", exact_csv=True)
    assert (tmp_path / "out.csv").read_bytes().startswith(b"id,text")
    assert read_cells(tmp_path / "out.csv") == create_frame(0).to_numpy().tolist()


def test_excel_output_has_no_formulas(tmp_path):
    expected = create_frame(0)[: len(EDGE_CASES)]
    write_table(expected, tmp_path / "out.xlsx")
    assert read_cells(tmp_path / "out.xlsx") == expected.to_numpy().tolist()
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert "f" not in {cell.data_type for row in sheet for cell in row}


def test_csv_output_escapes_formulas_but_not_numbers(tmp_path):
    cells = ["=1+1", " +A1", "@home", "-x", "\tx", "-2", "+1.5", "a=b"]
    write_table(pd.DataFrame({"=head": cells}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith("\ufeff'=head".encode())
    assert read_cells(tmp_path / "out.csv") == [[f"'{x}"] for x in cells[:5]] + [
        [x] for x in cells[5:]
    ]


def test_row_numbers_match_spreadsheet(tmp_path):
    (tmp_path / "a.csv").write_text('\ntext,label\n"one\ntwo",1\n\nthree,0\n')
    assert read_table(str(tmp_path / "a.csv")).cells.index.tolist() == [3, 5]


@pytest.mark.parametrize("title", ["", "My posts,\n,\n", "sep=,\n", "My posts; March\n\n"])
def test_title_rows_are_skipped(title, tmp_path):
    (tmp_path / "a.csv").write_text(f"{title},text\n0,good\n1,bad\n")
    assert read_cells(tmp_path / "a.csv") == [["0", "good"], ["1", "bad"]]


@pytest.mark.parametrize("second_column", [["1", "0", "1"], ["", "a note", ""]])
def test_header_with_one_name_is_not_skipped(second_column, tmp_path):
    (tmp_path / "a.csv").write_text("text,\n" + "".join(f"good,{x}\n" for x in second_column))
    assert read_cells(tmp_path / "a.csv") == [["good", x] for x in second_column]


def test_json_values_become_text_and_keep_their_types_for_output(tmp_path):
    records = [{"text": "a", "label": 1}, {"text": None, "label": True}]
    (tmp_path / "a.json").write_text(json.dumps(records))
    table = read_table(str(tmp_path / "a.json"))
    assert table.cells.to_numpy().tolist() == [["a", "1"], ["", "true"]]
    assert table.records.to_dict("records") == records


def test_non_utf8_file_requires_encoding(tmp_path):
    (tmp_path / "a.csv").write_bytes("text,label\nok,1\n很好,1\n".encode("gbk"))
    with pytest.raises(UserError, match="a.csv, line 3: .*--encoding=gb18030"):
        read_cells(tmp_path / "a.csv")
    assert read_cells(tmp_path / "a.csv", encoding="gb18030")[1] == ["很好", "1"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\none, two,1\n", "row 2 does not fit"),
        ("a.csv", "text,label,note\na,1,\none, two,1,\nb,0,\n", "row 3 does not fit"),
        ("a.csv", "id,text\n1,a\n2,one\ntwo\n3,b\n", "row 4 does not fit"),
        ("a.txt", "7,1,good\n8,0,bad, very\n9,1,ok\n", "has no header row"),
        ("a.csv", 'text,label\n"open,1\nnext,0\n', "row 2: a quote opens a cell"),
        ("a.csv", "", "is empty"),
        ("a.xls", "x", "Save it as .xlsx"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2 is not one JSON object"),
        ("a.json", '["a"]', "one JSON object for each row"),
        ("a.xlsx", "text\na\n", "could not be read"),
    ],
)
def test_malformed_file_is_rejected(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        read_cells(tmp_path / name)


def test_text_over_length_limit_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_text(f"text\n{'a' * MAX_TEXT_LENGTH}\nb{'a' * MAX_TEXT_LENGTH}\n")
    with pytest.raises(UserError, match="a.csv, row 3: .*100,000 characters"):
        read_table(str(tmp_path / "a.csv")).get_texts("text")


def test_long_cells_do_not_change_global_csv_limit(tmp_path):
    default_limit = 131_072
    (tmp_path / "a.csv").write_text(f'text,note\ngood,"{"a" * (default_limit + 1)}"\n')
    assert read_cells(tmp_path / "a.csv") == [["good", "a" * (default_limit + 1)]]
    assert csv.field_size_limit() == default_limit


def test_failed_write_preserves_existing_output(tmp_path):
    (tmp_path / "out.xlsx").write_text("old")
    with pytest.raises(UserError, match="32,767 characters"):
        write_table(pd.DataFrame({"text": ["a" * 40_000]}), tmp_path / "out.xlsx")
    with pytest.raises(UserError, match="ends in .csv"):
        write_table(create_frame(0), tmp_path / "out.txt")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


EXPECTED = pd.DataFrame({"id": ["01", "02", "03"], "text": ['"Hi" all', "a, b, c; d", "好"]})


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    book.save(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(
            (f"{x}.json", EXPECTED.to_json(orient=x))
            for x in ("columns", "index", "split", "table")
        ),
        ("lists.json", json.dumps(EXPECTED.to_dict("list"), indent=2)),
        ("lines.json", EXPECTED.to_json(orient="records", lines=True)),
        (
            "plain.tsv",
            "".join("\t".join(x) + "\n" for x in [EXPECTED.columns, *EXPECTED.to_numpy()]),
        ),
        ("padded.csv", EXPECTED.to_csv(index=False).replace("\n", ",,\n") + ",,,\n,,,\n"),
        ("titled.csv", "Posts, March\n\n" + EXPECTED.to_csv(index=False, sep=";")),
    ],
)
def test_alternative_layouts_give_same_cells(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    actual = read_table(str(tmp_path / name)).cells.drop(columns="index", errors="ignore")
    assert actual.to_dict("list") == EXPECTED.to_dict("list")


def test_single_column_keeps_commas_and_empty_texts(tmp_path):
    (tmp_path / "a.csv").write_text('Text\ngood, really\n\nbad, sadly\n""\n\n\n')
    assert read_cells(tmp_path / "a.csv") == [["good, really"], [""], ["bad, sadly"], [""]]


def test_multiple_sheets_require_sheet_name(tmp_path):
    lines = [[None, "Posts"], [], *([None, *x] for x in [EXPECTED.columns, *EXPECTED.to_numpy()])]
    write_workbook(tmp_path / "a.xlsx", March=lines)
    assert read_cells(tmp_path / "a.xlsx") == EXPECTED.to_numpy().tolist()
    write_workbook(tmp_path / "a.xlsx", March=lines, April=[["text"], ["late"]])
    with pytest.raises(UserError, match="'March', 'April'.*a.xlsx#SHEET"):
        read_cells(tmp_path / "a.xlsx")
    assert read_cells(tmp_path / "a.xlsx#April") == [["late"]]


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_cell_types_round_trip(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_ROWS_PER_CHUNK", 1)
    cells = {"n": [None, 2], "x": [0.5, 1.5], "day": [datetime.datetime(2024, 1, 2)] * 2}
    cells |= {"flag": [True, False], "code": ["007", "1e3"]}
    write_table(pd.DataFrame(cells, dtype=object), tmp_path / f"in{suffix}")
    chunks = [x.typed_cells for x in reader.read_chunks(str(tmp_path / f"in{suffix}"))]
    write_chunks(lambda: chunks, StoragePath(tmp_path / f"out{suffix}"))
    actual = read_table(str(tmp_path / f"out{suffix}"))
    assert len(chunks) == 2 and actual.records.iloc[1].tolist() == [x[1] for x in cells.values()]
    assert actual.cells.iloc[0].tolist() == ["", "0.5", "2024-01-02", "true", "007"]


def test_lone_surrogate_round_trips_through_json(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "cut \\ud83d"}\n')
    table = read_table(str(tmp_path / "a.jsonl"))
    write_table(table.typed_cells, tmp_path / "b.jsonl")
    assert table.cells.text.tolist() == ["cut ?"]
    assert (tmp_path / "b.jsonl").read_text() == (tmp_path / "a.jsonl").read_text()
