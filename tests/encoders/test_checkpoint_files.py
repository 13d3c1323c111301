"""Which weight files are read, from a directory and from a mock Hugging Face hub."""

import functools
import hashlib
import http.server
import json
import shutil
import threading

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

from tf_sentiment.core.errors import UserError
from tf_sentiment.encoders.pretrained import checkpoint_files
from tf_sentiment.encoders.pretrained.loader import PretrainedTransformer

REPOSITORY, COMMIT = "example/sharded", "c0ffee" + "0" * 34
SHARDS = ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")


def assert_weights_equal(directory, expected_directory):
    config = checkpoint_files.read_config(expected_directory)
    actual, expected = (
        checkpoint_files.read_weights(x, config, "encoder") for x in (directory, expected_directory)
    )
    assert actual.keys() == expected.keys()
    assert all(np.array_equal(actual[key].ravel(), expected[key].ravel()) for key in expected)


def write_zero_weights(source, path):
    tensors = safetensors.numpy.load_file(source / "model.safetensors")
    safetensors.numpy.save_file({name: 0 * x for name, x in tensors.items()}, path)


@pytest.fixture
def sharded_directory(tiny_bert, tmp_path):
    directory = shutil.copytree(tiny_bert, tmp_path / "sharded")
    tensors = safetensors.numpy.load_file(directory / "model.safetensors")
    (directory / "model.safetensors").unlink()
    weight_map = {name: SHARDS[index % 2] for index, name in enumerate(tensors)}
    for shard in SHARDS:
        content = {name: x for name, x in tensors.items() if weight_map[name] == shard}
        safetensors.numpy.save_file(content, directory / shard)
    (directory / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    write_zero_weights(tiny_bert, directory / "model_epoch1.safetensors")
    return directory


def test_extra_safetensors_file_is_ignored(tiny_bert, tmp_path):
    directory = shutil.copytree(tiny_bert, tmp_path / "encoder")
    write_zero_weights(tiny_bert, directory / "model_epoch1.safetensors")
    write_zero_weights(tiny_bert, directory / "model.fp16.safetensors")
    assert_weights_equal(directory, tiny_bert)


def test_shards_follow_the_weight_map(sharded_directory, tiny_bert):
    assert_weights_equal(sharded_directory, tiny_bert)
    (sharded_directory / SHARDS[1]).unlink()
    with pytest.raises(UserError, match=f"lists {SHARDS[1]}, which is missing"):
        assert_weights_equal(sharded_directory, tiny_bert)


@pytest.fixture
def requested_paths(sharded_directory, tmp_path, monkeypatch):
    """Serves `sharded_directory` as `REPOSITORY` on loopback, and returns the request log."""
    contents = {path.name: path.read_bytes() for path in sharded_directory.iterdir()}
    tree = [
        {"type": "file", "path": name, "size": len(x), "oid": hashlib.sha1(x).hexdigest()}
        for name, x in contents.items()
    ]
    paths = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            if "/resolve/" in self.path:
                body = contents[self.path.rpartition("/")[2]]
            else:
                info = tree if "/tree/" in self.path else {"id": REPOSITORY, "sha": COMMIT}
                body = json.dumps(info).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def do_HEAD(self):
            self.do_GET()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        download = functools.partial(
            huggingface_hub.snapshot_download,
            endpoint=f"http://127.0.0.1:{server.server_port}",
            cache_dir=tmp_path / "cache",
            token=False,
        )
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        yield paths
        server.shutdown()


def test_interrupted_download_is_completed(requested_paths, tiny_bert):
    huggingface_hub.snapshot_download(REPOSITORY, ignore_patterns=[SHARDS[1], "*epoch*"])
    directory = checkpoint_files.download_checkpoint(REPOSITORY)
    assert_weights_equal(directory, tiny_bert)
    assert not (directory / "model_epoch1.safetensors").exists()

    requested_paths.clear()
    assert PretrainedTransformer(REPOSITORY).stored_config["revision"] == COMMIT
    assert requested_paths == []
