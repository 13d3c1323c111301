"""The reference for few labels: SetFit, with its default training arguments."""

import contextlib
import sys
import tempfile
from typing import Any

import datasets
import setfit

from experiments.benchmarks.processes import measure_seconds

ENCODER = "sentence-transformers/all-mpnet-base-v2"


def train_classifier(texts: list[str], labels: list[str], test_texts: list[str]) -> dict[str, Any]:
    """Returns the seconds of training, which exclude loading, and labels as `predictions`."""
    model = setfit.SetFitModel.from_pretrained(ENCODER)
    dataset = datasets.Dataset.from_dict({"text": texts, "label": labels})
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        arguments = setfit.TrainingArguments(scratch, save_strategy="no", report_to="none")
        seconds = measure_seconds(setfit.Trainer(model, arguments, train_dataset=dataset).train)
    predictions: list[str] = []
    prediction_seconds = measure_seconds(lambda: predictions.extend(model.predict(test_texts)))
    return {
        "train_seconds": seconds,
        "prediction_seconds": prediction_seconds,
        "predictions": list(map(str, predictions)),
    }
