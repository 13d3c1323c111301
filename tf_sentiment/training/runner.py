"""Feeds batches to the training step, and recovers from overflow and from running out of memory."""

import abc
import collections
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tf_sentiment.core.errors import UserError
from tf_sentiment.settings import DeviceSettings
from tf_sentiment.tasks.task import Examples
from tf_sentiment.training import hardware
from tf_sentiment.training.distributed import WorkerGroup
from tf_sentiment.training.schedule import Schedule
from tf_sentiment.training.train_step import Controls, TrainStep

_log = logging.getLogger(__name__)


class StepResult(NamedTuple):
    row_count: int
    loss: float
    is_finite: bool  # If not, the step changed no variable.


class OutOfMemoryError(Exception):
    """A shard of a micro-batch did not fit the device. No variable has changed."""

    def __init__(self, row_count: int, token_count: int) -> None:
        self.row_count, self.token_count = row_count, token_count


class Runner(abc.ABC):
    """Runs steps. A subclass decides their shapes, and how many one call to the device takes."""

    def __init__(
        self,
        step: TrainStep,
        examples: Examples,
        schedule: Schedule,
        settings: DeviceSettings,
        workers: WorkerGroup,
    ) -> None:
        self.step, self._examples, self._schedule = step, examples, schedule
        self.workers, self._strategy = workers, workers.strategy
        # float16 gradients are scaled up out of underflow; the scale halves when they overflow.
        self._initial_loss_scale = 2.0**15 if settings.precision == "float16" else 1.0
        self.loss_scale, self._token_budget = self._initial_loss_scale, settings.token_budget
        self.compilation_count = 0  # Of whole steps, in this process.
        self.counters: dict[str, float] = collections.defaultdict(int)
        self.row_count = int(examples["token_ids"].nrows())
        self._row_mask = np.ones(self.row_count, bool)
        self._batches: Any = None

    def restart(self, weights: list[np.ndarray], row_mask: np.ndarray | None = None) -> None:
        """Prepares to train from `weights` on the rows of `row_mask`, and keeps the graphs."""
        self.step.reset_state(weights)
        self.loss_scale = self._initial_loss_scale
        self.counters = collections.defaultdict(
            int, compiled_shapes=self.counters["compiled_shapes"]
        )
        self._row_mask = np.ones(self.row_count, bool) if row_mask is None else row_mask

    @abc.abstractmethod
    def _plan_batches(self, token_budget: int) -> None:
        """Sets `_batches`."""

    @abc.abstractmethod
    def _run_batches(
        self, completed_steps: int, controls: list[Controls], dropout: bool
    ) -> list[StepResult]:
        """Runs the steps of `controls` or a prefix of them. Those after a failed one do nothing."""

    def _run_on_replicas(
        self, function: Callable[..., Any], shards: list[Any], *shared: Any
    ) -> Any:
        """`shards` has the first argument of each of this worker's replicas."""
        distributed = self._strategy.experimental_distribute_values_from_function(
            lambda context: shards[context.replica_id_in_sync_group % len(shards)]
        )
        results = self._strategy.run(function, (distributed, *shared))
        return list(self._strategy.experimental_local_results(results))

    def _lower_token_budget(self, error: OutOfMemoryError) -> None:
        if error.row_count == 1:
            raise UserError(
                "The device ran out of memory on a single row. Free its memory, or train into a "
                "new --output_dir with a smaller --encoder, or with --truncate and a lower "
                "--max_length."
            ) from error
        token_budget = min(self._batches.token_budget, error.token_count) // 2
        if self.workers.world_size > 1:  # The other workers are waiting in a collective op.
            raise UserError(
                "The device ran out of memory. Run the same command on every worker with "
                f"--token_budget={token_budget}."
            ) from error
        _log.info(f"The device ran out of memory. Continuing with --token_budget={token_budget}.")
        self._token_budget, self._batches = token_budget, None

    def run_steps(
        self, completed_steps: int, multipliers: list[float], dropout: bool = True
    ) -> list[StepResult]:
        """Makes one call to the device, for at most one step per learning rate multiplier.

        Returns the steps that succeeded. If none does, it retries with a lower token budget or
        loss scale.
        """
        results: list[StepResult] = []
        while not results:
            results = self._try_steps(completed_steps, multipliers, dropout)
        return results

    def _try_steps(
        self, completed_steps: int, multipliers: list[float], dropout: bool
    ) -> list[StepResult]:
        if self._batches is None:
            token_budget = self._token_budget or min(
                self.workers.all_gather_json(
                    hardware.estimate_token_budget(self.step.model, self._strategy)
                )
            )
            self._plan_batches(token_budget)
        self._batches.select_rows(self._row_mask)
        controls = [
            self.step.create_controls(step, multiplier, self.loss_scale)
            for step, multiplier in enumerate(multipliers, completed_steps + 1)
        ]
        try:
            results = self._run_batches(completed_steps, controls, dropout)
        except OutOfMemoryError as error:
            self._lower_token_budget(error)
            return []

        count = next((i for i, x in enumerate(results) if not x.is_finite), len(results))
        if count < len(results):
            if self.loss_scale > 1 and math.isfinite(results[count].loss):
                self.loss_scale /= 2
            elif not count:  # Otherwise the next call repeats the step, after these are recorded.
                raise UserError(
                    f"Step {completed_steps + 1:,}: the loss or its gradient is not finite. Train "
                    "into a new --output_dir with a lower --learning_rate, or with "
                    "--precision=float32."
                )
        return results[:count]
