"""Reads the rows of JSON lines, and of a JSON document in any of pandas' layouts."""

import json
from collections.abc import Iterator
from typing import IO, Any

from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets.readers.formats import make_format_error
from tf_sentiment.datasets.readers.header_detection import Row

SUFFIXES = (".jsonl", ".ndjson", ".json")


def _parse_lines(text: IO[str], name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for line_number, line in enumerate(text, 1):
        if line.strip():
            try:
                record = json.loads(line)
            except ValueError:
                record = None
            if not isinstance(record, dict):
                raise UserError(f"{name}, line {line_number} is not one JSON object. Fix it.")
            yield line_number, record


def _is_list_of(values: Any, item_type: type) -> bool:
    return isinstance(values, list) and all(isinstance(value, item_type) for value in values)


def _extract_records(document: Any, name: str) -> list[dict[str, Any]]:
    if _is_list_of(document, dict):  # orient="records"
        return document
    if not isinstance(document, dict):
        raise UserError(f"{name} must hold one JSON object for each row, in a list or per line.")
    values = list(document.values())
    record_lists = [value for value in values if value and _is_list_of(value, dict)]
    if "columns" in document and _is_list_of(document.get("data"), list):  # orient="split"
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    if len(record_lists) == 1:  # orient="table", or another wrapper object.
        return record_lists[0]
    if _is_list_of(values, list):  # One list per column.
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if not _is_list_of(values, dict):
        return [document]
    if all(key.isdigit() for key in document):  # orient="index"
        return values
    row_keys = {key: None for cells in values for key in cells}  # orient="columns"
    return [{column: cells.get(key) for column, cells in document.items()} for key in row_keys]


def read_rows(text: IO[str], name: str, suffix: str) -> tuple[list[str], Iterator[Row]]:
    """Returns the union of the records' keys, and the rows with one cell per key."""
    lines = filter(None, map(str.strip, text))
    first, second = next(lines, ""), next(lines, "")
    is_json_lines = suffix != ".json" or (first.startswith("{") and first.endswith("}") and second)
    text.seek(0)
    records = [] if is_json_lines else _extract_records(json.load(text), name)

    def iterate_records() -> Iterator[tuple[int, dict[str, Any]]]:
        text.seek(0)
        return _parse_lines(text, name) if is_json_lines else enumerate(records, 1)

    keys = list({key: None for _, record in iterate_records() for key in record})
    if not keys:
        raise UserError(f"{name} is empty. Check the file.")
    if "data" in keys and {"annotations", "completions"} & set(keys):
        cause = "is a Label Studio export with nested annotations"
        raise make_format_error(name, cause, "Export it as CSV or JSON-MIN")
    return keys, (Row(number, list(map(record.get, keys))) for number, record in iterate_records())
