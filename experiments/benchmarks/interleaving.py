"""Interleaves the reference's timed steps with training, so that both see the same machine load."""

import concurrent.futures
import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import tf_sentiment
from experiments.benchmarks.processes import Result
from tf_sentiment.training.callbacks import Callback
from tf_sentiment.training.checkpoints import TrainerState


class Interleaving(NamedTuple):
    """A side sends on its `pipe` when it becomes idle, and runs after it has received."""

    reference_steps: int
    pipe: Connection


class YieldToReference(Callback):
    """Blocks while the reference runs. The trainer excludes that time from `train_seconds`."""

    def __init__(self, interleaving: Interleaving) -> None:
        self._interleaving, self._completed_steps = interleaving, 0

    def wait_for_reference(self, fraction: float) -> None:
        """Returns when the reference has run `fraction` of its steps."""
        while self._completed_steps < int(fraction * self._interleaving.reference_steps):
            self._interleaving.pipe.send(None)
            self._interleaving.pipe.recv()
            self._completed_steps += 1

    def on_train_begin(self, state: TrainerState, total_steps: int) -> None:
        self._total_steps = total_steps

    def on_steps_end(self, state: TrainerState, *_: list[float], **__: list[float]) -> None:
        self.wait_for_reference(state.step / self._total_steps)


def train_interleaved(experiment: str, interleaving: Interleaving, **options: Any) -> Result:
    callback = YieldToReference(interleaving)
    interleaving.pipe.recv()
    metrics = tf_sentiment.train(experiment, callbacks=[callback], **options)
    callback.wait_for_reference(1)  # A run that was already finished has run no step.
    return metrics


def run_sides(
    reference_steps: int | None, *sides: Callable[[Interleaving | None], Result]
) -> list[Result]:
    """Returns both sides' results. Without `reference_steps` they run sequentially."""
    if not reference_steps:
        return [side(None) for side in sides]

    def run_side(side: Callable[[Interleaving], Result], pipe: Connection) -> Result:
        with pipe:  # If one side fails, closing the pipe unblocks the other.
            return side(Interleaving(reference_steps, pipe))

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(run_side, sides, multiprocessing.Pipe()))
