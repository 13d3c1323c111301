"""Validates the keyword arguments of the Python API. Does not import TensorFlow."""

import dataclasses
import numbers
import os
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from tf_sentiment.core.errors import UserError, check_choice
from tf_sentiment.settings import SpanSettings, ValidatedSettings, override_default, setting

# For each field type: the type that converts to it without loss, and its description.
_ACCEPTED_TYPES: dict[type, tuple[type, str]] = {
    bool: (bool, "True or False"),
    int: (numbers.Integral, "an integer"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationSettings(ValidatedSettings):
    """Evaluation."""

    output_dir: str = setting("", "Directory for the report, the metrics and the predictions.")
    compare: str = setting("", "A second run directory, for a paired test.")
    evidence: bool = setting(False, "Also measure the effect of deleting the evidence.")
    text_column: str = override_default(SpanSettings, "text_column", "")
    label_column: str = override_default(SpanSettings, "label_column", "")
    sentiment_column: str = override_default(SpanSettings, "sentiment_column", "")
    encoding: str = override_default(SpanSettings, "encoding", "utf-8")
    column_names: str = override_default(SpanSettings, "column_names", "")
    skip_bad_rows: bool = override_default(SpanSettings, "skip_bad_rows", False)


def get_value_type(field: dataclasses.Field[Any]) -> type:
    """Returns `int` for a field of type `int` or `int | None`."""
    return typing.cast(type, (typing.get_args(field.type) or [field.type])[0])


def convert_value(name: str, value: Any, value_type: type) -> Any:
    """Returns `value` as a built-in `value_type`. Accepts paths and NumPy scalars."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    accepted_type, description = _ACCEPTED_TYPES[value_type]
    if not isinstance(value, accepted_type) or isinstance(value, bool) != (value_type is bool):
        shown = f" ({value!r:.80})" if isinstance(value, str | numbers.Number) else ""
        raise UserError(f"{name} must be {description}, not {type(value).__name__}{shown}.")
    return value_type(value)


def convert_keywords(
    settings_type: type[ValidatedSettings],
    keywords: Mapping[str, Any],
    other_names: Iterable[str] = (),
) -> dict[str, Any]:
    """Returns `keywords` as values for `settings_type`. `None` selects a field's default.

    `other_names` are the caller's other parameters, which the error for an unknown keyword lists.
    """
    fields, values = settings_type.__dataclass_fields__, {}
    for name, value in keywords.items():
        check_choice("keyword", name, [*fields, *other_names])
        default, value_type = fields[name].default, get_value_type(fields[name])
        values[name] = default if value is None else convert_value(name, value, value_type)
    return values
