"""The training loop."""

import contextlib
import logging
import math
from collections.abc import Callable, Sequence

import keras

from tf_sentiment.core.errors import InterruptedBySignal
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.run_format import CHECKPOINTS_DIRECTORY
from tf_sentiment.settings import TrainerSettings
from tf_sentiment.tasks.task import Examples, Scores
from tf_sentiment.training.batching import MAX_STEPS_PER_CALL
from tf_sentiment.training.callbacks import (
    Callback,
    CallbackList,
    ProgressBar,
    Stopwatch,
    TensorBoard,
)
from tf_sentiment.training.checkpoints import CheckpointManager, TrainerState
from tf_sentiment.training.compiled_runner import CompiledRunner
from tf_sentiment.training.distributed import WorkerGroup
from tf_sentiment.training.dynamic_runner import DynamicShapeRunner
from tf_sentiment.training.runner import Runner
from tf_sentiment.training.schedule import Schedule
from tf_sentiment.training.signals import DeferredSignalHandler
from tf_sentiment.training.train_step import Loss, TrainStep

_log = logging.getLogger(__name__)
_CHECKPOINT_INTERVAL_SECONDS = 300
_PLATEAUS_TO_DISABLE_DROPOUT, _PLATEAUS_TO_STOP = 2, 3
_LOSS_CURVE_POINTS = 100


def create_runner(
    model: keras.Model,
    loss: Loss,
    examples: Examples,
    settings: TrainerSettings,
    workers: WorkerGroup,
) -> Runner:
    """Creates the optimizer. The graphs are traced at the first step."""
    step = TrainStep(model, loss, settings, workers.strategy, bool(settings.xla))
    schedule = Schedule(settings, int(examples["token_ids"].nrows()))
    runner_type = CompiledRunner if settings.xla else DynamicShapeRunner
    return runner_type(step, examples, schedule, settings, workers)


def fit(
    runner: Runner,
    *,
    settings: TrainerSettings,
    directory: StoragePath,
    validate: Callable[[], Scores] = dict,
    monitored_metric: str = "",
    resumed_step: int | None = None,
    callbacks: Sequence[Callback] = (),
) -> TrainerState:
    """Trains from a checkpoint in `directory` to the end, and leaves the best weights in the model.

    The best weights maximize `monitored_metric` in the scores of `validate`; without scores they
    are the last. `resumed_step` defaults to the latest valid checkpoint. The returned `seconds`
    include tracing, compilation and checkpoints, and exclude validation and `callbacks`.
    """
    stopwatch, step, workers, xla = Stopwatch(), runner.step, runner.workers, bool(settings.xla)
    schedule = Schedule(settings, runner.row_count)
    groups = step.get_checkpoint_groups()
    checkpoints = CheckpointManager(directory / CHECKPOINTS_DIRECTORY, xla, **groups)
    if resumed_step is None:
        resumed_step = workers.run_on_chief(checkpoints.find_latest_valid_step)
    state = checkpoints.resume(resumed_step)
    if state.step:
        _log.info(f"Resuming after step {state.step:,}.")
    runner.loss_scale = state.loss_scale or runner.loss_scale
    runner.counters.update(state.counters)
    stopwatch.add_seconds(state.seconds)
    saved_seconds = state.seconds
    loggers = [TensorBoard(directory / "logs")] if workers.is_chief else []
    hooks = CallbackList([*loggers, ProgressBar(monitored_metric), *callbacks], state, stopwatch)

    with (
        hooks.begin_training(schedule.total_steps),
        contextlib.closing(checkpoints),
        DeferredSignalHandler() as signals,
    ):
        while state.validation_pending or not _is_finished(state, schedule):
            if not state.validation_pending:
                _run_steps(runner, schedule, settings.learning_rate or 0, state, hooks, stopwatch)
            state.seconds = stopwatch.get_seconds()

            with stopwatch.pause():
                if state.validation_pending:
                    scores = _run_validation(validate, step, workers, signals)
                    if scores is not None:
                        state.record_score(scores.get(monitored_metric, 0.0))
                        hooks.call_hook("on_validation_end", scores)
                is_plateau = (
                    settings.schedule == "plateau"
                    and state.validations_since_best == settings.patience
                )
                if is_plateau:
                    workers.run_on_chief(checkpoints.wait_for_write)
                    checkpoints.restore(state.best_step or 0)
                    state.plateau_count, state.validations_since_best = state.plateau_count + 1, 0

            if settings.checkpoint_steps:
                is_due = state.step % settings.checkpoint_steps == 0
            else:
                is_due = state.seconds - saved_seconds > _CHECKPOINT_INTERVAL_SECONDS
            is_due |= is_plateau or state.step in (state.best_step, schedule.total_steps)
            requests = workers.all_gather_json([signals.signal_number, is_due])
            signal_number, is_due = map(max, zip(*requests, strict=True))
            if is_due or signal_number:
                workers.run_on_chief(lambda: checkpoints.save(state))
                hooks.call_hook("on_checkpoint")
                saved_seconds = state.seconds
                state.checkpoint_seconds += stopwatch.get_seconds() - state.seconds
            if signal_number:
                workers.run_on_chief(checkpoints.wait_for_write)
                message = f"Stopped after step {state.step:,}, which is saved."
                raise InterruptedBySignal(signal_number, message)
    wait_start = stopwatch.get_seconds()
    workers.run_on_chief(checkpoints.wait_for_write)
    state.seconds = stopwatch.get_seconds()
    state.checkpoint_seconds += state.seconds - wait_start

    if state.best_step and state.best_step != state.step:
        checkpoints.restore(state.best_step)
    step.finalize_weights()
    return state


def _is_finished(state: TrainerState, schedule: Schedule) -> bool:
    return state.step == schedule.total_steps or state.plateau_count == _PLATEAUS_TO_STOP


def _run_steps(
    runner: Runner,
    schedule: Schedule,
    peak_learning_rate: float,
    state: TrainerState,
    hooks: CallbackList,
    stopwatch: Stopwatch,
) -> None:
    """Makes one call to the device, and records its steps in `state`."""
    start_seconds, compilation_count = stopwatch.get_seconds(), runner.compilation_count
    max_steps = min(2 * MAX_STEPS_PER_CALL, *(x - state.step % x for x in schedule.intervals))
    multipliers = [
        schedule.compute_learning_rate_multiplier(state.step + offset) / 10**state.plateau_count
        for offset in range(1, max_steps + 1)
    ]
    dropout = state.plateau_count < _PLATEAUS_TO_DISABLE_DROPOUT
    results = runner.run_steps(state.step, multipliers, dropout)
    steps_per_point = math.ceil(schedule.total_steps / _LOSS_CURVE_POINTS)
    for result in results:
        state.record_step(result.row_count, result.loss, steps_per_point)
    learning_rates = [x * peak_learning_rate for x in multipliers[: len(results)]]
    hooks.call_hook("on_steps_end", [result.loss for result in results], learning_rates)
    if 0 < compilation_count == runner.compilation_count:
        runner.counters["steady_rows"] += sum(result.row_count for result in results)
        runner.counters["steady_seconds"] += stopwatch.get_seconds() - start_seconds
    state.loss_scale, state.counters = runner.loss_scale, dict(runner.counters)
    is_last_step = state.step == schedule.total_steps
    state.validation_pending = is_last_step or state.step % schedule.validation_steps == 0


def _run_validation(
    validate: Callable[[], Scores],
    step: TrainStep,
    workers: WorkerGroup,
    signals: DeferredSignalHandler,
) -> Scores | None:
    """Returns `None` if a signal interrupts or precedes the validation."""
    if workers.world_size > 1:  # All workers must stop at the same point, so none is interrupted.
        with step.use_inference_weights():
            return validate()
    if not signals.signal_number:
        with step.use_inference_weights(), signals.allow_interrupt():
            return validate()
    return None
