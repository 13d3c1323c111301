"""Appends each chunk's predictions to a file, so that an interrupted job can resume."""

import contextlib
import hashlib
import itertools
import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import tqdm

from tf_sentiment.core import filesystem, locks
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.table import Table
from tf_sentiment.tasks.task import Predictions

_log = logging.getLogger(__name__)
PredictFunction = Callable[[Table], Predictions]


class PredictionCache:
    """A hidden JSON Lines file: the job's `key`, then one line per chunk. Use it in `with`.

    Args:
        target: The job's output path. The file is beside it, or in `~/.cache` if it is remote.
        key: A JSON value that identifies the job. A file with another key is overwritten.
    """

    def __init__(self, target: StoragePath, key: object) -> None:
        self._target, self._header = target, f"{json.dumps(key, sort_keys=True)}\n".encode()
        self._path = Path(target).with_name(f"{filesystem.PARTIAL_PREFIX}{target.name}.answers")
        if target.is_remote:
            name = hashlib.sha256(str(target).encode()).hexdigest()
            self._path = Path.home() / ".cache" / "tf_sentiment" / name
        self._exit_stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(locks.acquire_lock(StoragePath(self._path), self._target))
        return self

    def __exit__(self, *_: Any) -> None:
        self._exit_stack.close()

    def write_missing_chunks(
        self, chunks: Iterable[Table], predict: PredictFunction, row_count: int, title: str
    ) -> None:
        """Predicts the chunks that have no complete line yet."""
        with self._path.open("r+b") as file:
            is_same_job = file.readline() == self._header
            sizes = [len(line) for line in file if line.endswith(b"\n")] if is_same_job else []
            file.seek(0)
            file.write(self._header)
            file.truncate(file.seek(len(self._header) + sum(sizes)))

            remaining = iter(chunks)
            cached_count = sum(len(x.cells) for x in itertools.islice(remaining, len(sizes)))
            if cached_count:
                _log.info(f"Resuming after {cached_count:,} rows that are already predicted.")
            with tqdm.tqdm(
                desc=title,
                total=row_count,
                initial=cached_count,
                unit=" rows",
                delay=2,
                mininterval=0.2 if sys.stderr.isatty() else 30,
                disable=not _log.isEnabledFor(logging.INFO),
            ) as bar:
                for chunk in remaining:
                    file.write(f"{json.dumps(predict(chunk))}\n".encode())
                    file.flush()
                    bar.update(len(chunk.cells))

    def __iter__(self) -> Iterator[Predictions]:
        with self._path.open("rb") as file:
            yield from map(json.loads, itertools.islice(file, 1, None))

    def discard(self) -> None:
        self._path.unlink()
