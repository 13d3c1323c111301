import functools
import hashlib
import http.server
import threading

import numpy as np
import pandas as pd
import pytest

from experiments import download as download_command
from tests.helpers import call_command
from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets import downloads, published_splits

CONTENT = b"text,label\ngood,1\nbad,0\n"


@pytest.fixture
def server_url(tmp_path):
    (tmp_path / "served" / "tweets").mkdir(parents=True)
    (tmp_path / "served" / "tweets" / "train.csv").write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def write_hashes(dataset, splits, directory, monkeypatch):
    monkeypatch.setattr(published_splits, "HASHES_DIRECTORY", directory / "hashes")
    (directory / "hashes" / dataset).mkdir(parents=True)
    for name, rows in splits.items():
        content = b"".join(published_splits.hash_rows(rows, dataset))
        (directory / "hashes" / dataset / f"{name}.bin").write_bytes(content)


def test_own_copy_is_split_in_the_listed_order(tmp_path, monkeypatch):
    splits = {"train": ["c", "a b", "c"], "score": ["d"]}
    splits = {name: pd.DataFrame({"content": texts}) for name, texts in splits.items()}
    write_hashes("ai_challenger", splits, tmp_path, monkeypatch)
    (tmp_path / "a.csv").write_text('id,content\n1,"""a b"""\n2,c\n3,e\n4,c\n')
    (tmp_path / "b.csv").write_text("id,content\n5,d\n")
    flags = ["--dataset=ai_challenger", f"--output_dir={tmp_path / 'out'}"]
    with pytest.raises(SystemExit, match="1 rows of ai_challenger's score.csv are not in"):
        call_command("download", *flags, f"--source_files={tmp_path}/a.csv")
    assert not (tmp_path / "out").exists()
    call_command("download", *flags, f"--source_files={tmp_path}/a.csv,{tmp_path}/b.csv")
    assert pd.read_csv(tmp_path / "out/ai_challenger/splits/train.csv").id.tolist() == [2, 1, 4]


@pytest.mark.parametrize(
    ("dataset", "row_counts"),
    [("tweets", (22_130, 2_648)), ("weibo100k", (90_029, 3_689)), ("ai_challenger", (3_572, 638))],
)
def test_shipped_splits_have_documented_sizes_and_are_disjoint(dataset, row_counts):
    paths = (published_splits.HASHES_DIRECTORY / dataset / f"{x}.bin" for x in ("train", "score"))
    train, score = (np.fromfile(path, "S6") for path in paths)
    assert (len(train), len(score)) == row_counts and not np.isin(score, train).any()


def test_command_downloads_once_and_lists_other_sources(server_url, tmp_path, monkeypatch, capsys):
    digest = hashlib.sha256(CONTENT).hexdigest()
    remote = downloads.RemoteFile(
        f"{server_url}/tweets/train.csv", digest, len(CONTENT), row_count=2
    )
    monkeypatch.setitem(downloads.DATASETS, "tweets", (remote,))
    monkeypatch.setitem(published_splits.KEY_COLUMNS, "tweets", ["text"])
    write_hashes("tweets", {"score": pd.DataFrame({"text": ["bad"]})}, tmp_path, monkeypatch)
    arguments = ["--dataset=tweets", f"--output_dir={tmp_path / 'out'}"]
    download_command.main(arguments)
    assert (tmp_path / "out" / "tweets" / "train.csv").read_bytes() == CONTENT
    assert (tmp_path / "out/tweets/splits/score.csv").read_text() == "text,label\nbad,0\n"
    assert "ai_challenger: No official download" in capsys.readouterr().out

    (tmp_path / "served" / "tweets" / "train.csv").unlink()
    download_command.main(arguments)  # A file that passes verification is not downloaded again.
    assert "train.csv" in capsys.readouterr().out


def test_file_with_wrong_hash_is_discarded(server_url, tmp_path):
    flags = ["--dataset=tweets", f"--mirror={server_url}", f"--output_dir={tmp_path / 'out'}"]
    with pytest.raises(UserError, match="gave a file with sha256"):
        download_command.main(flags)
    assert not list((tmp_path / "out" / "tweets").iterdir())


def test_missing_url_and_existing_file_are_reported(server_url, tmp_path):
    remote = downloads.RemoteFile(f"{server_url}/absent.csv", byte_count=5)
    with pytest.raises(UserError, match="404.*save the file as"):
        downloads.download_file(remote, tmp_path)
    (tmp_path / "absent.csv").write_text("user data")
    with pytest.raises(UserError, match="not the published file"):
        downloads.download_file(remote, tmp_path)
    assert (tmp_path / "absent.csv").read_text() == "user data"
