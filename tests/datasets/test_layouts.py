"""Missing headers, plain text, stray quotes, compression, directories and unsupported formats."""

import csv
import gzip
import json
import random
import re
import zipfile

import pandas as pd
import pyarrow
import pytest

from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets.columns import TEXT, find_columns
from tf_sentiment.datasets.readers import decompression
from tf_sentiment.datasets.readers.reader import hash_file, read_table

TEXTS = [f"the kettle broke after {n} days" for n in range(12)]
LABELS = ["bad", "good"] * 6
FRAME = pd.DataFrame({"text": TEXTS, "label": LABELS})


@pytest.fixture
def read_file(tmp_path):
    def write_and_read(name, content, column_names=""):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(str(tmp_path / name), column_names=column_names)

    return write_and_read


def format_rows(template):
    rows = enumerate(zip(TEXTS, LABELS, strict=True))
    return "".join(template.format(n=n, bit=n % 2, text=x, label=y) + "\n" for n, (x, y) in rows)


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.tsv", "{text}\t{bit}"),
        ("a.txt", "{text}\t{bit}"),
        ("a.txt", "{text};{label}"),
        ("a.txt", "{bit},{text}"),
        ("a.csv", "{label},{text}"),
        ("a.csv", "{n},{text}"),
        ("a.csv", "s00{n},{text}"),
        ("a.csv", "user_{n},{text}"),
        ("a.csv", "{text}"),
        ("a.tsv", "{text}\t{n},2{bit}\tedqw{label}"),
        ("a.csv", '"0","146781{n}","Mon Apr 06 22:19:4{bit} PDT 2009","NONE","u{n}","{text}"'),
    ],
)
def test_missing_header_is_reported_with_names_that_keep_every_row(name, template, read_file):
    content = format_rows(template)
    with pytest.raises(UserError, match="no header row") as error:
        find_columns(read_file(name, content), [TEXT], {})
    column_names = re.search(r"--column_names=(\S+)", str(error.value))[1]
    table = read_file(name, content, column_names)
    assert table.cells["text"].tolist() == TEXTS
    assert table.cells.index[0] == 1


@pytest.mark.parametrize("first_row", ["Love it,neutral", "What a fine kettle,joy", "Love it,NA"])
def test_first_row_with_a_unique_label_is_not_a_header(first_row, read_file):
    with pytest.raises(UserError, match="no header row"):
        find_columns(
            read_file("a.csv", f"{first_row}\n{format_rows('{text},{label}')}"), [TEXT], {}
        )


@pytest.mark.parametrize("title", ["", "Reviews\n\n"])
@pytest.mark.parametrize(
    "header", ["Tekst,Oordeel", "How was it?,Mood", "Tell us about it,Did you like the kettle"]
)
def test_header_without_known_names(title, header, read_file):
    table = read_file("a.csv", f"{title}{header}\n{format_rows('{text},{label}')}")
    assert table.cells[find_columns(table, [TEXT], {})["text"]].tolist() == TEXTS


def test_workbook_without_header(tmp_path):
    FRAME.to_excel(tmp_path / "a.xlsx", header=False, index=False)
    with pytest.raises(UserError, match="no header row.*--column_names=text,label"):
        read_table(str(tmp_path / "a.xlsx"))
    table = read_table(str(tmp_path / "a.xlsx"), column_names="text,label")
    assert table.cells.to_dict("list") == FRAME.to_dict("list")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", FRAME.to_csv(index=False)),
        ("a.csv", FRAME[["label", "text"]].to_csv(index=False)),
        ("a.csv", FRAME.text.to_csv(index=False)),
        ("a.csv", FRAME.text.to_csv(index=False, header=False)),
        ("a.txt", format_rows("{text}")),
        ("a.jsonl", FRAME.to_json(orient="records", lines=True)),
    ],
)
def test_column_names_do_not_override_header(name, content, read_file):
    assert read_file(name, content, "text,label").cells["text"].tolist() == TEXTS


@pytest.mark.parametrize(
    ("column_names", "message"), [("a,b,c", "2 columns, but .* has 3"), ("a,a", "repeated name")]
)
def test_invalid_column_names(column_names, message, read_file):
    with pytest.raises(UserError, match=message):
        read_file("a.csv", format_rows("{text},{label}"), column_names)


def test_repeated_names_and_repeated_header_rows(read_file):
    cells = read_file("a.csv", ("text,note,note,\n" + format_rows("{text},a,b,c")) * 2).cells
    assert list(cells) == ["text", "note", "note.1", "Unnamed: 3"]
    assert cells["text"].tolist() == TEXTS * 2


@pytest.mark.parametrize("seed", range(30))
def test_txt_has_one_text_per_line(seed, read_file):
    generator = random.Random(seed)
    words = ["good", "Bad,", '"slow', 'tea"', '"so"', "hot;", "1,000", "|", "好，", "it's", "5"]
    lines = [
        " ".join(generator.choices(words, k=generator.randint(1, 6)))
        for _ in range(generator.randint(1, 20))
    ]
    header = generator.choice(["", "text\n"])
    assert read_file("a.txt", header + "\n".join(lines)).cells["text"].tolist() == lines


def test_single_column_csv_keeps_commas_and_quotes(read_file):
    content = 'Answer\nCheap, and hot\n"Mild" it is not\n"two\nlines, ""quoted"""\nSlow, cold\n'
    expected = ["Cheap, and hot", '"Mild" it is not', 'two\nlines, "quoted"', "Slow, cold"]
    assert read_file("a.csv", content).cells["Answer"].tolist() == expected


@pytest.mark.parametrize("seed", range(40))
def test_stray_quotes_never_merge_rows(seed, read_file):
    generator = random.Random(seed)
    header, template = generator.choice(
        [
            ("text,label", "{text},{label}"),
            ("label;text", "{bit};{text}"),
            ("id,text", "{n},{text}"),
            ("author,text", "Ida Moss{n},{text}"),
            ("id,text,label", "s{n},{text},{label}"),
        ]
    )
    first, last = sorted(generator.sample(range(len(TEXTS)), 2))
    content = format_rows(template).replace(TEXTS[first], f'"{TEXTS[first]}')
    content = content.replace(TEXTS[last], f'{TEXTS[last]}"')
    with pytest.raises(UserError, match=f"row {first + 2}: a stray quote"):
        read_file("a.csv", f"{header}\n{content}")


@pytest.mark.parametrize("order", [["text", "label"], ["label", "text"], ["id", "text"]])
def test_multiline_texts_with_commas_are_read(order, read_file):
    texts = ["Well, it broke\nagain, sadly", "good, bad\nbad, good", "Hi,\n\nno.\nThanks, Jo"] * 4
    frame = FRAME.assign(text=texts, id=range(12))[order]
    content = frame.to_csv(index=False, quoting=csv.QUOTE_MINIMAL)
    assert read_file("a.csv", content).cells["text"].tolist() == texts


def test_backslash_escaped_quotes_are_named(read_file):
    with pytest.raises(UserError, match="row 3 has backslash-escaped quotes"):
        read_file("a.csv", 'text,label\nfine,1\n"a \\"bargain\\", no",0\n')


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.csv.zip"])
def test_compressed_csv(name, tmp_path):
    FRAME.to_csv(tmp_path / name, index=False)
    assert read_table(str(tmp_path / name)).cells.to_dict("list") == FRAME.to_dict("list")


def test_compressed_json_lines(read_file):
    content = FRAME.to_json(orient="records", lines=True).encode()
    table = read_file("a.jsonl.zst", pyarrow.compress(content, "zstd", asbytes=True))
    assert table.cells.to_dict("list") == FRAME.to_dict("list")


def test_compressed_json_array(read_file):
    table = read_file("a.json.gz", gzip.compress(FRAME.to_json(orient="records").encode()))
    assert table.cells.to_dict("list") == FRAME.to_dict("list")


def test_invalid_compressed_files(read_file, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="a.csv.gz could not be decompressed"):
        read_file("a.csv.gz", gzip.compress(FRAME.to_csv().encode())[:-20])
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("train.csv", "text\na")
        archive.writestr("test.csv", "text\nb")
    with pytest.raises(UserError, match="holds 2 files .train.csv, test.csv"):
        read_table(str(tmp_path / "a.zip"))
    monkeypatch.setattr(decompression, "MAX_DECOMPRESSED_BYTES", 2_000_000)
    with pytest.raises(UserError, match="limit of 2 MB"):
        read_file("a.csv.gz", gzip.compress(b"a" * 4_000_000))


def test_class_directories(tmp_path):
    root = tmp_path / "train"
    contents = {"pos/1.txt": "good,\nreally\n", "neg/1.txt": "bad", "neg/.hidden.txt": "x"}
    for name, content in (contents | {".cache/1.txt": "x", "README": "x"}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    expected = [["neg/1.txt", "bad", "neg"], ["pos/1.txt", "good,\nreally", "pos"]]
    assert read_table(str(root)).cells.to_numpy().tolist() == expected

    original_digest = hash_file(str(root))
    (root / "neg/1.txt").rename(root / "pos/2.txt")
    assert hash_file(str(root)) != original_digest
    with pytest.raises(UserError, match="nested directory train/neg"):
        read_table(str(tmp_path))
    with pytest.raises(UserError, match="without .txt files in class subdirectories"):
        read_table(str(root / "pos"))
    (root / "unsup").mkdir()
    with pytest.raises(UserError, match="'unsup', which is not a class"):
        read_table(str(root))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "__label__1 fine tea\n", "fastText"),
        ("a.xml", "<rows/>", "XML"),
        ("a.txt", "<reviews>\n<review>fine</review>\n</reviews>", "XML"),
        ("a.csv", FRAME.to_json(orient="records", indent=2), "JSON"),
        ("a.json", json.dumps([{"data": {"text": "a"}, "annotations": []}]), "Label Studio"),
        ("a.csv", b"PK\x03\x04\x14\x00", "Excel workbook"),
        ("a.csv", FRAME.to_parquet(), "Parquet"),
        ("a.tar.gz", gzip.compress(b"a"), ".tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_unsupported_format_is_named(name, content, cause, read_file):
    with pytest.raises(UserError, match=f"{cause}.*Supported formats: CSV"):
        read_file(name, content)


def test_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    assert read_table("~/a.csv").cells["text"].tolist() == TEXTS
