"""Recognizes unsupported file formats, so that none is misread as delimited text."""

import re
from collections.abc import Sequence
from pathlib import Path

from tf_sentiment.core.errors import UserError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_SUPPORTED_FORMATS = (
    "Supported formats: CSV, TSV, .txt with one text per line, JSON lines (.jsonl), .json, Excel "
    "(.xlsx) and Parquet, each also as .gz, .bz2, .xz, .zst or .zip, and a directory with one "
    "subdirectory of .txt files per class."
)
_RESAVE = "Save it as .xlsx or .csv"
_UNSUPPORTED_SUFFIXES = (
    *(".xls", ".xlsb", ".ods", ".numbers", ".doc", ".docx", ".odt", ".rtf", ".pdf"),
    *(".xml", ".html", ".htm", ".yaml", ".yml", ".arff", ".conll", ".conllu"),
    *(".arrow", ".feather", ".orc", ".avro", ".pkl", ".pickle", ".npy", ".npz", ".h5"),
    *(".tfrecord", ".db", ".sqlite", ".sav", ".dta", ".rds"),
)
_ARCHIVE_SUFFIXES = (".tar", ".tgz", ".7z", ".rar")
# A file's first bytes, the format that they indicate, and the suffixes that this format may have.
_SIGNATURES = (
    (b"PK\x03\x04", "an Excel workbook or ZIP archive", (*WORKBOOK_SUFFIXES, ".zip")),
    (b"PAR1\x15", "Parquet", (".parquet",)),
    (b"\x1f\x8b", "gzip data", (".gz",)),
    (b"\xfd7zXZ", "xz data", (".xz",)),
    (b"\x28\xb5\x2f\xfd", "Zstandard data", (".zst",)),
    (b"\xd0\xcf\x11\xe0", "an .xls or password-protected Office file", ()),
    (b"%PDF-", "a PDF document", ()),
    (b"SQLite format 3\x00", "an SQLite database", ()),
)
_TEXT_LAYOUTS = (
    (r'(\[\s*)?\{\s*"[^"\n]*"\s*:', "JSON", "Rename it to end in .json"),
    (r"(?i)<(\?xml|!doctype|html)|<[\w:]+[^<>]*>\s*\n\s*<\w", "XML or HTML", _RESAVE),
    (r"__label__\S+ ", "fastText's `__label__` format", "Convert it to text and label columns"),
    (r"(?i)(%.*\s+)*+@relation\s", "Weka's ARFF format", _RESAVE),
    (r"\(\d \(\d ", "Stanford Sentiment Treebank parse trees", "Use its sentence-level TSV files"),
    (r"version https://git-lfs", "a Git LFS pointer instead of data", "Run `git lfs pull`"),
    (r"(?s).{0,3}\x00.\x00.\x00", "binary data or UTF-16", "For UTF-16, pass --encoding=utf-16-le"),
)


def make_format_error(name: str, cause: str, remedy: str) -> UserError:
    return UserError(f"{name} {cause}. {remedy}. {_SUPPORTED_FORMATS}")


def check_file_type(path: Path, name: str) -> None:
    """Raises an error if the suffix is unsupported or contradicts the file's first bytes."""
    suffix = path.suffix.lower()
    if suffix in _ARCHIVE_SUFFIXES:
        raise make_format_error(name, f"is a {suffix} archive", "Extract it first")
    if suffix in _UNSUPPORTED_SUFFIXES:
        cause = f"is in the unsupported format {suffix[1:].upper()}"
        raise make_format_error(name, cause, _RESAVE)
    with path.open("rb") as file:
        first_bytes = file.read(16)
    for signature, description, suffixes in _SIGNATURES:
        if first_bytes.startswith(signature) and suffix not in suffixes:
            remedy = f"Rename it to end in {suffixes[0]}" if suffixes else _RESAVE
            raise make_format_error(name, f"is {description}, despite its extension", remedy)


def check_text_layout(lines: Sequence[str], name: str) -> None:
    """Raises an error if a file's first `lines` are in a format other than delimited text."""
    start = "".join(line[:1000] for line in lines).lstrip()
    for pattern, description, remedy in _TEXT_LAYOUTS:
        if re.match(pattern, start):
            raise make_format_error(name, f"holds {description}, not delimited text", remedy)
