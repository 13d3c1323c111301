"""Converts between the JSON of TensorFlow Serving's predict method and a model's columns."""

import base64
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from tf_sentiment.core.errors import UserError, check_choice, format_list
from tf_sentiment.core.run_format import DEFAULT_SIGNATURE, DETAILED_SIGNATURE
from tf_sentiment.datasets.table import MAX_TEXT_LENGTH
from tf_sentiment.tasks.schemas.base import Inputs
from tf_sentiment.tasks.task import Predictions

SIGNATURE_NAMES = (DEFAULT_SIGNATURE, DETAILED_SIGNATURE)
# Bounds a `detailed` response, in which every row has the length of the longest.
MAX_PADDED_CHARACTERS = MAX_TEXT_LENGTH


class PredictRequest(NamedTuple):
    inputs: Inputs
    signature_name: str
    is_row_format: bool


def _has_named_inputs(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() != {"b64"}


def _select_inputs(value: Any, names: Sequence[str], location: str) -> dict[str, Any]:
    """Returns `value` by input name. A model's only input may be unnamed."""
    if not _has_named_inputs(value):
        value = {names[0]: value}
    if value.keys() != set(names):
        raise UserError(f"{location} must be an object with exactly the keys {format_list(names)}.")
    return value


def _decode_string(value: Any, name: str, row_number: int) -> str:
    if isinstance(value, str):
        return value
    location = f"The request, row {row_number}: {name}"
    if not (isinstance(value, dict) and value.keys() == {"b64"} and isinstance(value["b64"], str)):
        raise UserError(f'{location} must be a string or {{"b64": STRING}}.')
    try:  # TensorFlow Serving also accepts base64 without its padding.
        encoded = value["b64"].rstrip("=")
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True).decode()
    except ValueError as error:
        raise UserError(f"{location} is not UTF-8 text in base64. Encode it again.") from error


def _read_rows(instances: Any, names: Sequence[str]) -> dict[str, list[Any]]:
    if not isinstance(instances, list) or not instances:
        raise UserError("'instances' must be a list of one or more rows.")
    rows = [_select_inputs(x, names, f"The request, row {i}") for i, x in enumerate(instances, 1)]
    return {name: [row[name] for row in rows] for name in names}


def _read_columns(inputs: Any, names: Sequence[str]) -> dict[str, list[Any]]:
    if _has_named_inputs(inputs):  # TensorFlow Serving ignores other keys in this format only.
        inputs = {name: inputs[name] for name in names if name in inputs}
    columns = _select_inputs(inputs, names, "'inputs'")
    for name, values in columns.items():
        if not isinstance(values, list) or not values:
            raise UserError(f"'inputs': {name} must be a list of one or more strings.")
    if len(set(map(len, columns.values()))) > 1:
        raise UserError(f"'inputs': the lists {format_list(names)} must have equal lengths.")
    return columns


def _check_padded_size(texts: list[str]) -> None:
    longest = max(map(len, texts))
    if len(texts) > 1 and len(texts) * longest > MAX_PADDED_CHARACTERS:
        raise UserError(
            f"The {DETAILED_SIGNATURE} signature pads {len(texts):,} texts to {longest:,} "
            f"characters each, which exceeds the limit of {MAX_PADDED_CHARACTERS:,} in total. "
            "Send fewer texts in each request."
        )


def parse_request(body: bytes, input_names: Sequence[str]) -> PredictRequest:
    """Raises `UserError` unless `body` holds one string per row for each of `input_names`."""
    try:
        content = orjson.loads(body)  # Rejects NaN, invalid UTF-8, surrogates and deep nesting.
    except orjson.JSONDecodeError as error:
        raise UserError(f"JSON Parse error: {error}.") from error
    if not isinstance(content, dict) or ("instances" in content) == ("inputs" in content):
        raise UserError("The body must be a JSON object with either 'instances' or 'inputs'.")
    signature_name = content.get("signature_name", "")
    if not isinstance(signature_name, str):
        raise UserError("'signature_name' must be a string.")
    signature_name = signature_name[:100] or DEFAULT_SIGNATURE
    check_choice("signature_name", signature_name, SIGNATURE_NAMES)
    if is_row_format := "instances" in content:
        columns = _read_rows(content["instances"], input_names)
    else:
        columns = _read_columns(content["inputs"], input_names)
    inputs = {
        name: [_decode_string(x, name, number) for number, x in enumerate(values, 1)]
        for name, values in columns.items()
    }
    if signature_name == DETAILED_SIGNATURE:
        _check_padded_size(inputs["text"])
    return PredictRequest(inputs, signature_name, is_row_format)


def _pad_rows(rows: list[Any]) -> list[Any]:
    """Pads rows from several batches to one shape with zeros, as the signature pads one batch."""
    shapes = [np.shape(row) for row in rows]
    if len(set(shapes)) == 1:
        return rows
    target = np.max(shapes, 0)
    return [
        np.pad(row, [(0, size) for size in target - shape]).tolist()
        for row, shape in zip(rows, shapes, strict=True)
    ]


def format_response(
    request: PredictRequest, predictions: Predictions, output_names: Collection[str]
) -> dict[str, Any]:
    """Returns the outputs in the format of `request`. A signature's only output is unnamed."""
    columns = {name: predictions[name] for name in output_names}
    if request.signature_name == DETAILED_SIGNATURE:
        columns = {name: _pad_rows(rows) for name, rows in columns.items()}
    key = "predictions" if request.is_row_format else "outputs"
    if len(columns) == 1:
        return {key: next(iter(columns.values()))}
    if not request.is_row_format:
        return {key: columns}
    rows = zip(*columns.values(), strict=True)
    return {key: [dict(zip(columns, row, strict=True)) for row in rows]}
