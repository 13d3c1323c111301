"""Decodes text files by their byte-order mark or, without one, by `--encoding`."""

import codecs
import contextlib
import functools
import tempfile
from collections.abc import Iterator
from typing import IO

import webencodings

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath


@contextlib.contextmanager
def open_text(source: StoragePath, encoding: str = "utf-8", name: str = "") -> Iterator[IO[str]]:
    """Yields the decoded text with its line endings, from a temporary file.

    Errors refer to the file as `name`, by default `source.name`.
    """
    line_number = 1
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as text:
        with filesystem.as_local_path(source) as path, path.open("rb") as file:
            blocks = iter(functools.partial(file.read, 1 << 20), b"")
            try:
                default_encoding = webencodings.Encoding(encoding, codecs.lookup(encoding))
                for block in webencodings.iter_decode(blocks, default_encoding, "strict")[0]:
                    text.write(block)
                    line_number += block.count("\n") or block.count("\r")
            except LookupError as error:
                raise UserError(
                    f"--encoding={encoding} is unknown. Try gb18030 or cp1252."
                ) from error
            except UnicodeDecodeError as error:
                valid_bytes = error.object[: error.start]
                line_number += valid_bytes.count(b"\n") or valid_bytes.count(b"\r")
                raise UserError(
                    f"{name or source.name}, line {line_number}: the bytes are not "
                    f"{error.encoding}. Pass the file's encoding, such as --encoding=gb18030 for "
                    "Chinese or --encoding=cp1252 for Western text."
                ) from error
        text.seek(0)
        yield text
