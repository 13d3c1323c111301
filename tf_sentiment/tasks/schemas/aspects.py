"""A text and one label for each aspect."""

import collections
import dataclasses
import logging
from collections.abc import Iterator
from typing import Self

import numpy as np
import pandas as pd

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.core.serialization import stored
from tf_sentiment.datasets import aspect_columns, aspect_layouts
from tf_sentiment.datasets.aspect_columns import MAX_ASPECT_LABELS, MAX_ASPECTS, NO_LABELS_MESSAGE
from tf_sentiment.datasets.columns import ColumnSpec, find_columns
from tf_sentiment.datasets.labels import find_missing_labels, list_distinct_labels
from tf_sentiment.datasets.table import Table, find_blank_cells
from tf_sentiment.datasets.word_lists import read_lines
from tf_sentiment.tasks.schemas.base import ClassificationSchema, Flags, Inputs
from tf_sentiment.tasks.schemas.row_errors import RowError
from tf_sentiment.text import segmentation

_log = logging.getLogger(__name__)


def _create_specs(aspects: list[str]) -> tuple[ColumnSpec, ...]:
    return tuple(ColumnSpec(f"aspect {name!r}", "", (name,)) for name in dict.fromkeys(aspects))


@dataclasses.dataclass(frozen=True, kw_only=True)
class AspectsSchema(ClassificationSchema):
    """One label column per aspect.

    Attributes:
        missing_label_id: The class of a missing label; -1 to ignore it; `None` to reject it.
        is_segmented: Whether texts must have a space between their words.
    """

    aspects: list[str] = stored("aspects")
    missing_label_id: int | None = stored("blank", default=None)
    is_segmented: bool = stored("segmented", default=False)

    @classmethod
    def parse_training_table(
        cls, table: Table, flags: Flags
    ) -> tuple[Table, dict[str, str], dict[str, str]]:
        aspects = aspect_columns.parse_names(flags["aspect_columns"])
        if flags["labels_file"] and not aspects:
            aspects = list(filter(None, read_lines(flags["labels_file"])))
        if layout := aspect_layouts.detect_layout(table, flags):
            fill_value = aspect_layouts.choose_fill_value(table, layout, flags["blank_labels"])
            layout, row_count = layout | {"fill_value": fill_value}, len(table.cells)
            table = aspect_layouts.pivot_table(table, layout, aspects)
            aspects = table.cells.columns[1:].tolist()
            _log.info(f"Pivoted {row_count:,} rows into {len(table.cells):,}, one for each text.")
        elif flags["label_column"] and not aspects:
            aspects = [flags["label_column"]]
        elif not aspects:
            text_column = find_columns(table, cls.INPUTS, flags)["text"]
            candidates = [name for name in table.cells if name != text_column]
            aspects = aspect_columns.detect_aspect_columns(table, candidates)
            if len(aspects) == 1:
                aspect_layouts.check_not_long_layout(table, text_column, aspects[0])
        if not 0 < len(aspects) <= MAX_ASPECTS:
            raise UserError(
                f"{table.name}: {len(aspects):,} aspects were selected, and a model has from 1 to "
                f"{MAX_ASPECTS}. Choose them with --aspect_columns."
            )
        specs = cls.INPUTS + _create_specs(aspects)
        return table, find_columns(table, specs, {**flags, **layout}), layout

    @classmethod
    def from_table(cls, table: Table, columns: dict[str, str], flags: Flags) -> Self:
        aspects = [header for name, header in columns.items() if name != "text"]
        labels = list_distinct_labels(pd.concat([table.cells[name] for name in aspects]))
        if not labels:
            raise UserError(f"{table.name} {NO_LABELS_MESSAGE}")
        missing_label_id, is_missing = None, find_missing_labels(table.cells[aspects])
        means_not_mentioned = flags["blank_labels"] == "not_mentioned"
        if flags["blank_labels"] == "unlabelled":
            missing_label_id = -1
        elif means_not_mentioned and labels == ["0", "1"] and not is_missing.any():
            missing_label_id = 0  # Complete indicator columns, as label lists produce.
        elif means_not_mentioned or aspect_columns.should_fill_blank_labels(is_missing, labels):
            spelling = aspect_columns.find_not_mentioned_label(labels) or ""
            labels += [] if spelling else [spelling]
            missing_label_id = labels.index(spelling)
        if not 2 <= len(labels) <= MAX_ASPECT_LABELS:
            raise UserError(
                f"{table.name}: the aspects hold the labels {format_list(map(repr, labels))}, and "
                f"need from 2 to {MAX_ASPECT_LABELS}. Check the file, or pass --aspect_columns."
            )
        headers = {spec.name: spec.headers[0] for spec in _create_specs(aspects)}
        return cls(
            columns={"text": columns["text"]} | headers,
            aspects=aspects,
            labels=labels,
            missing_label_id=missing_label_id,
        )

    @property
    def label_specs(self) -> tuple[ColumnSpec, ...]:
        return _create_specs(self.aspects)

    def get_column_flags(self) -> dict[str, str]:
        sources = {flag: name for flag, name in self.layout.items() if flag != "fill_value"}
        aspects = aspect_columns.join_names(self.aspects)
        return sources | {"text_column": self.columns["text"], "aspect_columns": aspects}

    def _convert_unseen_layout(self, table: Table, flags: Flags) -> Table:
        """Reads a long file, or blanks for "not mentioned", although training saw neither."""
        not_mentioned = aspect_columns.find_not_mentioned_label(self.labels)
        if not_mentioned is None:
            return table
        if set(self.aspects).isdisjoint(table.cells):
            layout = aspect_layouts.detect_layout(table, collections.defaultdict(str, flags))
            if aspect_layouts.ASPECT_NAME.flag not in layout:
                return table
            layout["fill_value"] = not_mentioned
            return aspect_layouts.pivot_table(table, layout, self.aspects)
        cells = table.cells[[name for name in self.aspects if name in table.cells]]
        is_blank, labels = find_blank_cells(cells), list_distinct_labels(cells.stack())
        if self.missing_label_id is not None or not (
            labels and aspect_columns.should_fill_blank_labels(is_blank, labels)
        ):
            return table
        filled = table.cells.assign(**cells.mask(is_blank, not_mentioned))
        return dataclasses.replace(table, cells=filled)

    def reshape_table(self, table: Table, flags: Flags) -> Table:
        if not self.layout:
            return self._convert_unseen_layout(table, flags)
        if set(self.aspects) <= set(table.cells):
            return table
        specs = [spec for spec in aspect_layouts.LONG_LAYOUT_SPECS if spec.flag in self.layout]
        columns = find_columns(table, specs, flags, {x.name: self.layout[x.flag] for x in specs})
        layout = self.layout | {spec.flag: columns[spec.name] for spec in specs}
        return aspect_layouts.pivot_table(table, layout, self.aspects)

    def get_class_ids(self, table: Table) -> np.ndarray:
        ids = super().get_class_ids(table)
        if self.missing_label_id is not None:
            ids[(ids < 0) & find_missing_labels(table.cells[self.aspects])] = self.missing_label_id
        return ids

    def validate_inputs(self, inputs: Inputs) -> Iterator[RowError]:
        if self.is_segmented:
            yield RowError(
                list(map(segmentation.is_unsegmented, inputs["text"])),
                "this model was trained on segmented text, and needs spaces between the words",
                "Segment it with `python -m experiments.segment`",
            )

    def validate_labels(self, table: Table) -> Iterator[RowError]:
        cells = table.cells[self.aspects]
        is_missing, has_no_id = find_missing_labels(cells), self.get_class_ids(table) < 0
        if is_missing.all():
            raise UserError(f"{table.name} {NO_LABELS_MESSAGE}")
        if self.missing_label_id is None:
            is_ambiguous = is_missing & has_no_id
            yield RowError(
                is_ambiguous.any(1),
                f"{format_list(cells.columns[is_ambiguous.any(0)], 3)} is blank or marked as "
                "missing, which could mean not mentioned or not labelled",
                "Train with --blank_labels=not_mentioned or --blank_labels=unlabelled, fill it in,",
            )
        is_unknown = has_no_id & ~is_missing
        unknown_labels = format_list(map(repr, pd.unique(cells.to_numpy()[is_unknown])), 3)
        yield RowError(
            is_unknown.any(1),
            f"the label {unknown_labels} never occurs in training",
            f"Use one of {format_list(map(repr, self.labels))}, add training rows for it,",
        )

    def get_strata(self, table: Table) -> pd.Series:
        return pd.Series(table.name, table.cells.index)  # A row has too many labels to stratify.
