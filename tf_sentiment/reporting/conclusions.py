"""Converts a split's `assessment` to sentences, and decides whether the evidence supports it."""

import itertools
from collections.abc import Iterator

import numpy as np

from tf_sentiment.core.errors import format_list
from tf_sentiment.reporting.labelled_predictions import LabelledPredictions
from tf_sentiment.tasks.baselines import get_baseline
from tf_sentiment.tasks.metrics import MIN_CLASS_ROWS
from tf_sentiment.tasks.task import Scores
from tf_sentiment.text import language
from tf_sentiment.text.readability import NO_LABEL_REASON, describe_reasons

SUPPORTED, INCONCLUSIVE, FAILED = "supported", "inconclusive", "failed"
_MAX_LISTED_COLUMNS, _MAX_LISTED_CLASSES = 5, 5


def format_metric_name(name: str) -> str:
    return name.replace("_", " ").capitalize().replace("f1", "F1")


def choose_status(statistics: Scores) -> str:
    if statistics["beats_baselines"] is False:
        return FAILED
    is_uncertain = any(statistics[x] for x in ("unmeasured", "rows_trained_on", "teacher_labels"))
    return SUPPORTED if statistics["beats_baselines"] and not is_uncertain else INCONCLUSIVE


def _describe_comparison(metric_name: str, reference_name: str, result: Scores) -> str:
    difference, (low, high) = result["lead"], result["lead_interval"]
    direction = "above" if difference > 0 else "below"
    relation = f"is {abs(difference):.3f} {direction}" if difference else "equals that of"
    outcome = "The model beats it" if low > 0 else "The model does not beat it"
    qualifier = ": the difference is not significant" if low <= 0 <= high else ""
    return (
        f"{metric_name} {relation} {reference_name} ({result['score']:.3f}). {outcome}{qualifier} "
        f"(95% interval of the difference {low:+.3f} to {high:+.3f}, p = {result['p']:.3f})."
    )


def _describe_unmeasured_classes(classes: list[Scores]) -> Iterator[str]:
    columns = [(k, list(v)) for k, v in itertools.groupby(classes, lambda x: x["column"])]
    for column, entries in columns[:_MAX_LISTED_COLUMNS]:
        requirements = (f"{x['label']!r} needs {x['needed']} more" for x in entries)
        yield (
            f"Unmeasured in {column}, with fewer than {MIN_CLASS_ROWS} scored rows: "
            f"{format_list(requirements, _MAX_LISTED_CLASSES)}."
        )
    if omitted := columns[_MAX_LISTED_COLUMNS:]:
        yield f"{len(omitted)} more aspects have unmeasured classes, which the report lists."


def _suggest_next_steps(split: LabelledPredictions, statistics: Scores) -> str:
    frame, steps = split.scored_frame, []
    if split.task.schema.class_columns and frame.prediction.nunique() == 1:
        steps.append(
            f"train for more --epochs or with a higher --class_balance, since the model predicts "
            f"only {frame.prediction.iloc[0]!r}"
        )
    if all(result["lead"] > 0 for result in statistics["baselines"].values()):
        steps.append("score it on more rows, since it is ahead but these are too few to be sure")
    rare = ", starting with the unmeasured classes" if statistics["unmeasured"] else ""
    steps.append(f"label more rows{rare}")
    steps.append("check the labels of the most confident errors in the report")
    return f"What to try next: {'; '.join(steps)}; or train with a larger --encoder."


def generate_conclusions(split: LabelledPredictions, statistics: Scores) -> Iterator[str]:
    task, key, row_count = split.task, split.task.MONITORED_METRIC, statistics["rows"]
    name, (low, high) = format_metric_name(key), statistics["intervals"][key]
    interval = f"95% interval {low:.3f} to {high:.3f}"
    method = f", by {statistics['folds']}-fold cross-validation" if statistics["folds"] else ""
    yield f"{name} is {split.scores[key]:.3f} ({interval}) on {row_count:,} rows{method}."
    if statistics["teacher_labels"]:
        yield (
            "The teacher labelled these rows, so this is agreement with the teacher, not accuracy. "
            "Run `evaluate` on labelled rows for that."
        )
    baseline_names = {"trivial": get_baseline(task).TRIVIAL_NAME, "linear": "TF-IDF linear"}
    for kind, result in statistics["baselines"].items():
        yield _describe_comparison(name, f"the {baseline_names[kind]} baseline", result)
    for path, result in statistics["compared"].items():
        yield _describe_comparison(name, f"the comparison run {path}", result)
    if not statistics["baselines"]:
        yield "A SavedModel has no baselines. Evaluate its run directory to compare with them."

    def describe_remainder(scores: Scores | None) -> str:
        return f" {name} is {scores[key]:.3f} without them." if scores else ""

    if count := statistics["rows_trained_on"]:
        remainder = describe_remainder(statistics.get("without_them"))
        yield f"{count:,} of these texts were trained on, which inflates the score.{remainder}"
    if reasons := statistics["unreadable_rows"]:
        mask = np.array([not reason for reason in split.predictions[NO_LABEL_REASON]])
        yield (
            f"The score includes rows that `predict` gives no label: {describe_reasons(reasons)}."
            + describe_remainder(split.compute_scores(mask) if mask.any() else None)
        )
    counts = language.count_languages(split.texts.tolist())
    if warning := language.describe_mismatch(counts, task.schema.languages):
        yield warning
    yield from _describe_unmeasured_classes(statistics["unmeasured"])
    if statistics["status"] == FAILED:
        yield _suggest_next_steps(split, statistics)
