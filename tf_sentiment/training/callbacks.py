"""The hooks of the training loop, and the progress bar and TensorBoard log that use them."""

import contextlib
import logging
import math
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
import tqdm

from tf_sentiment.core import filesystem
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.tasks.task import Scores
from tf_sentiment.training.checkpoints import TrainerState

_log = logging.getLogger(__name__)
_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| step {n_fmt}/{total_fmt}, {remaining} left{postfix}"


class Callback:
    """Observes training. Override any of the hooks, which run on every worker.

    A hook must not modify `state`. Its time is excluded from `train_seconds` unless `IS_TIMED`.

    Example:
        >>> class PrintScores(Callback):
        ...     def on_validation_end(self, state, scores):
        ...         print(state.step, scores)
        >>> tf_sentiment.train("weibo_polarity", callbacks=[PrintScores()], ...)
    """

    IS_TIMED = False

    def on_train_begin(self, state: TrainerState, total_steps: int) -> None:
        """Called before the first step. `state.step` is above 0 if the run resumes."""

    def on_steps_end(
        self, state: TrainerState, losses: list[float], learning_rates: list[float]
    ) -> None:
        """Called after each call to the device, with one value per step up to `state.step`."""

    def on_validation_end(self, state: TrainerState, scores: Scores) -> None:
        """Called after each validation, which `state.best_score` already includes."""

    def on_checkpoint(self, state: TrainerState) -> None:
        """Called after a checkpoint is saved. Under XLA a thread may still be writing it."""

    def on_train_end(self, state: TrainerState) -> None:
        """Called when the loop exits, also by an exception or a signal."""


class Stopwatch:
    """Measures the seconds since its creation, excluding pauses."""

    def __init__(self) -> None:
        self._origin = time.perf_counter()

    def add_seconds(self, seconds: float) -> None:
        self._origin -= seconds

    def get_seconds(self) -> float:
        return time.perf_counter() - self._origin

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        seconds = self.get_seconds()
        yield
        self._origin = time.perf_counter() - seconds


class CallbackList:
    """Calls each callback's hooks with `state`, and pauses `stopwatch` for the untimed ones."""

    def __init__(
        self, callbacks: Sequence[Callback], state: TrainerState, stopwatch: Stopwatch
    ) -> None:
        self._callbacks, self._state, self._stopwatch = callbacks, state, stopwatch

    def _call_one(self, callback: Callback, hook_name: str, *arguments: Any) -> None:
        with contextlib.nullcontext() if callback.IS_TIMED else self._stopwatch.pause():
            getattr(callback, hook_name)(self._state, *arguments)

    def call_hook(self, hook_name: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            self._call_one(callback, hook_name, *arguments)

    @contextlib.contextmanager
    def begin_training(self, total_steps: int) -> Iterator[None]:
        """On exit, calls `on_train_end` of every callback whose `on_train_begin` returned."""
        with contextlib.ExitStack() as stack:
            for callback in self._callbacks:
                self._call_one(callback, "on_train_begin", total_steps)
                stack.callback(self._call_one, callback, "on_train_end")
            yield


class ProgressBar(Callback):
    """Shows the step, the smoothed loss and each `monitored_metric`, if INFO is logged."""

    IS_TIMED = True

    def __init__(self, monitored_metric: str) -> None:
        self._metric, self._loss = monitored_metric, math.nan

    def on_train_begin(self, state: TrainerState, total_steps: int) -> None:
        self._bar = tqdm.tqdm(
            desc="Training",
            total=total_steps,
            initial=state.step,
            bar_format=_BAR_FORMAT,
            smoothing=0.02,
            mininterval=0.2 if sys.stderr.isatty() else 30,
            disable=not _log.isEnabledFor(logging.INFO),
        )

    def on_steps_end(self, state: TrainerState, losses: list[float], _: list[float]) -> None:
        for loss in losses:
            self._loss = loss if math.isnan(self._loss) else 0.95 * self._loss + 0.05 * loss
        self._bar.set_postfix_str(f"loss {self._loss:.3f}", refresh=False)
        self._bar.update(len(losses))

    def on_validation_end(self, state: TrainerState, scores: Scores) -> None:
        if scores and not self._bar.disable:
            line = f"Step {state.step:,}: validation {self._metric} {scores[self._metric]:.4f}"
            self._bar.write(line, sys.stderr)

    def on_train_end(self, state: TrainerState) -> None:
        self._bar.close()


class TensorBoard(Callback):
    """Writes the scalars `train/loss`, `train/learning_rate` and `valid/*` to `directory`."""

    IS_TIMED = True

    def __init__(self, directory: StoragePath) -> None:
        self._directory, vector = directory, tf.TensorSpec([None])
        # Eager summaries would take a tenth as long as a GPU's step.
        self._write_steps_graph = tf.function(
            self._write_steps, [tf.TensorSpec([], tf.int64), vector, vector], autograph=False
        )

    def _write_scalars(self, step: int | tf.Tensor, values: dict[str, Any]) -> None:
        with filesystem.translate_gfile_errors(), tf.device("CPU"), self._writer.as_default():
            for name, value in values.items():
                tf.summary.scalar(name, value, step)

    def _write_steps(self, first_step: tf.Tensor, losses: tf.Tensor, learning_rates: Any) -> None:
        def write_step(index: tf.Tensor) -> list[tf.Tensor]:
            values = {"train/loss": losses[index], "train/learning_rate": learning_rates[index]}
            with tf.name_scope(""):
                self._write_scalars(first_step + index, values)
            return [index + 1]

        count = tf.size(losses, tf.int64)
        tf.while_loop(lambda index: index < count, write_step, [0 * count], parallel_iterations=1)

    def on_train_begin(self, state: TrainerState, total_steps: int) -> None:
        with filesystem.translate_gfile_errors():
            self._writer = tf.summary.create_file_writer(
                str(self._directory), max_queue=1000, flush_millis=30_000
            )

    def on_steps_end(
        self, state: TrainerState, losses: list[float], learning_rates: list[float]
    ) -> None:
        with filesystem.translate_gfile_errors(), tf.device("CPU"):
            self._write_steps_graph(state.step - len(losses) + 1, losses, learning_rates)

    def on_validation_end(self, state: TrainerState, scores: Scores) -> None:
        flat = keras.tree.flatten_with_path(scores)
        self._write_scalars(state.step, {"/".join(("valid", *path)): x for path, x in flat})

    def on_checkpoint(self, state: TrainerState) -> None:
        with filesystem.translate_gfile_errors():
            self._writer.flush()

    def on_train_end(self, state: TrainerState) -> None:
        with filesystem.translate_gfile_errors():
            self._writer.close()
