"""A study is a TOML file: rows of flags to train, and claims that compare two rows."""

import dataclasses
import shlex
import tomllib
from pathlib import Path
from typing import Any

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.core.serialization import deserialize, stored

STUDIES_DIRECTORY = Path(__file__).parent.parent / "studies"
SCALES = ("laptop", "frozen", "full")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Row:
    name: str = stored("name")
    flags: str = stored("flags", default="")
    laptop_flags: str = stored("laptop", default="")
    frozen_flags: str = stored("frozen", default="")
    full_flags: str = stored("full", default="")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Claim:
    """That `row` beats `reference_row`, by any `effect_size`; or equals it within `margin`."""

    text: str = stored("text")
    row: str = stored("row")
    reference_row: str = stored("over")
    effect_size: float | None = stored("size", default=None)
    margin: float | None = stored("margin", default=None)
    cost_metric: str = stored("measure", default="")  # Lower is better. Default: compare scores.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scale:
    seed_count: int = stored("seeds")
    flags: str = stored("flags")
    row_count: int | None = stored("rows", default=None)  # Every seed reads the same first rows.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study:
    """Every row is trained under every condition, with every seed."""

    name: str
    experiment: str = stored("experiment")
    metrics: list[str] = stored("scores")  # The table's columns. Claims compare the last.
    split: str = stored("part", default="test")
    is_timed: bool = stored("timed", default=False)  # Timing needs an idle machine.
    zero_margin: float = stored("margin", default=0.0)  # A smaller difference is immaterial.
    scales: dict[str, Scale] = stored("scales")
    conditions: dict[str, str] = stored("conditions", default_factory=lambda: {"": ""})
    rows: list[Row] = stored("rows")
    claims: list[Claim] = stored("claims")

    def get_flags(self, scale: str, condition: str, row: Row) -> list[str]:
        scale_flags = getattr(row, f"{scale}_flags")
        flags = self.scales[scale].flags, self.conditions[condition], row.flags, scale_flags
        return shlex.split(" ".join(flags))


def _parse_table[T](table_type: type[T], table: dict[str, Any], **other_fields: Any) -> T:
    """Unlike `deserialize`, names each unknown or missing key."""
    fields = dataclasses.fields(table_type)  # type: ignore[arg-type]
    defaults = {
        x.metadata["key"]: {x.default, x.default_factory} - {dataclasses.MISSING}
        for x in fields
        if x.metadata
    }
    problems = [f"unknown key {key}" for key in table if key not in defaults]
    problems += [f"missing key {key}" for key, x in defaults.items() if not x and key not in table]
    if problems:
        raise ValueError(format_list(problems))
    return deserialize(table_type, table, **other_fields)


def read_study(name: str) -> Study:
    """`name` is that of a shipped study, or the path of a TOML file."""
    shipped = {path.stem: path for path in sorted(STUDIES_DIRECTORY.glob("*.toml"))}
    path = shipped.get(name, Path(name))
    if not path.is_file():
        raise UserError(f"--paper={name} is unknown. Use {format_list(shipped)}, or a TOML file.")
    try:
        table: dict[str, Any] = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        table["scales"] = {key: _parse_table(Scale, x) for key, x in table["scales"].items()}
        table["rows"] = [_parse_table(Row, x) for x in table["rows"]]
        table["claims"] = [_parse_table(Claim, x) for x in table.get("claims", [])]
        study = _parse_table(Study, table, name=path.stem)
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(f"{path} is not a study ({error}). Follow {STUDIES_DIRECTORY}.") from error
    compared_rows = {name for claim in study.claims for name in (claim.row, claim.reference_row)}
    if unknown := compared_rows - {row.name for row in study.rows}:
        raise UserError(f"{path}: no row is named {format_list(sorted(unknown))}. Fix the claim.")
    return study
