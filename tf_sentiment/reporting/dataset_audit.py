"""Audits a run's rows, as its model will read them, before training."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd

from tf_sentiment.core.errors import format_list
from tf_sentiment.core.serialization import stored
from tf_sentiment.datasets import near_duplicates, ngrams, shortcuts
from tf_sentiment.datasets.shortcuts import Shortcut
from tf_sentiment.encoders.encoder import Encoder
from tf_sentiment.settings import TextSettings
from tf_sentiment.tasks.dataset_splits import DatasetSplits
from tf_sentiment.tasks.task import Examples
from tf_sentiment.text import cleaning

_MAX_PRINTED_SHORTCUTS = 5


@dataclasses.dataclass(frozen=True)
class DuplicateStats:
    duplicate_count: int = stored("duplicates")  # Training rows that repeat an earlier input.
    near_duplicate_count: int = stored("near_duplicates")  # Other variants of an earlier text.
    conflicts: list[list[int]] = stored("conflicts")  # The rows of each input with several labels.
    overlaps: dict[str, int] = stored("overlaps")  # Held-out rows whose text is in another split.


@dataclasses.dataclass(frozen=True)
class LengthStats:
    median: int = stored("median")
    maximum: int = stored("longest")
    max_sequence_length: int = stored("window")
    overflow_fraction: float = stored("beyond_window")  # Of the rows.
    is_truncated: bool = stored("truncated")
    unknown_token_fraction: float = stored("unknown_tokens")


@dataclasses.dataclass(frozen=True)
class DatasetAudit:
    row_count: int = stored("rows")
    class_counts: dict[str, int] = stored("balance")  # Most frequent first.
    duplicates: DuplicateStats = stored("repeats")
    lengths: LengthStats = stored("lengths")
    shortcuts: list[Shortcut] = stored("shortcuts")
    masks_shortcuts: bool = stored("hidden")

    def format_lines(self) -> Iterator[str]:
        total, lengths = sum(self.class_counts.values()), self.lengths
        fractions = (f"{label!r} {count / total:.1%}" for label, count in self.class_counts.items())
        yield f"Classes: {format_list(fractions)}."
        conflicts = self.duplicates.conflicts
        example = f" (such as rows {format_list(conflicts[0], 3)})" if conflicts else ""
        yield (
            f"Duplicates: {self.duplicates.duplicate_count:,} of {self.row_count:,} training rows. "
            f"Near-duplicates: {self.duplicates.near_duplicate_count:,}. "
            f"Texts with conflicting labels: {len(conflicts):,}{example}."
        )
        if overlaps := [f"{count:,} {name}" for name, count in self.duplicates.overlaps.items()]:
            yield f"Overlap between the splits: {', '.join(overlaps)}."
        handling = " and are truncated" if lengths.is_truncated else " and are read in windows"
        yield (
            f"Tokens per text: median {lengths.median:,}, longest {lengths.maximum:,}; "
            f"{lengths.overflow_fraction:.1%} exceed the maximum sequence length of "
            f"{lengths.max_sequence_length:,}{handling if lengths.overflow_fraction else ''}. "
            f"Unknown tokens: {lengths.unknown_token_fraction:.1%}."
        )
        yield from map(str, self.shortcuts[:_MAX_PRINTED_SHORTCUTS])
        if unprinted := self.shortcuts[_MAX_PRINTED_SHORTCUTS:]:
            yield f"{len(unprinted):,} more shortcuts are listed in metrics.json."
        if self.shortcuts and self.masks_shortcuts:
            yield "They are masked from the model."
        elif self.shortcuts:
            yield "If the model should not learn them, train again with --drop_shortcuts."


def find_shortcuts(data: DatasetSplits, settings: TextSettings) -> tuple[list[Shortcut], str]:
    """Returns the shortcuts that are not masked yet, and the resolved `--hide` pattern."""
    schema, pattern = data.task.schema, cleaning.get_mask_pattern(settings.clean, settings.hide)
    texts = ngrams.mask_pattern(schema.get_inputs(data.train)["text"], pattern)
    labels = schema.get_labels(data.train)[schema.class_columns]
    visible = [] if labels.empty else shortcuts.find_shortcuts(texts, labels)
    added = shortcuts.build_mask_pattern(texts, labels, visible) if settings.drop_shortcuts else ""
    return visible, "|".join(filter(None, (settings.hide, added)))


def _count_duplicates(data: DatasetSplits) -> DuplicateStats:
    schema, hashes = data.task.schema, data.text_hashes
    exact_hashes = near_duplicates.hash_texts(data.train.cells[schema.columns["text"]])
    inputs = schema.get_inputs(data.train) | {"text": exact_hashes}
    frame = pd.DataFrame(inputs, data.train.cells.index)
    is_repeated = frame.duplicated(keep=False)
    groups = frame[is_repeated].groupby(list(frame), sort=False).ngroup()
    label_counts = schema.get_labels(data.train)[is_repeated].groupby(groups).nunique()
    groups = groups[groups.map((label_counts > 1).any(axis="columns")).astype(bool)]
    conflicts = [rows.tolist() for rows in groups.groupby(groups).groups.values()]
    held_out = [name for name in data.eval_splits if name != "valid" or not data.fold_count]
    overlaps = {f"{x} in train": int(hashes[x].isin(data.trained_hashes).sum()) for x in held_out}
    if len(held_out) > 1:
        overlaps["test in valid"] = int(hashes["test"].isin(hashes["valid"]).sum())
    near_duplicate_count = exact_hashes.nunique() - data.group_ids.nunique()
    return DuplicateStats(int(frame.duplicated().sum()), near_duplicate_count, conflicts, overlaps)


def audit_dataset(
    data: DatasetSplits,
    examples: Examples,
    encoder: Encoder,
    is_truncated: bool,
    shortcuts: list[Shortcut],
    masks_shortcuts: bool,
) -> DatasetAudit:
    token_ids = examples["token_ids"]
    lengths = token_ids.row_lengths().numpy()
    is_unknown = token_ids.values.numpy() == encoder.tokenizer.unknown_id
    length_stats = LengthStats(
        median=int(np.median(lengths)),
        maximum=int(lengths.max()),
        max_sequence_length=encoder.max_length,
        overflow_fraction=float(np.mean(lengths + is_truncated > encoder.max_length)),
        is_truncated=is_truncated,
        unknown_token_fraction=float(np.mean(is_unknown)),
    )
    class_counts = data.task.schema.count_classes(data.train).to_dict()
    duplicates, row_count = _count_duplicates(data), len(data.train.cells)
    return DatasetAudit(
        row_count, class_counts, duplicates, length_stats, shortcuts, masks_shortcuts
    )
