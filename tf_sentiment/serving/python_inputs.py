"""Converts the arguments of `Predictor.predict` to columns of strings."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import pandas as pd

from tf_sentiment.core.errors import UserError, summarize_error
from tf_sentiment.datasets.columns import find_columns
from tf_sentiment.datasets.table import Table, convert_to_text
from tf_sentiment.tasks.schemas.base import Inputs, Schema

INPUT_NAME = "The input"
_UNORDERED_OR_BINARY = (Set, Mapping, pd.DataFrame, bytes, bytearray)


def _read_frame(schema: Schema, data: pd.DataFrame | Mapping[str, Any], skip: Set[str]) -> Inputs:
    """Finds the columns as in a file. A missing value is a blank text, as an empty cell is."""
    is_one_row = isinstance(data, Mapping) and all(map(pd.api.types.is_scalar, data.values()))
    try:
        frame = pd.DataFrame([dict(data)] if is_one_row else data).rename(columns=str)
    except (ValueError, TypeError) as error:
        raise UserError(f"{INPUT_NAME} is not a table ({summarize_error(error)}).") from error
    if frame.columns.has_duplicates:
        raise UserError(f"{INPUT_NAME} has two columns of one name. Pass the column of texts.")
    frame = frame.reset_index(drop=True)
    specs = [spec for spec in schema.INPUTS if spec.name not in skip]
    try:
        columns = find_columns(Table(INPUT_NAME, convert_to_text(frame)), specs, {}, schema.columns)
    except UserError as error:
        names = " and ".join(repr(schema.columns[spec.name]) for spec in specs)
        raise UserError(
            f"{INPUT_NAME} has the columns {list(frame.columns)}, and this model reads {names}. "
            "Rename the columns, or pass the column of texts itself."
        ) from error
    return {
        name: ["" if pd.isna(cell) is True else cell for cell in frame[column].tolist()]
        for name, column in columns.items()
    }


def _read_sequence(name: str, values: Any, row_count: int) -> list[Any]:
    if isinstance(values, str):
        return [values] * row_count
    if isinstance(values, Iterable) and not isinstance(values, _UNORDERED_OR_BINARY):
        try:
            return list(values)
        except TypeError:  # An array with no axes.
            pass
    raise UserError(f"{name} is of type {type(values).__name__}. Give a string or a list of them.")


def read_arguments(schema: Schema, texts: Any, **other_inputs: Any) -> Inputs:
    """Returns the model's inputs. An input that is `None` may come from a column of `texts`."""
    others = {name: values for name, values in other_inputs.items() if values is not None}
    if isinstance(texts, pd.DataFrame | Mapping):
        columns = _read_frame(schema, texts, others.keys())
    else:
        columns = {"text": _read_sequence("text", texts, 1)}
    row_count = len(columns["text"])
    columns |= {name: _read_sequence(name, x, row_count) for name, x in others.items()}
    expected = [spec.name for spec in schema.INPUTS]
    if set(columns) != set(expected):
        raise UserError(f"This model takes {' and '.join(expected)}, not {' and '.join(columns)}.")
    for name, column in columns.items():
        if len(column) != row_count:
            raise UserError(
                f"Give one {name} for all {row_count} texts or one each, not {len(column)}."
            )
        for row, value in enumerate(column, 1):
            if not isinstance(value, str):
                raise UserError(f"{INPUT_NAME}, row {row}: {name} is {value!r:.80}. Give a string.")
    return schema.normalize_inputs(columns)
