"""Sentiment models in TensorFlow that take raw text: `train` one, then `load` or `evaluate` it.

TensorFlow is imported by the first call, not by this module.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tf_sentiment.core.errors import UserError
from tf_sentiment.core.fork_guard import check_not_forked
from tf_sentiment.core.runtime import start_tensorflow
from tf_sentiment.core.telemetry import disable_telemetry

if TYPE_CHECKING:
    import keras
    import pandas as pd

    from tf_sentiment.serving.predictor import Predictor
    from tf_sentiment.training.callbacks import Callback

__all__ = [
    "UserError",
    "evaluate",
    "import_model",
    "load",
    "load_keras_model",
    "train",
    "zero_shot",
]
__version__ = "0.1.0"

disable_telemetry()  # Before any module of this package can import a dependency that has it.


def train(
    experiment: str,
    *,
    train_data: pd.DataFrame | None = None,
    valid_data: pd.DataFrame | None = None,
    test_data: pd.DataFrame | None = None,
    recipe: str | None = None,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Trains a model into `output_dir`, or resumes the run there.

    Args:
        experiment: "weibo_polarity" (any text classification), "tweet_span" or "review_aspects".
        train_data: Labelled rows, instead of `train_file`. The run directory stores a copy.
        valid_data: Likewise, instead of `valid_file`.
        test_data: Likewise, instead of `test_file`.
        recipe: A shipped recipe, such as "laptop". `settings` override its values.
        callbacks: Observers of the training loop.
        **settings: The flags that `tf-sentiment EXPERIMENT --help` lists. `output_dir` is required.

    Returns:
        The contents of `metrics.json`. Progress goes to the logger `tf_sentiment` as INFO.

    Example:
        >>> tf_sentiment.train("weibo_polarity", train_data=frame, output_dir="runs/posts")
    """
    check_not_forked()
    start_tensorflow()
    from tf_sentiment.workflows.api import train_from_keywords

    frames = {"train_data": train_data, "valid_data": valid_data, "test_data": test_data}
    return train_from_keywords(experiment, settings, frames, recipe, callbacks)


def zero_shot(
    *, labels: Sequence[str] = (), aspects: Sequence[str] = (), **settings: Any
) -> list[str]:
    """Writes a model to `output_dir` that needs only the names of its labels or aspects.

    Args:
        labels: The labels. With `aspects` they default to the usual five.
        aspects: The aspects, each of which gets a label.
        **settings: The other flags that `tf-sentiment zero_shot --help` lists.

    Returns:
        The hypotheses that the model tests on each text.

    Example:
        >>> tf_sentiment.zero_shot(labels=["negative", "positive"], output_dir="runs/zero")
    """
    check_not_forked()
    start_tensorflow()
    from tf_sentiment.workflows.api import create_zero_shot_from_keywords

    return create_zero_shot_from_keywords(labels, aspects, settings)


def import_model(
    source: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    *,
    labels: Sequence[str] = (),
) -> list[str]:
    """Converts a Hugging Face sequence classifier to a run directory, and returns its labels.

    Args:
        source: A Hugging Face name or a directory.
        output_dir: The new run directory.
        labels: New names for the classifier's labels, in the order of their ids.
    """
    check_not_forked()
    start_tensorflow()
    from tf_sentiment.workflows import api, untrained_runs

    names = api.list_names("labels", labels)
    return untrained_runs.import_model(os.fspath(source), os.fspath(output_dir), names)


def evaluate(
    run_dir: str | os.PathLike[str], data: pd.DataFrame | str | os.PathLike[str], **options: Any
) -> dict[str, Any]:
    """Scores a trained model on labelled rows.

    Args:
        run_dir: A run directory.
        data: A DataFrame, or the path of a file.
        **options: The other flags that `tf-sentiment evaluate --help` lists, such as `compare`.

    Returns:
        The metrics: `rows`, the scores under `test`, and their `assessment`.

    Example:
        >>> tf_sentiment.evaluate("runs/posts", frame)["test"]["macro_f1"]
    """
    check_not_forked()
    start_tensorflow()
    from tf_sentiment.workflows.api import evaluate_from_keywords

    return evaluate_from_keywords(run_dir, data, options)


def load(run_dir: str | os.PathLike[str]) -> Predictor:
    """Returns a predictor for a run directory, or for the `saved_model` directory in one."""
    start_tensorflow()
    from tf_sentiment.workflows.loading import load_predictor

    return load_predictor(run_dir)


def load_keras_model(run_dir: str | os.PathLike[str]) -> keras.Model:
    """Returns a run's trained model, which takes token IDs and returns uncalibrated outputs."""
    check_not_forked()
    start_tensorflow()
    from tf_sentiment.workflows.saved_run import SavedRun

    return SavedRun(os.fspath(run_dir)).load_model()
