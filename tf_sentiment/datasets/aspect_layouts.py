"""Pivots label lists and the long layout into one row per text and one column per aspect."""

import logging
import re
import shlex
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.datasets.aspect_columns import MAX_ASPECTS, find_not_mentioned_label
from tf_sentiment.datasets.columns import LABEL, TEXT, ColumnSpec, find_columns
from tf_sentiment.datasets.labels import (
    count_labels,
    find_label_ids,
    list_distinct_labels,
    normalize_label,
    parse_label_lists,
    parse_labels,
)
from tf_sentiment.datasets.table import Table

_log = logging.getLogger(__name__)
ASPECT_NAME = ColumnSpec("aspect_name", "aspect_name_column", ("aspect",))
LONG_LAYOUT_SPECS = TEXT, ASPECT_NAME, LABEL
# The first pattern is unambiguous. The second can also match a text-level attribute.
_ASPECT_HEADER = re.compile(r"aspect([\s_-]*(term|category|name))?|方面|评价对象", re.IGNORECASE)
_TOPIC_HEADER = re.compile(
    r".*(aspect|category|term|target|topic|feature|attribute|entity|theme|属性|维度|类别).*",
    re.IGNORECASE,
)
_MIN_REPEATED_FRACTION = 0.05
_NOT_MENTIONED = "none"


def find_multi_label_columns(table: Table, text_column: str) -> list[str]:
    """Returns the columns in which some cell holds several labels."""

    def is_multi_label(cells: pd.Series) -> bool:
        lists = parse_label_lists(cells)
        return lists.map(len).max() > 1 and lists.explode().nunique() <= MAX_ASPECTS

    return [x for x in table.cells if x != text_column and is_multi_label(table.cells[x])]


def _varies_within_texts(table: Table, column: str, text_column: str) -> bool:
    """Returns whether enough texts are repeated with different values of `column`."""
    value_counts = table.cells[column].groupby(table.cells[text_column]).nunique()
    return value_counts.gt(1).mean() >= _MIN_REPEATED_FRACTION


def _find_aspect_name_columns(table: Table, text_column: str) -> list[str]:
    """Returns the columns that could name the aspect of each row."""
    cells = table.cells

    def is_aspect_name(column: str) -> bool:
        if _ASPECT_HEADER.fullmatch(column.strip()):
            return True
        if not _varies_within_texts(table, column, text_column):
            return False
        # In a wide file, an aspect may have such a header too, but has the others' labels.
        names = count_labels(cells[column]).index
        is_numeric = names.str.fullmatch(r"-?[\d.]+").all()
        return not is_numeric and not cells.drop(columns=column).isin(names).any(axis=None)

    named = (x for x in cells if x != text_column and _TOPIC_HEADER.fullmatch(x))
    return list(filter(is_aspect_name, named))


def _choose_column(table: Table, candidates: Sequence[str], flag: str, description: str) -> str:
    if len(candidates) > 1:
        flags = " or ".join(shlex.quote(f"--{flag}={column}") for column in candidates)
        raise UserError(f"{table.name}: several columns could hold {description}. Pass {flags}.")
    return candidates[0]


def detect_layout(table: Table, flags: Mapping[str, str]) -> dict[str, str]:
    """Returns the source columns by flag name, or `{}` if each aspect has a column already."""
    aspect_name_column, label_column = flags[ASPECT_NAME.flag], flags[LABEL.flag]
    if (flags["aspect_columns"] or flags["labels_file"]) and not (
        aspect_name_column or label_column
    ):
        return {}
    text_column = find_columns(table, [TEXT], flags)[TEXT.name]
    candidates = [x for x in _find_aspect_name_columns(table, text_column) if x != label_column]
    list_columns = find_multi_label_columns(table, text_column)
    if aspect_name_column or set(candidates) - set(list_columns):
        resolved_flags = {
            TEXT.flag: text_column,
            LABEL.flag: label_column,
            ASPECT_NAME.flag: aspect_name_column
            or _choose_column(table, candidates, ASPECT_NAME.flag, "each row's aspect"),
        }
        columns = find_columns(table, LONG_LAYOUT_SPECS, resolved_flags)
        return {spec.flag: columns[spec.name] for spec in LONG_LAYOUT_SPECS}
    if label_column:
        label_column = find_columns(table, [LABEL], flags)[LABEL.name]
        list_columns = [label_column] * (label_column in list_columns)
    elif list_columns:  # A wide file may have lists in a column of tags.
        list_columns = [x for x in list_columns if _is_only_label_column(table, x, text_column)]
    if not list_columns:
        return {}
    label_column = _choose_column(table, list_columns, LABEL.flag, "lists of labels")
    return {TEXT.flag: text_column, LABEL.flag: label_column}


def _is_only_label_column(table: Table, column: str, text_column: str) -> bool:
    """Whether `column` has a label header, or no two other columns have a common label."""
    if re.search(r"label|class|emotion|aspect|标签", column, re.IGNORECASE):
        return True
    others = (table.cells[x] for x in table.cells if x not in (column, text_column))
    label_sets = [frozenset(count_labels(cells).index) for cells in others]
    label_sets = [labels for labels in label_sets if 1 < len(labels) < len(table.cells) / 2]
    return not any(a & b for index, a in enumerate(label_sets) for b in label_sets[:index])


def _list_aspects(table: Table, column: str, names: pd.Series, subset: Sequence[str]) -> list[str]:
    aspects = list_distinct_labels(names)
    if subset:
        keys = set(map(normalize_label, subset))
        if unknown := [repr(name) for name in aspects if normalize_label(name) not in keys]:
            _log.warning(f"{table.name}: ignoring unknown aspects: {format_list(unknown)}.")
        return list(subset)
    if len(aspects) > MAX_ASPECTS:
        raise UserError(
            f"{table.name}: the column {column!r} names {len(aspects):,} aspects, over the limit "
            f"of {MAX_ASPECTS}. Group them into categories, or choose some with --aspect_columns."
        )
    return aspects


def _pivot_lists(
    table: Table, layout: Mapping[str, str], subset: Sequence[str], empty_value: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    column = layout[LABEL.flag]
    lists = parse_label_lists(table.cells[column]).reset_index(drop=True)
    names = lists.explode().dropna().astype("str")
    aspects = _list_aspects(table, column, names, subset)
    ids = find_label_ids(names, aspects)
    values = np.full((len(lists), len(aspects)), "0", object)
    values[lists.map(len) == 0] = empty_value
    values[ids.index[ids >= 0], ids[ids >= 0]] = "1"
    errors = table.get_invalid_cells([column]).to_numpy().repeat(len(aspects), 1)
    index = table.cells.index
    return pd.DataFrame(values, index, aspects, "str"), pd.DataFrame(errors, index, aspects, "str")


def _pivot_long(
    table: Table, layout: Mapping[str, str], subset: Sequence[str], absent_value: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each text keeps the number of its first row."""
    columns = [layout[spec.flag] for spec in LONG_LAYOUT_SPECS]
    texts, names, labels = (table.cells[column] for column in columns)
    aspects = _list_aspects(table, columns[1], names, subset)
    text_ids = pd.factorize(texts.str.strip())[0]
    index = texts.index[np.unique(text_ids, return_index=True)[1]]
    values = np.full((len(index), len(aspects)), absent_value, object)
    errors = np.full(values.shape, "", object)
    first_rows: dict[tuple[int, int], int] = {}
    source_errors = table.get_invalid_cells(columns[1:]).sum(axis="columns")
    for row, text_id, aspect_id, label, error in zip(
        texts.index, text_ids, find_label_ids(names, aspects), labels, source_errors, strict=True
    ):
        position = text_id, max(aspect_id, 0)
        if error:
            errors[position] = error
        elif aspect_id < 0:
            continue
        elif not parse_labels(label):
            errors[position] = f"row {row} has no {columns[2]} for {aspects[aspect_id]!r}"
        elif first_rows.setdefault(position, row) == row:
            values[position] = label
        elif normalize_label(values[position]) != normalize_label(label):
            errors[position] = (
                f"rows {first_rows[position]} and {row} give {aspects[aspect_id]!r} two labels"
            )
    return pd.DataFrame(values, index, aspects, "str"), pd.DataFrame(errors, index, aspects, "str")


def choose_fill_value(table: Table, layout: Mapping[str, str], blank_labels: str) -> str:
    """Returns the label for an aspect that a text has no row for, or for an empty list."""
    if ASPECT_NAME.flag not in layout:
        return "0" if blank_labels == "not_mentioned" else ""
    if blank_labels == "unlabelled":
        return ""
    return (
        find_not_mentioned_label(list_distinct_labels(table.cells[layout[LABEL.flag]]))
        or _NOT_MENTIONED
    )


def pivot_table(table: Table, layout: Mapping[str, str], aspects: Sequence[str] = ()) -> Table:
    """Returns the text column and a column for each of `aspects`: by default, all in the file.

    `layout` holds the result of `detect_layout`, and that of `choose_fill_value` as `fill_value`.
    """
    pivot = _pivot_long if ASPECT_NAME.flag in layout else _pivot_lists
    labels, errors = pivot(table, layout, aspects, layout["fill_value"])
    column = layout[TEXT.flag]
    if column in labels:
        raise UserError(f"{table.name}: an aspect is named {column!r}, as the text is. Rename one.")
    text_errors = table.get_invalid_cells([column]).loc[labels.index]
    cells = table.cells.loc[labels.index, [column]].join(labels)
    return Table(table.name, cells, invalid_cells=text_errors.join(errors))


def check_not_long_layout(table: Table, text_column: str, aspect_column: str) -> None:
    """Rejects a file with one label column whose texts often repeat with different labels."""
    if _varies_within_texts(table, aspect_column, text_column):
        raise UserError(
            f"{table.name}: texts repeat with different values of {aspect_column!r}. If each row "
            "is one text and aspect, pass --aspect_name_column with the column that names the "
            f"aspect. Otherwise pass {shlex.quote(f'--aspect_columns={aspect_column}')}."
        )
