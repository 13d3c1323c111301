"""Renders the `report.html` of a run and of `evaluate`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from tf_sentiment.reporting import html, plots
from tf_sentiment.reporting.conclusions import format_metric_name
from tf_sentiment.reporting.labelled_predictions import LabelledPredictions
from tf_sentiment.tasks.metrics import compute_precision_recall_f1

_MAX_MATRIX_CLASSES, _MAX_ERRORS, _MAX_EXAMPLES = 15, 20, 8


def _summarize_classes(frame: pd.DataFrame) -> dict[str, Any]:
    """Returns one label column's per-class metrics and confusion matrix, by class frequency."""
    columns = frame.target, frame.prediction, frame.target[frame.score == 1]
    counts = pd.DataFrame(dict(enumerate(x.value_counts() for x in columns))).fillna(0)
    counts = counts.sort_values(0, ascending=False, kind="stable")
    metrics = compute_precision_recall_f1(counts[0], counts[1], counts[2])
    labels, pairs = counts.index[:_MAX_MATRIX_CLASSES], frame.value_counts(["target", "prediction"])
    return {
        "classes": pd.DataFrame({"support": counts[0], **metrics}).to_dict("index"),
        "matrix": {x: {y: int(pairs.get((x, y), 0)) for y in labels} for x in labels},
    }


def render_report(
    title: str,
    metrics: Mapping[str, Any],
    split_name: str,
    split: LabelledPredictions,
    highlight: html.Highlighter,
    run_metrics: Mapping[str, Any],
) -> str:
    """Shows `split` in detail. `run_metrics` are the training run's, and may be empty."""
    schema, frame = split.task.schema, split.scored_frame
    errors = frame[frame.score < 0.5].nlargest(_MAX_ERRORS, "confidence")
    # Alternate between labels, or "not mentioned" would fill an aspect model's examples.
    correct = frame[frame.score >= 0.5].sample(frac=1, random_state=0)
    examples = correct.loc[correct.groupby("label").cumcount().sort_values(kind="stable").index]
    quoted = pd.concat([errors, examples[:_MAX_EXAMPLES]])
    quotes = html.build_quotes(quoted, split.table, schema.columns["text"], highlight)

    metric_name = format_metric_name(split.task.MONITORED_METRIC)
    axis_labels = {"loss": "Training loss", "score": f"{metric_name}, validation"}
    curves = {axis_labels[key]: x for key, x in run_metrics.get("curves", {}).items() if x}
    groups = frame.groupby("label_column", sort=False)
    assessment = metrics["assessment"][split_name]
    return html.render_template(
        "evaluation_report.html",
        title=title,
        file=split.table.name,
        split_name=split_name,
        metric_name=metric_name,
        format_metric_name=format_metric_name,
        metrics=metrics,
        assessment=assessment,
        audit=run_metrics.get("audit"),
        curves={name: plots.plot_curve(points, name) for name, points in curves.items()},
        reliability=plots.plot_reliability(assessment["calibration"]["bins"]),
        columns={name: _summarize_classes(x) for name, x in groups if name in schema.class_columns},
        label_scores=frame.groupby("label").score.agg(["size", "mean"]).to_dict("index"),
        errors=quotes[: len(errors)],
        examples=quotes[len(errors) :],
    )
