"""Compares compiled training and prediction with the Trainer and the pipeline, on one GPU."""

import dataclasses
import functools
import tempfile
from typing import Any

from experiments.benchmarks import reference_training, training
from experiments.benchmarks.prediction import read_encoded_rows
from experiments.benchmarks.processes import (
    HF_INFERENCE,
    Result,
    measure_seconds,
    run_in_subprocess,
)
from experiments.training_command import parse_settings
from tf_sentiment.core.devices import choose_precision
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.models import import_model_module
from tf_sentiment.settings import Settings
from tf_sentiment.tasks import dataset_splits
from tf_sentiment.workflows import train
from tf_sentiment.workflows.loading import load_predictor
from tf_sentiment.workflows.saved_run import SavedRun

_PREDICTED_ROWS = 4000


def _parse_run(run: list[str], **values: Any) -> tuple[str, Settings]:
    experiment, *flags = run
    settings = parse_settings(experiment, import_model_module(experiment).Settings, flags)
    return experiment, dataclasses.replace(settings, xla=True, folds=0, **values)


def train_compiled(experiment: str, settings: Settings) -> Result:
    """Trains without exporting."""
    with train.train_without_export(experiment, settings, "valid") as result:
        state = result.state
    return {"train_seconds": state.seconds, "steps": state.step, **state.counters}


def train_and_export(experiment: str, settings: Settings) -> Result:
    """Returns the metrics without their details, and the predictions for the test rows."""
    data = dataset_splits.load_splits(import_model_module(experiment).Task, settings)
    metrics = train.train(experiment, settings, data)
    predictions = load_predictor(settings.output_dir).predict_table(data.eval_splits["test"])
    return training.omit_details(metrics) | {"predictions": predictions}


def compare_compiled_counts(train_file: str, run: list[str], **_: Any) -> Result:
    """Returns counts of a compiled run that depend on neither the device nor the model size."""
    with tempfile.TemporaryDirectory() as directory:
        experiment, settings = _parse_run(run, train_file=train_file, output_dir=directory)
        counts = train_compiled(experiment, settings)
    return {
        "run": run,
        "steps": counts["steps"],
        "host_synchronizations_per_step": counts["host_synchronizations"] / counts["steps"],
        "computed_over_real_tokens": counts["computed_tokens"] / counts["real_tokens"],
        "compiled_shapes": counts["compiled_shapes"],
    }


def compare_gpu_training(
    train_file: str,
    test_file: str,
    run: list[str],
    output_dir: str,
    compile_modes: list[str],
    **_: Any,
) -> Result:
    """Both sides get the same rows, encoder, batch size, learning rate, epochs and precision."""
    experiment, settings = _parse_run(
        run, train_file=train_file, test_file=test_file, output_dir=output_dir
    )
    if (settings.epochs or 0) < 2:
        raise UserError("Timing the Trainer needs a second epoch. Add --epochs=2 to --run.")
    if StoragePath(output_dir).exists():
        raise UserError(f"{output_dir} exists, so training would resume. Pass a new --output_dir.")
    with tempfile.TemporaryDirectory() as scratch:
        cache = {"TF_XLA_FLAGS": f"--tf_xla_persistent_cache_directory={scratch}"}
        run_target = functools.partial(run_in_subprocess, environment=cache)
        actual = run_target(f"{__name__}.train_and_export", experiment, settings)
        repeat = dataclasses.replace(settings, output_dir=f"{scratch}/repeat")
        cached = run_target(f"{__name__}.train_compiled", experiment, repeat)
    counters = actual["compiled_training"]
    actual["steady_rows_per_second"] = counters["steady_rows"] / counters["steady_seconds"]
    actual["train_seconds_with_cache"] = cached["train_seconds"]

    settings = dataclasses.replace(SavedRun(output_dir).settings, output_dir="")
    data = dataset_splits.load_splits(import_model_module(experiment).Task, settings)
    task, test = data.task, data.eval_splits["test"]
    data = dataclasses.replace(data, train=reference_training.select_encoded_rows(task, data.train))
    train_reference = functools.partial(
        reference_training.train_reference, data, settings, epochs=settings.epochs,
        batch_size=settings.batch_size, learning_rate=settings.learning_rate, micro_batch_count=1,
    )  # fmt: skip
    references = {"eager": train_reference(test)}
    for mode in compile_modes:
        references[f"compile_{mode}"] = train_reference(None, compile_mode=mode)

    predictions = (x.pop("predictions") for x in (actual, references["eager"]))
    paired_test = reference_training.compare_scores(task, test, *predictions)
    best_throughput = max(x["steady_rows_per_second"] for x in references.values())
    best_seconds = min(x["train_seconds"] for x in references.values())
    return {
        "run": run,
        "precision": settings.precision,
        "ours": actual,
        "peer": references,
        "against_eager_score": paired_test,
        "times_faster": actual["steady_rows_per_second"] / best_throughput,
        "times_faster_with_compilation": best_seconds / actual["train_seconds"],
        "times_faster_with_cache": best_seconds / cached["train_seconds"],
    }


def time_prediction(run_directory: str, columns: list[list[str]]) -> Result:
    predictor = load_predictor(run_directory)
    first, second = (measure_seconds(lambda: predictor.predict(*columns)) for _ in range(2))
    return {"first_call_seconds": first, "rows_per_second": len(columns[0]) / second}


def compare_gpu_prediction(model: str, test_file: str, rows: int | None, **_: Any) -> Result:
    """Compares rows per second from raw text to labels, after a pass that loads and compiles."""
    run = SavedRun(model)
    examples = read_encoded_rows(run, test_file)[: rows or _PREDICTED_ROWS]
    columns = list(map(list, zip(*examples, strict=True)))
    actual = run_in_subprocess(f"{__name__}.time_prediction", model, columns)
    target, encoder = (
        f"{HF_INFERENCE}.time_batch_sizes",
        reference_training.get_encoder(run.settings),
    )
    reference = run_in_subprocess(target, *encoder, choose_precision(), examples)
    reference["rows_per_second"] = len(examples) / min(reference["seconds_by_batch_size"].values())
    return {
        "experiment": run.experiment,
        "rows": len(examples),
        "ours": actual,
        "peer": reference,
        "times_faster": actual["rows_per_second"] / reference["rows_per_second"],
    }
