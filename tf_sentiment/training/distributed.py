"""Coordinates the worker processes of one run."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_sentiment.core.errors import UserError

_WORKER_FAILURE_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.InternalError,
    tf.errors.UnavailableError,
)


class WorkerGroup:
    """The processes of `strategy`. The chief has rank 0, and most runs have no other worker."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy = strategy
        replicas = strategy.experimental_local_results(
            strategy.experimental_distribute_values_from_function(
                lambda context: context.replica_id_in_sync_group
            )
        )
        self.world_size = strategy.num_replicas_in_sync // len(replicas)
        self.rank = int(replicas[0]) // len(replicas)
        self.local_replica_ids = list(map(int, replicas))
        self.is_chief = self.rank == 0

    def all_gather_json(self, value: Any) -> list[Any]:
        """Returns every worker's JSON `value`, by rank. All must call it at the same point."""
        if self.world_size == 1:
            return [value]
        line = np.frombuffer(f"{json.dumps(value)}\n".encode(), np.uint8).astype(np.float32)
        first_replica_id = self.local_replica_ids[0]
        local = self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(
                line if context.replica_id_in_sync_group == first_replica_id else line[:0]
            )
        )
        gathered = self.strategy.gather(local, 0).numpy().astype(np.uint8)
        return list(map(json.loads, gathered.tobytes().splitlines()))

    def run_on_chief(self, function: Callable[[], Any]) -> Any:
        """Calls `function` on the chief, and broadcasts its JSON result or its error."""
        try:
            result = function() if self.is_chief else None
        except (UserError, OSError) as error:
            self.all_gather_json({"error": str(error)})
            raise
        outcome = self.all_gather_json({"result": result})[0]
        if "error" in outcome:
            raise UserError(f"The chief worker stopped: {outcome['error']}")
        return outcome["result"]

    @contextlib.contextmanager
    def translate_worker_errors(self) -> Iterator[None]:
        try:
            yield
        except _WORKER_FAILURE_ERRORS as error:
            if self.world_size == 1:
                raise
            raise UserError(
                "A worker was lost. Run the same command on every worker to resume from the last "
                "checkpoint."
            ) from error
