"""Reads the demo page's form, and words a reader's errors in terms of that form's controls."""

import dataclasses
import itertools
import re
import tempfile
from pathlib import Path

import pandas as pd

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.datasets.columns import TEXT, find_columns
from tf_sentiment.datasets.readers.reader import read_chunks, read_table

MAX_ROWS = 200
ENCODINGS = {
    "utf-8": "UTF-8",
    "gb18030": "GB18030 (Simplified Chinese)",
    "big5": "Big5 (Traditional Chinese)",
    "cp932": "Shift JIS (Japanese)",
    "cp949": "EUC-KR (Korean)",
    "cp1252": "Windows-1252 (Western European)",
    "cp1250": "Windows-1250 (Central European)",
    "cp1251": "Windows-1251 (Cyrillic)",
    "utf-16-le": "UTF-16",
}
# For each flag that a reader's error may name: the label of its control, and the page's remedy.
_CONTROLS = {
    "encoding": ("Encoding", "Select the file's encoding under “Encoding”."),
    "column_names": (
        "Column names",
        "If the file has no header row, enter a different name for each column under "
        "“Column names”, such as {names}.",
    ),
    "text_column": ("Text column", "Enter one of {columns} under “Text column”."),
}
_FLAG = re.compile(rf"--({'|'.join(_CONTROLS)})(?:=.*(?= has ))?")


@dataclasses.dataclass(frozen=True)
class FormFields:
    text: str = ""
    encoding: str = "utf-8"
    text_column: str = ""
    column_names: str = ""
    sheet: str = ""


def _reword_error(message: str, columns: list[str]) -> str:
    """Keeps the first sentence, which is the cause, and replaces a remedy that names a flag."""
    message = re.sub(r"as in Your file\S*#SHEET", "by entering it under “Sheet”", message)
    flags = [flag for flag in _CONTROLS if f"--{flag}" in message]
    if not flags:
        return message
    cause = _FLAG.sub(lambda match: f"“{_CONTROLS[match[1]][0]}”", message.partition(". ")[0])
    suggestion = re.search(r"(?:as in|pass) --column_names=(\S+)", message)
    values = {
        "names": suggestion[1] if suggestion else "text,label",
        "columns": format_list(map(repr, columns), 50),
    }
    return " ".join([f"{cause}.", *(_CONTROLS[flag][1].format(**values) for flag in flags)])


def read_uploaded_texts(file_name: str, content: bytes, fields: FormFields) -> pd.Series:
    """Returns the texts by row number. Only the extensions of `file_name` reach the file system."""
    suffix = "".join(re.findall(r"(?:\.[A-Za-z\d]{1,10}){1,2}\Z", file_name[-30:]))
    encoding = fields.encoding if fields.encoding in ENCODINGS else FormFields.encoding
    columns: list[str] = []
    try:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / f"Your file{suffix}"
            path.write_bytes(content)
            has_sheet = fields.sheet.isprintable() and suffix.lower().endswith((".xlsx", ".xlsm"))
            file = f"{path}#{fields.sheet[:100]}" if fields.sheet and has_sheet else str(path)
            sizes = (len(x.cells) for x in read_chunks(file, encoding, fields.column_names))
            if any(row_count > MAX_ROWS for row_count in itertools.accumulate(sizes)):
                raise UserError(f"The page takes up to {MAX_ROWS} rows. Split the file.")
            table = read_table(file, encoding, fields.column_names)
        if table.cells.empty:
            raise UserError(f"{table.name} has no rows. Check the file.")
        columns = list(table.cells)
        return table.get_texts(find_columns(table, [TEXT], {TEXT.flag: fields.text_column})["text"])
    except UserError as error:
        raise UserError(_reword_error(str(error), columns)) from error
