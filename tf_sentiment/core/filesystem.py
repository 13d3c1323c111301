"""Paths on every file system that `tf.io.gfile` supports, and atomic writes."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from tf_sentiment.core.errors import UserError, summarize_error
from tf_sentiment.core.runtime import start_tensorflow

PARTIAL_PREFIX = ".partial-"


@contextlib.contextmanager
def translate_gfile_errors() -> Iterator[Any]:
    """Yields `tf.io.gfile`, and converts a `tf.errors.OpError` in the block to an `OSError`."""
    start_tensorflow()
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.OpError as error:
        raise OSError(error.message.rpartition("}} ")[2].partition(" [Op:")[0].strip()) from error


class StoragePath:
    """A local path or a URL, as in `StoragePath("gs://bucket/run") / "run.json"`.

    Args:
        path: A path, or a URL with any scheme that `tf.io.gfile` has registered. A leading `~` is
            expanded, since shells do not expand it in `--flag=~/file`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # Unlike these `os.path` functions, `pathlib` rewrites URLs and reads "" as ".".
        self._path = os.path.expanduser(os.fspath(path).removeprefix("file://"))  # noqa: PTH111
        self.is_remote = "://" in self._path
        self.name = PurePosixPath(self._path).name
        self.suffix = PurePosixPath(self._path).suffix.lower()

    def __str__(self) -> str:
        return self._path

    __fspath__ = __str__

    def __truediv__(self, name: str) -> StoragePath:
        return StoragePath(f"{self._path.rstrip('/')}/{name}")

    def absolute(self) -> StoragePath:
        return self if self.is_remote else StoragePath(Path(self).absolute())

    def is_same_path(self, other: StoragePath) -> bool:
        if self.is_remote or other.is_remote:
            return str(self) == str(other)
        return self.exists() and other.exists() and Path(self).samefile(other)

    def exists(self) -> bool:
        if not self.is_remote:
            return os.path.exists(self)  # noqa: PTH110
        with translate_gfile_errors() as gfile:
            return gfile.exists(self._path)

    def is_dir(self) -> bool:
        if not self.is_remote:
            return os.path.isdir(self)  # noqa: PTH112
        with translate_gfile_errors() as gfile:
            return gfile.isdir(self._path)

    def list_directory(self) -> list[str]:
        """Returns the sorted names of the entries, without hidden files."""
        with translate_gfile_errors() as gfile:
            names = gfile.listdir(self._path) if self.is_dir() else []
        return sorted({name.partition("/")[0] for name in names if not name.startswith(".")})

    def read_bytes(self) -> bytes:
        with translate_gfile_errors() as gfile, gfile.GFile(self._path, "rb") as file:
            return file.read()

    def get_size(self) -> int:
        """Returns the size in bytes of a file, or of a directory's files."""
        if self.is_dir():
            return sum((self / name).get_size() for name in self.list_directory())
        with translate_gfile_errors() as gfile:
            return gfile.stat(self._path).length

    def remove(self) -> None:
        with translate_gfile_errors() as gfile:
            if self.exists():
                (gfile.rmtree if self.is_dir() else gfile.remove)(self._path)


def require_file(name: str | os.PathLike[str]) -> StoragePath:
    path = StoragePath(name)
    if not path.exists() or path.is_dir():
        raise UserError(f"{name}: no such file. Check the path.")
    return path


def copy_path(source: StoragePath, target: StoragePath) -> None:
    """Copies a file, or a directory recursively."""
    with translate_gfile_errors() as gfile:
        if not source.is_dir():
            gfile.copy(str(source), str(target), overwrite=True)
            return
        gfile.makedirs(str(target))
    for name in source.list_directory():
        copy_path(source / name, target / name)


@contextlib.contextmanager
def as_local_path(path: StoragePath) -> Iterator[Path]:
    """Yields `path` if it is local, and otherwise a temporary copy of the file or directory."""
    if not path.is_remote:
        yield Path(path)
        return
    with tempfile.TemporaryDirectory() as directory:
        copy_path(path, StoragePath(directory) / path.name)
        yield Path(directory) / path.name


@contextlib.contextmanager
def atomic_file(target: StoragePath | Path) -> Iterator[Path]:
    """Yields a local temporary path, which replaces `target` if the block succeeds."""
    path = StoragePath(target)
    if path.is_remote:
        with tempfile.TemporaryDirectory() as directory:
            yield Path(directory) / path.name
            with translate_gfile_errors() as gfile:
                gfile.makedirs(str(path).rpartition("/")[0])
            copy_path(StoragePath(directory) / path.name, path)
        return
    temporary_path = Path(path).with_name(PARTIAL_PREFIX + path.name)
    temporary_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_directory(target: StoragePath) -> Iterator[StoragePath]:
    """Yields a temporary directory, which replaces `target` if the block succeeds.

    An object store cannot rename a directory, so a remote `target` is written directly. The caller
    must write last the file that marks the directory as complete.
    """
    if target.is_remote:
        target.remove()
        with translate_gfile_errors():
            yield target
        return
    # The name is fixed, so that a resumed run deletes what a killed process left.
    staging = Path(target).with_name(PARTIAL_PREFIX + "folder")
    shutil.rmtree(staging, ignore_errors=True)
    (staging / "new").mkdir(parents=True)
    try:
        with translate_gfile_errors():
            yield StoragePath(staging / "new")
        if target.exists():
            Path(target).rename(staging / "old")
        (staging / "new").rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def open_checkpoint(prefix: StoragePath) -> Any:
    """Avoids `tf.train.load_checkpoint`, which treats `prefix` as a directory on some stores."""
    import tensorflow as tf

    return tf.compat.v1.train.NewCheckpointReader(str(prefix))


def write_bytes(target: StoragePath | Path, content: bytes) -> None:
    with atomic_file(target) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(target: StoragePath | Path, text: str) -> None:
    write_bytes(target, text.encode(errors="replace"))


def write_json(target: StoragePath | Path, content: Any) -> None:
    write_text(target, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_json(source: StoragePath | Path) -> Any:
    try:
        return json.loads(source.read_bytes())
    except ValueError as error:
        raise UserError(f"{source} is not JSON ({summarize_error(error)}). Restore it.") from error
