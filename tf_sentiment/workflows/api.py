"""Converts the arguments of the functions of `tf_sentiment`, and calls their workflows."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from tf_sentiment import models
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.settings import ZeroShotSettings
from tf_sentiment.training.callbacks import Callback
from tf_sentiment.workflows import data_frames, recipes
from tf_sentiment.workflows.evaluate import evaluate_file
from tf_sentiment.workflows.keywords import EvaluationSettings, convert_keywords
from tf_sentiment.workflows.loading import load_predictor
from tf_sentiment.workflows.train import train
from tf_sentiment.workflows.untrained_runs import create_zero_shot_run


def _check_callbacks(callbacks: Any) -> None:
    if not isinstance(callbacks, Sequence) or not all(isinstance(x, Callback) for x in callbacks):
        raise UserError(
            f"callbacks must be a list of {Callback.__module__}.Callback instances. "
            "Keras callbacks are not supported."
        )


def train_from_keywords(
    experiment: str,
    keywords: Mapping[str, Any],
    frames: Mapping[str, pd.DataFrame | None],
    recipe: str | None,
    callbacks: Sequence[Callback],
) -> dict[str, Any]:
    _check_callbacks(callbacks)
    settings_type = models.import_model_module(experiment).Settings
    for name, file_setting in data_frames.FILE_SETTINGS.items():
        if isinstance(keywords.get(file_setting), pd.DataFrame):
            raise UserError(f"{file_setting} takes a path. Pass the DataFrame as {name}.")
        if frames[name] is not None and keywords.get(file_setting):
            raise UserError(f"Pass either {name} or {file_setting}, not both.")
    values = recipes.read_recipe(experiment, settings_type, recipe)
    values |= convert_keywords(settings_type, keywords, [*frames, "recipe", "callbacks"])
    settings = settings_type(**values)
    provided_frames = {name: frame for name, frame in frames.items() if frame is not None}
    with data_frames.store_run_frames(settings.output_dir, provided_frames) as files:
        settings = dataclasses.replace(settings, **files)
        return train(experiment, settings, explicit_names=values.keys(), callbacks=callbacks)


def list_names(argument: str, names: Sequence[str]) -> list[str]:
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise UserError(f"{argument} must be a list of strings.")
    return [name.strip() for name in names]


def create_zero_shot_from_keywords(
    labels: Sequence[str], aspects: Sequence[str], keywords: Mapping[str, Any]
) -> list[str]:
    options = ZeroShotSettings(**convert_keywords(ZeroShotSettings, keywords))
    return create_zero_shot_run(
        options, list_names("labels", labels), list_names("aspects", aspects)
    )


def evaluate_from_keywords(
    run_dir: str | os.PathLike[str], data: Any, keywords: Mapping[str, Any]
) -> dict[str, Any]:
    settings = EvaluationSettings(**convert_keywords(EvaluationSettings, keywords))
    predictor = load_predictor(run_dir)
    with contextlib.ExitStack() as stack:
        if not isinstance(data, str | os.PathLike):
            data = stack.enter_context(data_frames.store_temporary_frame("data", data))
        return evaluate_file(
            predictor,
            os.fspath(data),
            StoragePath(settings.output_dir) if settings.output_dir else None,
            columns=dataclasses.asdict(settings),
            encoding=settings.encoding,
            column_names=settings.column_names,
            skip_bad_rows=settings.skip_bad_rows,
            evidence=settings.evidence,
            comparison=load_predictor(settings.compare) if settings.compare else None,
        )
