"""What importing the package, or TensorFlow through it, does to the process."""

import inspect
import json

import pytest

import tf_sentiment
from tests import helpers

DESCRIBE_PROCESS = """
import gc, json, logging, os, sys
print(json.dumps({
    "backend": os.environ.get("KERAS_BACKEND"),
    "log_level": os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3",
    "logger": logging.getLogger("tensorflow").level == logging.ERROR,
    "frozen": gc.get_freeze_count() > 100_000,
    "gc": gc.isenabled(),
}))
"""


def test_public_functions_have_inspectable_signatures():
    for name in ("load", "load_keras_model"):
        assert list(inspect.signature(getattr(tf_sentiment, name)).parameters) == ["run_dir"]
    assert "train_data" in inspect.signature(tf_sentiment.train).parameters
    assert "data" in inspect.signature(tf_sentiment.evaluate).parameters


@pytest.mark.parametrize("package", ["tf_sentiment", "experiments"])
def test_import_disables_telemetry_and_loads_no_heavy_dependency(package):
    script = f"""
import os, sys
del os.environ["ORT_DISABLE_TELEMETRY"], os.environ["HF_HUB_DISABLE_TELEMETRY"]
import {package}
assert not {{"onnxruntime", "huggingface_hub", "tensorflow", "keras", "pandas"}} & set(sys.modules)
import huggingface_hub.constants
print(os.environ["ORT_DISABLE_TELEMETRY"], huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY)
"""
    assert helpers.run_python("-c", script).stdout == "1 True\n"


@pytest.mark.slow
def test_library_sets_only_environment_defaults():
    script = "import tf_sentiment; tf_sentiment.start_tensorflow()" + DESCRIBE_PROCESS
    actual = json.loads(helpers.run_python("-c", script, KERAS_BACKEND="jax").stdout)
    unchanged = {"log_level": False, "logger": False, "frozen": False, "gc": True}
    assert actual == {"backend": "tensorflow"} | unchanged


@pytest.mark.slow
def test_command_is_quiet_if_a_remote_path_imports_tensorflow():
    script = """
from experiments import command
from tf_sentiment.core.filesystem import StoragePath
command.run(lambda _: StoragePath("ram://absent").exists())
"""
    result = helpers.run_python("-c", script + DESCRIBE_PROCESS)
    assert result.stderr == ""
    expected = dict.fromkeys(("log_level", "logger", "frozen", "gc"), True)
    assert json.loads(result.stdout) == {"backend": "tensorflow"} | expected
