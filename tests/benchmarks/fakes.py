"""Runs a comparison's sides in the test process, with fixed seconds."""

from unittest import mock

from experiments.benchmarks import processes

ACTUAL_SECONDS, REFERENCE_SECONDS = 2.0, 6.0


def run_in_process(target, *arguments, environment=None, **options):
    """Replaces `run_in_subprocess`, and reports fixed seconds for each side."""
    with mock.patch.object(processes, "show_progress"):
        result = processes._call_target(target, arguments, options, {})
    is_reference = target.startswith((processes.HF_TASKS, processes.HF_INFERENCE))
    seconds = REFERENCE_SECONDS if is_reference else ACTUAL_SECONDS
    timed_keys = {"seconds", "call_seconds"} | result.keys() & {"train_seconds"}
    return result | dict.fromkeys(timed_keys, seconds)
