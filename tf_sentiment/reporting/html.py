"""Renders the autoescaped templates, and splits texts into highlighted segments."""

from collections.abc import Callable, Sequence
from typing import Any

import jinja2
import pandas as pd

from tf_sentiment.datasets.table import Table
from tf_sentiment.tasks.evidence import TextSpan
from tf_sentiment.tasks.formatters import Highlights

Highlighter = Callable[[Table], Highlights]
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tf_sentiment.reporting"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "score": "{:.3f}".format,
    "percent": "{:.1%}".format,
    "whole_percent": lambda x: f"{x:.1%}" if 0 < x < 0.01 or 0.99 < x < 1 else f"{x:.0%}",
    "count": "{:,}".format,
    "label": lambda label: label if label != "" else "(blank)",
}


def render_template(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def split_highlights(
    text: str, spans: Sequence[TextSpan], max_length: int = 200
) -> list[tuple[str, bool]]:
    """Returns segments and whether each is highlighted. Truncates around the first of `spans`."""
    start = max(min(spans[0]["start"] - max_length // 3, len(text) - max_length), 0) if spans else 0
    end = min(start + max_length, len(text))
    pairs = sorted((span["start"], span["end"]) for span in spans)
    offsets = [start, *(min(max(offset, start), end) for pair in pairs for offset in pair), end]
    segments = [(text[offsets[i] : offsets[i + 1]], i % 2 == 1) for i in range(len(offsets) - 1)]
    segments = [("…" * (start > 0), False), *segments, ("…" * (end < len(text)), False)]
    return [segment for segment in segments if segment[0]]


def build_quotes(
    frame: pd.DataFrame, table: Table, text_column: str, highlight: Highlighter
) -> list[dict[str, Any]]:
    """Returns the entries of a prediction `frame`, each with its text as `segments`."""
    table, entries = table.select_rows(frame.row.unique()), frame.to_dict("records")
    highlights = dict(zip(table.cells.index, highlight(table), strict=True))
    for entry in entries:
        spans = highlights[entry["row"]][entry["label_column"]]
        entry["segments"] = split_highlights(table.cells[text_column][entry["row"]], spans)
    return entries
