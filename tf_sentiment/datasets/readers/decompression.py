"""Decompresses a file to disk, in constant memory."""

import bz2
import contextlib
import functools
import gzip
import lzma
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow

from tf_sentiment.core.errors import UserError, format_list, summarize_error
from tf_sentiment.datasets.readers.formats import make_format_error

# A file may decompress to the larger of these two sizes.
MAX_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO = 200_000_000, 100
_BLOCK_BYTES = 1 << 20
_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": functools.partial(pyarrow.input_stream, compression="zstd"),
}


@contextlib.contextmanager
def _open_compressed(path: Path, name: str) -> Iterator[tuple[IO[bytes], str]]:
    """Yields the decompressed stream and the suffix of its format."""
    if opener := _OPENERS.get(path.suffix.lower()):
        with opener(path) as stream:
            yield stream, Path(path.stem).suffix
        return
    with zipfile.ZipFile(path) as archive:
        members = [
            member.filename
            for member in archive.infolist()
            if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
        ]
        if len(members) != 1:
            cause = f"holds {len(members):,} files ({format_list(members, 4)}), not one"
            raise make_format_error(name, cause, "Extract it, and pass one file or directory")
        with archive.open(members[0]) as stream:
            yield stream, PurePosixPath(members[0]).suffix


@contextlib.contextmanager
def decompress_file(path: Path, name: str) -> Iterator[Path]:
    """Yields a temporary decompressed copy of `path`, or `path` if it is not compressed."""
    if path.suffix.lower() not in (*_OPENERS, ".zip"):
        yield path
        return
    max_bytes = max(MAX_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)
    with tempfile.TemporaryDirectory() as directory:
        try:
            with _open_compressed(path, name) as (stream, suffix):
                output_path = Path(directory) / f"decompressed{suffix}"
                with output_path.open("wb") as output:
                    while output.tell() <= max_bytes and (block := stream.read(_BLOCK_BYTES)):
                        output.write(block)
        except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{name} could not be decompressed ({summarize_error(error)}). Check that the "
                "file is complete and that its extension matches its compression."
            ) from error
        if output_path.stat().st_size > max_bytes:
            raise UserError(
                f"{name} decompresses to more than its limit of {max_bytes / 1e6:,.0f} MB. Check "
                "the file, and decompress it first."
            )
        yield output_path
