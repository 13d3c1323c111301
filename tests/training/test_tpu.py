"""TPU setup with a mocked resolver, initializer and strategy. No test loads libtpu."""

import json
import socket
import subprocess
import sys
import urllib.error
from unittest import mock

import pytest
import tensorflow as tf

from tests import helpers
from tf_sentiment.core.errors import UserError
from tf_sentiment.training import tpu

API_MODULES = ("googleapiclient.discovery", "oauth2client.client")
# Like a pod's server, it does not import tensorflow-text and has a separate working directory.
SERVER_SCRIPT = """
import sys
import tensorflow as tf
tf.distribute.Server({"worker": [sys.argv[1]]}).join()
"""


@pytest.fixture
def tensorflow_mock(monkeypatch):
    """Replaces the module's `tf`, so that no test can construct a real resolver."""
    replacement = mock.MagicMock(__version__="2.20.0")
    monkeypatch.setattr(tpu, "tf", replacement)
    monkeypatch.delenv("TPU_NAME", raising=False)
    for name in API_MODULES:
        monkeypatch.setitem(sys.modules, name, mock.Mock())
    return replacement


@pytest.mark.parametrize(
    ("tpu_name", "expected_name"), [(None, "local"), ("", "local"), ("my-pod", "my-pod")]
)
def test_connects_then_initializes(tensorflow_mock, monkeypatch, tpu_name, expected_name):
    if tpu_name is not None:
        monkeypatch.setenv("TPU_NAME", tpu_name)
    strategy = tpu.connect_tpu()

    resolver_class = tensorflow_mock.distribute.cluster_resolver.TPUClusterResolver
    resolver_class.assert_called_once_with(expected_name)
    resolver = resolver_class.return_value
    tensorflow_mock.assert_has_calls(
        [
            mock.call.config.experimental_connect_to_cluster(
                resolver, job_name="localhost", make_master_device_default=False
            ),
            mock.call.tpu.experimental.initialize_tpu_system(resolver),
            mock.call.distribute.TPUStrategy(resolver),
            mock.call.device("/job:localhost/replica:0/task:0/device:CPU:0"),
            mock.call.device().__enter__(),
        ]
    )
    assert strategy is tensorflow_mock.distribute.TPUStrategy.return_value


def test_host_without_tpu_raises(tensorflow_mock):
    tensorflow_mock.config.list_logical_devices.return_value = []
    with pytest.raises(UserError, match="no TPU on this host. Install tensorflow-tpu"):
        tpu.connect_tpu()
    tensorflow_mock.distribute.cluster_resolver.TPUClusterResolver.assert_not_called()


@pytest.mark.parametrize("module_name", API_MODULES)
def test_name_requires_api_client(tensorflow_mock, monkeypatch, module_name):
    monkeypatch.setitem(sys.modules, module_name, None)
    monkeypatch.setenv("TPU_NAME", "my-pod")
    with pytest.raises(UserError, match="TPU_NAME=my-pod .* google-api-python-client oauth2client"):
        tpu.connect_tpu()
    tensorflow_mock.distribute.cluster_resolver.TPUClusterResolver.assert_not_called()


def test_failed_name_lookup_raises(tensorflow_mock, monkeypatch):
    monkeypatch.setenv("TPU_NAME", "my-pod")
    resolver = tensorflow_mock.distribute.cluster_resolver.TPUClusterResolver.return_value
    resolver.master.side_effect = urllib.error.URLError("unknown host")
    with pytest.raises(UserError, match="TPU_NAME=my-pod could not be resolved .*unknown host"):
        tpu.connect_tpu()


def test_failed_initialization_raises(tensorflow_mock):
    error = tf.errors.NotFoundError(None, None, "TPUs not found in the cluster.\nDetails")
    tensorflow_mock.tpu.experimental.initialize_tpu_system.side_effect = error
    with pytest.raises(UserError, match=r"initialized \(TPUs not found in the cluster\)\. Check"):
        tpu.connect_tpu()
    tensorflow_mock.device.assert_not_called()


def test_step_scope_has_no_effect_without_tpu():
    with tf.device("CPU:1"), tpu.get_step_scope(tf.distribute.get_strategy()):
        assert tf.random.uniform([]).device.endswith("CPU:1")


def test_checkpoint_options_work_with_mirrored_variables(tmp_path):
    with helpers.create_mirrored_strategy(2).scope():
        variable = tf.Variable(3.0)
    checkpoint = tf.train.Checkpoint(variable=variable)
    checkpoint.write(str(tmp_path / "state"), tpu.get_checkpoint_options())
    variable.assign(0.0)
    checkpoint.read(str(tmp_path / "state"), tpu.get_checkpoint_options()).assert_consumed()
    assert [component.numpy() for component in variable.values] == [3.0, 3.0]


@pytest.mark.slow
def test_only_training_step_runs_on_remote_worker(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    client_directory, server_directory = tmp_path / "client", tmp_path / "server"
    client_directory.mkdir()
    server_directory.mkdir()
    command = [sys.executable, "-c", SERVER_SCRIPT, address]
    with subprocess.Popen(command, cwd=server_directory) as server:
        try:
            result = helpers.run_python(
                "-m", "tests.training.tpu_client", cwd=client_directory,
                TPU_NAME=f"grpc://{address}", no_proxy="127.0.0.1,localhost",
            )  # fmt: skip
        finally:
            server.kill()
    assert result.returncode == 0, result.stderr
    actual = json.loads(result.stdout)

    local_operations = ["eager", "bare_cpu", "function", "dataset", "thread", "variable"]
    assert actual["jobs"] == dict.fromkeys(local_operations, "localhost") | {"step": "worker"}
    assert actual["tokens"] == ["good", "day"]
    assert "neither a type of a primitive operation" in actual["remote_tokenizer_error"]
    assert actual["restored_weight"] == actual["exported_weight"] == 4.0
    assert (client_directory / "checkpoint/state.index").exists()
    assert (client_directory / "text.txt").exists()
    assert list(server_directory.iterdir()) == []
