"""Runs one side of a comparison in a subprocess, and reports its time and peak memory."""

import concurrent.futures
import contextlib
import gc
import importlib
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from experiments.command import show_progress, start_tensorflow
from tf_sentiment.core.errors import UserError

Result = dict[str, Any]
HF_TASKS, HF_INFERENCE = f"{__package__}.hf_tasks", f"{__package__}.hf_inference"
SETFIT_TRAINER = f"{__package__}.setfit_trainer"


def summarize_timing(row_count: int, epochs: int, rows_per_second: float, steps: Any) -> Result:
    """Returns a reference's result. `rows_per_second` was measured over `steps`, if not `None`."""
    return {
        "train_seconds": round(row_count * epochs / rows_per_second, 2),
        "train_rows_per_second": round(rows_per_second, 2),
        "train_rows": row_count,
        "projected_from_steps": steps,
    }


def _get_peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux `ru_maxrss` starts from the parent's.
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure_seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return round(time.perf_counter() - start, 5)


def _call_target(
    target: str, arguments: tuple[Any, ...], options: dict[str, Any], environment: Mapping[str, str]
) -> Result:
    os.environ.update(environment)
    show_progress()
    module, _, name = target.rpartition(".")
    # TensorFlow would add to a reference's time and memory.
    if module not in (HF_TASKS, HF_INFERENCE, SETFIT_TRAINER):
        start_tensorflow()
    function, result = getattr(importlib.import_module(module), name), {}
    gc.freeze()  # The commands do this, so both sides do.
    seconds = measure_seconds(lambda: result.update(function(*arguments, **options)))
    return {**result, "call_seconds": seconds, "peak_gigabytes": round(_get_peak_bytes() / 1e9, 2)}


def run_in_subprocess(
    target: str, *arguments: Any, environment: Mapping[str, str] | None = None, **options: Any
) -> Result:
    """Calls the function named `target`, such as `tf_sentiment.train`, with `environment` added.

    Adds the call's `call_seconds`, and `seconds` that include Python's start-up and the imports.
    """
    start = time.perf_counter()
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future = pool.submit(_call_target, target, arguments, options, environment or {})
        try:
            result = future.result()
        except KeyboardInterrupt:  # A training process saves a checkpoint when it is terminated.
            for child in multiprocessing.active_children():
                child.terminate()
            raise
        except concurrent.futures.BrokenExecutor as error:
            raise UserError(f"{target} was killed. Check the available memory.") from error
        return {"seconds": round(time.perf_counter() - start, 1), **result}


def time_command(name: str, *arguments: str) -> float:
    """Returns the wall time of a command, run as a user runs it."""
    command = sys.executable, "-m", f"experiments.{name}", *arguments
    return measure_seconds(lambda: subprocess.run(command, stdout=sys.stderr, check=True))


def _call_main(name: str, arguments: list[str]) -> Result:
    with contextlib.redirect_stdout(sys.stderr):
        importlib.import_module(f"experiments.{name}").main(arguments)
    return {}


def run_command(name: str, *arguments: str) -> Result:
    return run_in_subprocess(f"{__name__}._call_main", name, list(arguments))
