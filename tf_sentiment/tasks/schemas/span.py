"""A text, its sentiment, and the span that expresses that sentiment."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Self

import numpy as np
import pandas as pd

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.core.serialization import stored
from tf_sentiment.datasets import span_offsets
from tf_sentiment.datasets.columns import TEXT, ColumnSpec, find_columns
from tf_sentiment.datasets.labels import find_label_ids, list_distinct_labels, normalize_label
from tf_sentiment.datasets.table import Table
from tf_sentiment.tasks.schemas.base import Flags, Inputs, Schema
from tf_sentiment.tasks.schemas.row_errors import RowError


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpanSchema(Schema):
    INPUTS = (TEXT, ColumnSpec("sentiment", "sentiment_column", ("sentiment", "polarity", "label")))
    LABELS = (ColumnSpec("selected_text", "label_column", ("selected_text", "span", "selection")),)

    sentiments: list[str] = stored("sentiments")

    @classmethod
    def _add_span_column(cls, table: Table, flags: Flags, headers: dict[str, str] | None) -> Table:
        """Slices the spans from the texts of a file that has only their offsets."""
        try:
            find_columns(table, cls.LABELS, flags, headers)
        except UserError:
            text_column = find_columns(table, cls.INPUTS, flags, headers)["text"]
            spans = span_offsets.slice_texts(table, text_column)
            if spans is not None:
                cells = table.cells.assign(selected_text=spans)
                return Table(table.name, cells, invalid_cells=table.invalid_cells)
        return table

    @classmethod
    def parse_training_table(
        cls, table: Table, flags: Flags
    ) -> tuple[Table, dict[str, str], dict[str, str]]:
        return super().parse_training_table(cls._add_span_column(table, flags, None), flags)

    @classmethod
    def from_table(cls, table: Table, columns: dict[str, str], flags: Flags) -> Self:
        sentiments = list_distinct_labels(table.cells[columns["sentiment"]])
        return cls(columns=columns, sentiments=sentiments)

    @property
    def classes(self) -> list[str]:
        return self.sentiments

    def reshape_table(self, table: Table, flags: Flags) -> Table:
        return self._add_span_column(table, flags, self.columns)

    def get_sentiment_ids(self, table: Table) -> pd.Series:
        return find_label_ids(table.cells[self.columns["sentiment"]], self.sentiments)

    def list_texts_and_spans(self, table: Table) -> list[tuple[str, str]]:
        texts, spans = (table.cells[self.columns[name]] for name in ("text", "selected_text"))
        return list(zip(texts.tolist(), spans.tolist(), strict=True))

    def locate_spans(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        return span_offsets.locate_spans(table, self.columns["text"], self.columns["selected_text"])

    def normalize_inputs(self, inputs: Inputs) -> Inputs:
        known = {normalize_label(name): name for name in self.sentiments}
        names = {x: known.get(normalize_label(x), x) for x in set(inputs["sentiment"])}
        return inputs | {"sentiment": [names[x] for x in inputs["sentiment"]]}

    def validate_inputs(self, inputs: Inputs) -> Iterator[RowError]:
        pairs = zip(inputs["text"], inputs["sentiment"], strict=True)
        is_unknown = [name not in self.sentiments and text.strip() != "" for text, name in pairs]
        names = dict.fromkeys(itertools.compress(inputs["sentiment"], is_unknown))
        yield RowError(
            is_unknown,
            f"unknown sentiment {format_list(map(repr, names), 3)}",
            f"Use one of {format_list(self.sentiments)}",
        )

    def validate_labels(self, table: Table) -> Iterator[RowError]:
        text_column, span_column = self.columns["text"], self.columns["selected_text"]
        pairs, has_text = self.list_texts_and_spans(table), ~table.find_blank_rows(text_column)
        counts = np.array([text.count(span.strip()) for text, span in pairs])
        yield RowError(counts == 0, f"{span_column} does not occur in {text_column}")
        yield RowError(table.find_blank_rows(span_column) & has_text, f"{span_column} is empty")
        # An offset only chooses between occurrences, so it need not match a single one.
        yield RowError(
            self.locate_spans(table)[1] & (counts > 1) & has_text,
            f"{span_column} occurs several times in {text_column}, and its start offset is at none "
            "of them",
            "Count characters from 0, remove the offset columns,",
        )

    def get_labels(self, table: Table) -> pd.DataFrame:
        return table.cells[self.label_columns].map(str.strip)

    def get_strata(self, table: Table) -> pd.Series:
        return self.get_sentiment_ids(table).clip(lower=0).map(self.sentiments.__getitem__)
