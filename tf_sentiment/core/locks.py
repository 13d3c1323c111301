"""Inter-process locks: a file lock on local paths, and a lease on object stores."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath

LEASE_SECONDS = 60


@contextlib.contextmanager
def _hold_file_lock(path: StoragePath, message: str) -> Iterator[None]:
    """The operating system releases the lock when the file is closed, even by SIGKILL."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("a") as file:
        # `filelock.FileLock` would install an audit hook, which slows the whole process.
        if not filelock.lock_descriptor(file.fileno(), blocking=False):
            raise UserError(message)
        yield


@contextlib.contextmanager
def _hold_lease(path: StoragePath, message: str) -> Iterator[None]:
    """An object store has no locks, so the holder periodically writes a timestamp to `path`."""
    if path.exists() and time.time() - filesystem.read_json(path)["time"] < LEASE_SECONDS:
        raise UserError(f"{message} If it was killed, try again in {LEASE_SECONDS} seconds.")
    released = threading.Event()

    def renew_lease() -> None:
        filesystem.write_json(path, {"time": time.time(), "process": os.getpid()})

    def renew_until_released() -> None:
        while not released.wait(LEASE_SECONDS / 4):
            with contextlib.suppress(OSError):  # The next renewal may succeed.
                renew_lease()

    renew_lease()
    thread = threading.Thread(target=renew_until_released, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
        path.remove()


def acquire_lock(path: StoragePath, resource: object) -> contextlib.AbstractContextManager[None]:
    """Locks `path`, or raises a `UserError` that names `resource` if it is locked already.

    A local `path` is created if necessary and keeps its content, so it may be a data file.
    """
    message = f"Another process is writing {resource}. Wait for it, or stop it."
    return (_hold_lease if path.is_remote else _hold_file_lock)(path, message)
