"""Ranks the training rows by how strongly their out-of-fold predictions dispute their labels."""

import pandas as pd

from tf_sentiment.reporting.labelled_predictions import LabelledPredictions
from tf_sentiment.tasks.formatters import get_formatter


def rank_label_errors(split: LabelledPredictions) -> pd.DataFrame:
    """Returns one entry for each label that differs from its prediction, most suspect first."""
    schema, frame = split.task.schema, split.scored_frame
    suspicion = get_formatter(split.task).compute_suspicion(frame, split.predictions)
    if schema.class_columns:  # Otherwise the classes that the model finds hard would fill the top.
        probabilities = 1 - pd.Series(suspicion, frame.index)
        classes = probabilities.groupby([frame.label_column, frame.target])
        means = (classes.transform("sum") + 1) / (classes.transform("size") + 1)
        suspicion = (1 - probabilities / means).clip(lower=0)
    frame = frame.assign(suspicion=suspicion.round(4))[frame.score < 1]
    frame = frame.sort_values("suspicion", ascending=False, kind="stable")
    inputs = {
        x.name: frame.row.map(split.table.cells[schema.columns[x.name]]) for x in schema.INPUTS
    }
    return pd.DataFrame(
        {"row": frame.row, **inputs, "column": frame.label_column, "label": frame.target}
        | {"prediction": frame.prediction, "suspicion": frame.suspicion}
    )
