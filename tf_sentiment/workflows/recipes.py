"""Finds and parses the shipped recipes, which are flagfiles. Does not import TensorFlow.

Parsing uses a `FlagValues` that the caller owns, never absl's global one.
"""

import dataclasses
import itertools
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import flags

from tf_sentiment.core.errors import UserError, check_choice
from tf_sentiment.settings import JSON_FLAG_SUFFIX, ValidatedSettings
from tf_sentiment.workflows.keywords import get_value_type

# Located by path, since a user's own `experiments` package may shadow the installed one.
RECIPES_DIRECTORY = Path(__file__).parents[2] / "experiments/recipes"
_DEFINE_FUNCTIONS: dict[type, Callable[..., Any]] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def define_flag(flag_values: flags.FlagValues, field: dataclasses.Field[Any]) -> None:
    choices = field.metadata.get("choices")
    text = (f"<{'|'.join(choices)}>: " if choices else "") + field.metadata["help"]
    define = _DEFINE_FUNCTIONS[get_value_type(field)]
    define(field.name, field.default, text, flag_values=flag_values)


def _decode_json_flag(argument: str) -> str:
    match = re.fullmatch(rf"(--\w+){JSON_FLAG_SUFFIX}=(.*)", argument)
    try:
        return f"{match[1]}={json.loads(match[2])}" if match else argument
    except ValueError as error:
        raise UserError(f"{argument}: the value is not JSON. Put it in double quotes.") from error


def parse_arguments(flag_values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    """Sets `flag_values`, and returns those that `arguments` or their flagfiles name."""
    try:
        expanded = flag_values.read_flags_from_files(arguments)
        positional = flag_values(["", *map(_decode_json_flag, expanded)])[1:]
    except flags.Error as error:
        raise UserError(f"{str(error).rstrip('.?')}. See --help.") from error
    if positional:
        raise UserError(f"{positional[0]!r} is not a flag. Write --name=value; see --help.")
    return {name: flag_values[name].value for name in flag_values if flag_values[name].present}


def list_recipes(experiment: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((RECIPES_DIRECTORY / experiment).glob("*.flags"))}


def read_recipe_description(path: Path) -> str:
    """Returns the header comment, without its example command."""
    lines = path.read_text(encoding="utf-8").splitlines()
    header = (x.lstrip("# ") for x in itertools.takewhile(lambda x: x.startswith("#"), lines))
    return " ".join(x for x in header if not x.startswith(("python -m ", "tf-sentiment ")))


def read_recipe(
    experiment: str, settings_type: type[ValidatedSettings], name: str | None
) -> dict[str, Any]:
    """Returns the settings that the recipe `name` sets, or none if `name` is empty."""
    if name is None or name == "":
        return {}
    paths, flag_values = list_recipes(experiment), flags.FlagValues()
    check_choice("recipe", name, paths)
    for field in dataclasses.fields(settings_type):
        define_flag(flag_values, field)
    return parse_arguments(flag_values, [f"--flagfile={paths[name]}"])
