"""Ensures that a run directory holds one configuration and has one writer."""

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Any, Self

from tf_sentiment.core import filesystem, locks, run_format
from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.run_format import FLAGS_FILE, METRICS_FILE, RUN_FILE
from tf_sentiment.settings import Settings

DATA_FRAMES_DIRECTORY = "data_frames"  # Written before `RUN_FILE`, since the run reads it.
# These do not change what is optimized, or name files that are compared by content.
_IGNORED_ON_RESUME = (
    *("output_dir", "checkpoint_steps", "token_budget", "init_from", "teacher"),
    *("train_file", "valid_file", "test_file", "unlabelled_file", "frozen_cache_dir"),
)


def is_same_encoder(stored: str, requested: str) -> bool:
    """Returns whether `requested` may name a run's encoder, which may have been moved or deleted.

    The encoder itself checks the files at a new location against the run's copies.
    """
    if stored == requested or "://" in requested or not Path(stored).is_absolute():
        return stored == requested
    old, new = StoragePath(stored), StoragePath(requested)
    if old.exists():
        return old.is_same_path(new)
    return new.exists() or os.path.normpath(new.absolute()) == os.path.normpath(stored)


@dataclasses.dataclass(frozen=True)
class RunManifest:
    """What identifies a run.

    Args:
        experiment: A module of `tf_sentiment.models`.
        settings: The resolved settings. They are stored under their flag names, which are public.
        input_hashes: The SHA-256 of each input, by flag name.
        trained_text_count: The length of `TEXT_HASHES_FILE` in hashes, to detect truncation.
    """

    experiment: str
    settings: Settings
    input_hashes: dict[str, str]
    trained_text_count: int

    def to_record(self) -> dict[str, Any]:
        return {
            "format_version": run_format.FORMAT_VERSION,
            "experiment": self.experiment,
            "settings": dataclasses.asdict(self.settings),
            "sha256": self.input_hashes,
            "trained_text_count": self.trained_text_count,
        }

    def list_differences(self, record: dict[str, Any]) -> list[str]:
        if record["experiment"] != self.experiment:
            return [f"it belongs to {record['experiment']}"]
        # A setting that is newer than the record had its default value.
        stored = dataclasses.asdict(type(self.settings)()) | record["settings"]
        if is_same_encoder(stored["encoder"], self.settings.encoder):
            stored["encoder"] = self.settings.encoder
        return [
            f"--{name} was {stored[name]}, not {value}"
            for name, value in dataclasses.asdict(self.settings).items()
            if name not in _IGNORED_ON_RESUME and stored[name] != value
        ] + [
            f"the contents of --{flag} differ"
            for flag in sorted(record["sha256"] | self.input_hashes)
            if record["sha256"].get(flag) != self.input_hashes.get(flag)
        ]


class RunDirectory:
    """A context manager, which releases the lock that its methods acquire.

    Args:
        path: A run directory, an empty directory, or a path that does not exist.

    Example:
        >>> with RunDirectory("runs/posts") as directory:
        ...     directory.initialize_run(manifest, encoder.stored_config)
    """

    def __init__(self, path: str) -> None:
        if not path:
            raise UserError("Pass --output_dir=DIRECTORY for the run.")
        self.path = StoragePath(path)
        self._exit_stack = contextlib.ExitStack()
        self._is_locked = False
        is_file = self.path.exists() and not self.path.is_dir()
        entries = set(self.path.list_directory()) - {DATA_FRAMES_DIRECTORY}
        if (is_file or entries) and not (self.path / RUN_FILE).exists():
            raise UserError(
                f"{self.path} is neither empty nor a run directory. Choose a new --output_dir."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._exit_stack.close()

    def acquire_lock(self, create: bool = False) -> None:
        """Without `create`, a directory that holds no run yet is neither created nor locked."""
        if not self._is_locked and (create or (self.path / RUN_FILE).exists()):
            self._exit_stack.enter_context(locks.acquire_lock(self.path / ".lock", self.path))
            self._is_locked = True

    def check_manifest(self, manifest: RunManifest) -> None:
        """Rejects a directory in which another configuration has started."""
        record = run_format.read_run_record(self.path)
        if record and (differences := manifest.list_differences(record)):
            raise UserError(
                f"{self.path} holds another run: {format_list(differences, 4)}. Choose a new "
                f"--output_dir, or resume it with --flagfile={self.path / FLAGS_FILE}."
            )

    def initialize_run(self, manifest: RunManifest, encoder_config: dict[str, Any]) -> None:
        self.acquire_lock(create=True)
        self.check_manifest(manifest)
        filesystem.write_json(self.path / RUN_FILE, manifest.to_record())
        command = f"# python -m experiments.{manifest.experiment} --flagfile={FLAGS_FILE}\n"
        filesystem.write_text(self.path / FLAGS_FILE, command + manifest.settings.as_flagfile())
        run_format.write_encoder(self.path, encoder_config)

    def read_finished_metrics(self) -> dict[str, Any] | None:
        manifest_path = self.path / run_format.SAVED_MODEL_DIRECTORY / run_format.MANIFEST_FILE
        is_finished = (self.path / METRICS_FILE).exists() and manifest_path.exists()
        return filesystem.read_json(self.path / METRICS_FILE) if is_finished else None
