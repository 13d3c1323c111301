from pathlib import Path

import pytest

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath


@pytest.fixture(params=["local", "remote"])
def root(request, tmp_path):
    path = StoragePath(tmp_path if request.param == "local" else f"ram://{tmp_path.name}")
    yield path / "root"
    (path / "root").remove()


def test_url_is_preserved():
    path = StoragePath("gs://bucket/run/") / "Rows.CSV"
    assert (str(path.absolute()), path.suffix) == ("gs://bucket/run/Rows.CSV", ".csv")
    assert path.is_remote and not StoragePath("file:///data").is_remote


def test_failed_write_preserves_file(root):
    filesystem.write_json(root / "a.json", {"text": "好"})
    with pytest.raises(RuntimeError), filesystem.atomic_file(root / "a.json") as path:
        path.write_text("{")
        raise RuntimeError
    assert filesystem.read_json(root / "a.json") == {"text": "好"}


def test_atomic_directory_replaces_all_files(root):
    filesystem.write_text(root / "model/old.txt", "old")
    with filesystem.atomic_directory(root / "model") as directory:
        filesystem.write_text(directory / "assets/new.txt", "new")
    with filesystem.as_local_path(root / "model") as path:
        assert [x.name for x in path.rglob("*")] == ["assets", "new.txt"]
        assert (path / "assets/new.txt").read_text() == "new"


def test_failed_atomic_directory_preserves_local_target(tmp_path):
    target = StoragePath(tmp_path / "model")
    filesystem.write_text(target / "old.txt", "old")
    with pytest.raises(RuntimeError), filesystem.atomic_directory(target) as directory:
        Path(directory / "new.txt").touch()
        raise RuntimeError
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "old.txt"]


def test_read_errors_name_the_file(root):
    with pytest.raises(OSError):
        (root / "a.json").read_bytes()
    with pytest.raises(UserError, match="a.json: no such file"):
        filesystem.require_file(root / "a.json")
    filesystem.write_text(root / "a.json", "{")
    with pytest.raises(UserError, match="a.json is not JSON"):
        filesystem.read_json(root / "a.json")
