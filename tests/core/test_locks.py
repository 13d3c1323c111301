import subprocess
import sys
import time

import pytest

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.locks import LEASE_SECONDS, acquire_lock

HOLDER_SCRIPT = """
import sys
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.locks import acquire_lock
with acquire_lock(StoragePath(sys.argv[1]), "the run"):
    print("locked", flush=True)
    sys.stdin.read()
"""


def check_is_locked(path):
    message = "Another process is writing the run"
    with pytest.raises(UserError, match=message), acquire_lock(path, "the run"):
        pass


def test_lock_is_exclusive_until_holder_is_killed(tmp_path):
    path = StoragePath(tmp_path / "run" / ".lock")
    command = [sys.executable, "-c", HOLDER_SCRIPT, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"locked\n"
        check_is_locked(path)
        holder.kill()
    with acquire_lock(path, "the run"):
        check_is_locked(path)


def test_locked_data_file_keeps_content_and_can_be_deleted(tmp_path):
    path = tmp_path / "cache"
    with acquire_lock(StoragePath(path), "the cache"):
        assert path.read_text() == ""
        path.write_text("predictions")
    with acquire_lock(StoragePath(path), "the cache"):
        assert path.read_text() == "predictions"
        path.unlink()
    assert list(tmp_path.iterdir()) == []


def test_remote_lease_is_exclusive_until_it_expires():
    path = StoragePath("ram://test_locks/.lock")
    filesystem.write_json(path, {"time": time.time() - LEASE_SECONDS - 1})
    with acquire_lock(path, "the run"):
        check_is_locked(path)
    assert not path.exists()
