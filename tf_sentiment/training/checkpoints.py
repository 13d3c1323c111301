"""Atomic checkpoints. The latest two are kept, each with the best checkpoint up to its step."""

import collections
import concurrent.futures
import copy
import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.serialization import deserialize, serialize, stored
from tf_sentiment.layers.weight_names import find_stored_indices
from tf_sentiment.training.stacking import VariableSlice
from tf_sentiment.training.tpu import get_checkpoint_options

_log = logging.getLogger(__name__)
_DIRECTORY_PREFIX, _VARIABLES_PREFIX, _STATE_FILE = "step-", "state", "progress.json"
_NAMES_KEY = "weight_names"  # In `_STATE_FILE`, from format version 2: each group's names in order.


@dataclasses.dataclass
class TrainerState:
    """The state of a run that is not in a variable. `losses` and `scores` hold `[step, value]`."""

    step: int = stored("step", default=0)
    rows: int = stored("rows", default=0)
    seconds: float = stored("seconds", default=0.0)
    checkpoint_seconds: float = stored("checkpoint_seconds", default=0.0)
    loss_scale: float | None = stored("loss_scale", default=None)
    counters: dict[str, float] = stored("counters", default_factory=dict)
    validation_pending: bool = stored("owes_validation", default=False)
    best_step: int | None = stored("best_step", default=None)
    best_score: float | None = stored("best_score", default=None)
    validations_since_best: int = stored("validations_without_gain", default=0)
    plateau_count: int = stored("plateaus", default=0)
    losses: list[list[float]] = stored("losses", default_factory=list)
    scores: list[list[float]] = stored("scores", default_factory=list)

    def record_step(self, row_count: int, loss: float, steps_per_point: int) -> None:
        """Each point of `losses` is the mean over `steps_per_point` steps."""
        count = self.step % steps_per_point
        mean = self.losses.pop()[1] if count else 0.0
        self.step, self.rows = self.step + 1, self.rows + row_count
        self.losses.append([self.step, mean + (loss - mean) / (count + 1)])

    def record_score(self, score: float) -> None:
        """The later of two equal scores is the best."""
        self.scores.append([self.step, score])
        self.validation_pending = False
        self.validations_since_best += 1
        if self.best_score is None or score >= self.best_score:
            self.best_step, self.best_score, self.validations_since_best = self.step, score, 0


class CheckpointManager:
    """Saves variables with a `TrainerState`, and restores them by name.

    Args:
        directory: Holds one subdirectory per checkpoint.
        asynchronous: Whether a thread writes a snapshot while training continues. Call
            `wait_for_write` before reading the files; it raises the write's error.
        **groups: Variables by name, such as the model's and the optimizer's.
    """

    def __init__(
        self,
        directory: StoragePath,
        asynchronous: bool = False,
        **groups: Mapping[str, VariableSlice],
    ) -> None:
        self._directory = directory
        self._names = {key: list(group) for key, group in groups.items() if group}
        self._groups = {key: list(groups[key].values()) for key in self._names}
        self._variables = {id(x): x.value for group in self._groups.values() for x, _ in group}
        self._options = get_checkpoint_options()
        self._latest_state = TrainerState()  # As it was last written or read.
        self._writer = concurrent.futures.ThreadPoolExecutor(1) if asynchronous else None
        self._pending_write: concurrent.futures.Future[None] | None = None

    def _get_path(self, step: int) -> StoragePath:
        return self._directory / f"{_DIRECTORY_PREFIX}{step:08d}"

    def _list_steps(self) -> list[int]:
        names = (x for x in self._directory.list_directory() if x.startswith(_DIRECTORY_PREFIX))
        return sorted(int(name.removeprefix(_DIRECTORY_PREFIX)) for name in names)

    def _read_state(self, step: int) -> TrainerState:
        return deserialize(TrainerState, filesystem.read_json(self._get_path(step) / _STATE_FILE))

    def _create_variables(self, values: dict[int, Any]) -> dict[str, list[tf.Variable]]:
        """Groups `values`, given by variable id. Slices and tensors are copied to the host."""

        def get_variable(source: VariableSlice) -> tf.Variable:
            value = values[id(source.variable)]
            if source.position is not None:
                return tf.Variable(value[source.position])
            return value if isinstance(value, tf.Variable) else tf.Variable(value)

        with tf.device("CPU"):
            return {key: list(map(get_variable, group)) for key, group in self._groups.items()}

    def save(self, state: TrainerState) -> None:
        if self._writer is None:
            self._write_checkpoint(self._variables, state)
            return
        self.wait_for_write()
        # A read shares the variable's buffer on the device, which the next update then replaces.
        values = {key: variable.read_value() for key, variable in self._variables.items()}
        self._pending_write = self._writer.submit(
            self._write_snapshot, values, copy.deepcopy(state)
        )

    def wait_for_write(self) -> None:
        pending_write, self._pending_write = self._pending_write, None
        if pending_write:
            pending_write.result()

    def close(self) -> None:
        """Blocks until no write is in progress."""
        if self._writer:
            self._writer.shutdown()

    def _write_snapshot(self, snapshot: dict[int, tf.Tensor], state: TrainerState) -> None:
        with tf.device("CPU"):
            for key, value in snapshot.items():  # Frees each device buffer after its copy.
                snapshot[key] = tf.identity(value)
        self._write_checkpoint(snapshot, state)

    def _write_checkpoint(self, values: dict[int, Any], state: TrainerState) -> None:
        with filesystem.atomic_directory(self._get_path(state.step)) as path, tf.device("CPU"):
            checkpoint = tf.train.Checkpoint(**self._create_variables(values))
            checkpoint.write(str(path / _VARIABLES_PREFIX), self._options)
            filesystem.write_json(path / _STATE_FILE, serialize(state) | {_NAMES_KEY: self._names})
        if self._latest_state.step != state.step:
            kept_steps = {
                step for x in (self._latest_state, state) for step in (x.step, x.best_step)
            }
            for step in set(self._list_steps()) - kept_steps:
                self._get_path(step).remove()
        self._latest_state = dataclasses.replace(state)

    def restore(self, step: int) -> None:
        """Restores by name, or by position from a checkpoint of format version 1."""
        path = self._get_path(step)
        stored_names = filesystem.read_json(path / _STATE_FILE).get(_NAMES_KEY, {})
        stacked = {id(x) for group in self._groups.values() for x, i in group if i is not None}
        placeholders = {key: np.zeros(self._variables[key].shape, np.float32) for key in stacked}
        variables, ordered = self._create_variables(self._variables | placeholders), {}
        for key, names in self._names.items():
            indices = find_stored_indices(names, stored_names.get(key), path)
            if len(stored_names.get(key, names)) > len(names):
                raise UserError(
                    f"{path} has more weights than the model. Use the model definition that it "
                    "was trained with."
                )
            ordered[key] = [variables[key][index] for index in np.argsort(indices)]
        with filesystem.translate_gfile_errors():
            checkpoint = tf.train.Checkpoint(**ordered)
            checkpoint.read(str(path / _VARIABLES_PREFIX), self._options).assert_consumed()
        stacks: dict[int, dict[int, tf.Variable]] = collections.defaultdict(dict)
        for key, group in self._groups.items():
            for (variable, position), restored in zip(group, variables[key], strict=True):
                if position is not None:
                    stacks[id(variable)][position] = restored
        for variable_id, slices in stacks.items():
            self._variables[variable_id].assign(tf.stack([slices[x] for x in sorted(slices)]))

    def _find_corrupt_path(self, step: int) -> StoragePath | None:
        """Verifies every checksum of a checkpoint, and of the best one up to its step."""
        path = self._get_path(step)
        try:
            for required_step in dict.fromkeys([step, self._read_state(step).best_step or step]):
                path = self._get_path(required_step)
                self._read_state(required_step)
                reader = filesystem.open_checkpoint(path / _VARIABLES_PREFIX)
                for name in reader.get_variable_to_shape_map():
                    reader.get_tensor(name)
        # The reader raises each of these for some kind of corruption.
        except (OSError, ValueError, IndexError, RuntimeError, tf.errors.OpError):
            return path
        return None

    def find_latest_valid_step(self) -> int:
        """Returns the step to resume from, which is 0 if no checkpoint is valid."""
        for step in reversed(self._list_steps()):
            corrupt_path = self._find_corrupt_path(step)
            if corrupt_path is None:
                return step
            _log.warning(f"The checkpoint {corrupt_path} is corrupt. Using an earlier state.")
        return 0

    def resume(self, step: int) -> TrainerState:
        """Restores the variables of `step`, unless it is 0, and returns its state."""
        if not step:
            return TrainerState()
        if not self._get_path(step).exists():
            raise UserError(
                f"This worker cannot see {self._get_path(step)}. Give every worker the same "
                "--output_dir, on shared storage."
            )
        self.restore(step)
        self._latest_state = self._read_state(step)
        return self._read_state(step)
