"""Compares prediction, including tokenization, with reference implementations."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import tensorflow as tf

import tf_sentiment
from experiments.benchmarks import prediction_timing, reference_training
from experiments.benchmarks.prediction_timing import BatchedFunction, Rows
from experiments.benchmarks.processes import Result, run_command
from tf_sentiment.core.devices import choose_precision
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.run_format import DEFAULT_SIGNATURE
from tf_sentiment.datasets.readers.reader import read_table
from tf_sentiment.datasets.table import Table
from tf_sentiment.datasets.writers import write_chunks
from tf_sentiment.serving.predictor import Predictor
from tf_sentiment.tasks.span import SpanTask
from tf_sentiment.workflows.saved_run import SavedRun


def _read_inputs(model: str, file: str, encoding: str) -> Table:
    schema = Predictor(model).task.schema
    return schema.select_columns(read_table(file, encoding), schema.INPUTS, {})


def read_encoded_rows(run: SavedRun, file: str, encoding: str = "utf-8") -> Rows:
    """Returns the inputs of the rows that pass through the run's encoder."""
    table = _read_inputs(str(run.path), file, encoding)
    return reference_training.list_encoded_rows(run.task, table)


def _load_bare_saved_model(run: SavedRun) -> BatchedFunction:
    saved_model = tf.saved_model.load(str(run.saved_model_path))
    names = [spec.name for spec in run.task.schema.INPUTS]

    def predict_batch(rows: Rows) -> Any:
        inputs = dict(zip(names, map(tf.constant, zip(*rows, strict=True)), strict=True))
        return saved_model.signatures[DEFAULT_SIGNATURE](**inputs)[run.task.OUTPUT_NAMES[0]].numpy()

    return partial(prediction_timing.predict_by_length, predict_batch)


def compare_predict_speed(model: str, test_file: str, encoding: str, rows: int | None) -> Result:
    """Compares an int8 run with ONNX Runtime int8, and a float run with the pipeline."""
    from experiments.benchmarks import hf_inference

    run, predictor = SavedRun(model), tf_sentiment.load(model)
    trial_rows, *rounds = prediction_timing.split_rounds(
        read_encoded_rows(run, test_file, encoding)[:rows]
    )
    encoder = reference_training.get_encoder(run.settings)
    if predictor.is_int8:
        name = "ONNX Runtime int8"
        batched = {"peer": hf_inference.load_onnx_int8(*encoder, isinstance(run.task, SpanTask))}
    else:
        name = f"transformers pipeline, {choose_precision()}"
        batched = {
            "peer": hf_inference.load_pipeline(*encoder, choose_precision()),
            "saved_model": _load_bare_saved_model(run),
        }

    def predict_rows(batch: Rows) -> Any:
        return predictor.predict(*zip(*batch, strict=True))

    predict_rows(trial_rows)
    systems: dict[str, Callable[[Rows], Any]] = {"ours": predict_rows}
    batch_sizes = {}
    for key, function in batched.items():
        batch_sizes[key] = prediction_timing.choose_batch_size(function, trial_rows)
        systems[key] = partial(function, batch_size=batch_sizes[key])
    return {
        "experiment": run.experiment,
        "encoder": run.settings.encoder,
        "encoder_layers": run.settings.encoder_layers,
        "reference": name,
        "rows": sum(map(len, rounds)),
        "batch_sizes": batch_sizes,
        **prediction_timing.time_systems(systems, rounds),
    }


def _time_command(model: str, inputs: pd.DataFrame, rows: int) -> Result:
    """Times the `predict` command, including start-up, on `inputs` repeated up to `rows`."""
    with tempfile.TemporaryDirectory() as directory:
        file, output = Path(directory) / "in.csv", Path(directory) / "out.csv"
        starts = range(0, rows, len(inputs))
        write_chunks(
            lambda: (inputs[: rows - x] for x in starts), StoragePath(file), exact_csv=True
        )
        flags = f"--model={model}", f"--input={file}", f"--output={output}"
        results = run_command("predict", *flags)
    return {"rows": rows, **results, "rows_per_second": round(rows / results["seconds"], 1)}


def compare_predict_command(model: str, test_file: str, encoding: str, rows: int | None) -> Result:
    """Compares a student with its teacher through the `predict` command."""
    teacher, cells = (
        SavedRun(model).settings.teacher,
        _read_inputs(model, test_file, encoding).cells,
    )
    if not teacher:
        raise UserError(f"{model} is not a student. Make one with `compress --student`.")
    actual, reference = (_time_command(x, cells, rows or len(cells)) for x in (model, teacher))
    return {
        "student": actual,
        "teacher": reference,
        "times_faster": reference["seconds"] / actual["seconds"],
    }


def compare_predict_scale(model: str, test_file: str, encoding: str, rows: int | None) -> Result:
    """Measures peak memory for `rows`, by default a million, and for a fiftieth of them."""
    inputs, rows = _read_inputs(model, test_file, encoding), rows or 1_000_000
    small, large = (_time_command(model, inputs.cells, size) for size in (max(rows // 50, 1), rows))
    return {"small": small, "large": large}
