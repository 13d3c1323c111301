"""Downloads and verifies the public data sets."""

import dataclasses
import hashlib
import http.client
import shutil
import urllib.request
from pathlib import Path

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError, summarize_error
from tf_sentiment.datasets.readers.reader import read_table


@dataclasses.dataclass(frozen=True)
class RemoteFile:
    """A file at a fixed revision, with whichever of its hash, size and row count are known."""

    url: str
    sha256: str | None = None
    byte_count: int | None = None
    row_count: int | None = None

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


_TWEETS_URL = (
    "https://raw.githubusercontent.com/llq20133100095/tweet_sentiment_extraction/"
    "7af3113f39c0e23ef3bf6abd4ff0b9e8af9f4c17/input_data"
)
_WEIBO_URL = (
    "https://huggingface.co/datasets/dirtycomputer/weibo_senti_100k/resolve/"
    "3359c282d381367f470235cb071d122e0f1a4a5a"
)
_ASAP_URL = (
    "https://raw.githubusercontent.com/Meituan-Dianping/asap/"
    "975122a60065240124df62cb4d5dbfd19ed9ef2c/data"
)
DATASETS = {
    "tweets": (
        RemoteFile(
            f"{_TWEETS_URL}/train.csv",
            sha256="192204063468a632b2601f6e833c42d7875b618d1a6e5c9529ad8ca58ee6be75",
        ),
        RemoteFile(
            f"{_TWEETS_URL}/test.csv",
            sha256="4d1fc2995ce88eb7d435f18563e93361f35956c3e74ed22572b9614eff6d04e6",
        ),
    ),
    "weibo100k": (
        RemoteFile(f"{_WEIBO_URL}/weibo_senti_100k.csv", byte_count=19_699_818, row_count=119_988),
    ),
    "asap": (
        RemoteFile(f"{_ASAP_URL}/train.csv", row_count=36_850),
        RemoteFile(f"{_ASAP_URL}/dev.csv", row_count=4_940),
        RemoteFile(f"{_ASAP_URL}/test.csv", row_count=4_940),
    ),
}
MANUAL_DOWNLOADS = {
    "weibo2018": "It is published at github.com/dengxiuqi/weibo2018.",
    "ai_challenger": "No official download remains. Pass a copy as --source_files, or use asap.",
    "semeval2014": "It is distributed by the organisers of SemEval-2014 task 4.",
}


def _find_mismatch(remote: RemoteFile, path: Path) -> str | None:
    for name, expected, actual in (
        ("sha256", remote.sha256, hashlib.sha256(path.read_bytes()).hexdigest()),
        ("size", remote.byte_count, path.stat().st_size),
        ("rows", remote.row_count, remote.row_count and len(read_table(str(path)).cells)),
    ):
        if expected not in (None, actual):
            return f"{name} {actual}, not {expected}"
    return None


def download_file(remote: RemoteFile, directory: Path, mirror: str = "") -> Path:
    """Saves `remote` in `directory`, unless it is there. `mirror` serves `DIRECTORY_NAME/FILE`."""
    path = directory / remote.name
    if path.exists():
        if mismatch := _find_mismatch(remote, path):
            raise UserError(f"{path} is not the published file: it has {mismatch}. Move it away.")
        return path
    url = f"{mirror.rstrip('/')}/{directory.name}/{remote.name}" if mirror else remote.url
    with filesystem.atomic_file(path) as temporary:
        try:
            with urllib.request.urlopen(url, timeout=30) as response, temporary.open("wb") as file:
                shutil.copyfileobj(response, file)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise UserError(
                f"{url} could not be fetched ({summarize_error(error)}). Check the connection, "
                f"pass --mirror, or save the file as {path}."
            ) from error
        if mismatch := _find_mismatch(remote, temporary):
            raise UserError(f"{url} gave a file with {mismatch}, which was discarded. Try again.")
    return path
