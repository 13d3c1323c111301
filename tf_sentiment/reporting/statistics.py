"""Computes a split's confidence intervals, baseline comparisons, calibration and error rates."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tf_sentiment.datasets.near_duplicates import find_seen_texts, hash_canonical_texts
from tf_sentiment.reporting import bootstrap, conclusions
from tf_sentiment.reporting.labelled_predictions import LabelledPredictions
from tf_sentiment.tasks.metrics import MIN_CLASS_ROWS, find_possible_classes
from tf_sentiment.tasks.task import Predictions, Scores
from tf_sentiment.text.readability import NO_LABEL_REASON

_CONFIDENCE_THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_BIN_COUNT = 10


def compute_calibration(scored_frame: pd.DataFrame) -> Scores:
    """Returns the expected calibration error, and each threshold's coverage and accuracy."""
    frame = scored_frame.assign(right=scored_frame.score == 1)
    bins = frame.groupby((frame.confidence * _BIN_COUNT).astype(int).clip(upper=_BIN_COUNT - 1))
    means = bins[["confidence", "right"]].mean().assign(share=bins.size() / len(frame))
    is_correct = {x: frame["right"][frame.confidence >= x] for x in _CONFIDENCE_THRESHOLDS}
    return {
        "error": float(((means.confidence - means["right"]).abs() * means["share"]).sum()),
        "bins": means.to_dict("records"),
        "cut_offs": [
            {"confidence": threshold, "kept": len(x), "share": len(x) / len(frame)}
            | {"accuracy": float(x.mean()) if len(x) else None}
            for threshold, x in is_correct.items()
        ],
    }


def _list_unmeasured_classes(split: LabelledPredictions) -> list[Scores]:
    """Returns the classes with too few rows. A span task's classes are its sentiments."""
    schema, frame, entries = split.task.schema, split.scored_frame, []
    classes = frame.target if schema.class_columns else frame.label
    counts = pd.crosstab(frame.label_column, classes)
    counts = counts.reindex(index=schema.label_columns, columns=schema.classes, fill_value=0)
    is_unmeasured = (counts < MIN_CLASS_ROWS) & find_possible_classes(counts.to_numpy())
    for column_id, class_id in np.argwhere(is_unmeasured):
        row_count = int(counts.iloc[column_id, class_id])
        entry = {"column": counts.index[column_id], "label": counts.columns[class_id]}
        entries.append(entry | {"rows": row_count, "needed": MIN_CLASS_ROWS - row_count})
    return entries


def _count_confusions(split: LabelledPredictions, mask: np.ndarray) -> dict[str, list[list[Any]]]:
    """Returns each class column's non-zero `[target, prediction, count]`, in the rows of `mask`."""
    frame = split.scored_frame[split.scored_frame.row.isin(split.table.cells.index[mask])]
    confusions: dict[str, list[list[Any]]] = {x: [] for x in split.task.schema.class_columns}
    counts = frame.groupby(["label_column", "target", "prediction"]).size() if confusions else {}
    for (column, target, prediction), count in counts.items():
        confusions[column].append([target, prediction, int(count)])
    return confusions


def compute_statistics(
    split: LabelledPredictions,
    baselines: Mapping[str, Predictions],
    trained_hashes: np.ndarray,
    comparisons: Mapping[str, LabelledPredictions] | None = None,
    fold_count: int = 0,
) -> dict[str, Any]:
    """Returns the split's `assessment`. `comparisons` are other runs on the same rows."""
    task, table, key = split.task, split.table, split.task.MONITORED_METRIC
    group_ids = hash_canonical_texts(split.texts)
    samples = split.bootstrap_metrics(group_ids)

    def compare_with(other: LabelledPredictions) -> Scores:
        reference = other.scores[key], other.bootstrap_metrics(group_ids)[key]
        return bootstrap.run_paired_test(split.scores[key], samples[key], *reference)

    is_seen = find_seen_texts(split.texts, trained_hashes).to_numpy()
    results = {k: compare_with(LabelledPredictions(task, table, v)) for k, v in baselines.items()}
    is_beaten = [result["lead_interval"][0] > 0 for result in results.values()]
    reasons = np.array(split.predictions.get(NO_LABEL_REASON, [""] * len(is_seen)), object)
    statistics: dict[str, Any] = {
        "beats_baselines": all(is_beaten) if is_beaten else None,
        "rows": len(table.cells),
        "folds": fold_count,
        "intervals": bootstrap.compute_intervals(split.scores, samples),
        "baselines": results,
        "compared": {path: compare_with(other) for path, other in (comparisons or {}).items()},
        "calibration": compute_calibration(split.scored_frame),
        "unmeasured": _list_unmeasured_classes(split),
        "confusion": _count_confusions(
            split, ~is_seen & (reasons == "") & (not split.has_teacher_labels)
        ),
        "teacher_labels": split.has_teacher_labels,
        "rows_trained_on": int(is_seen.sum()),
        "unreadable_rows": dict(collections.Counter(filter(None, reasons))),
    }
    if is_seen.any() and not is_seen.all():
        statistics["without_them"] = split.compute_scores(~is_seen)
    statistics["status"] = conclusions.choose_status(statistics)
    return {"verdict": list(conclusions.generate_conclusions(split, statistics)), **statistics}
