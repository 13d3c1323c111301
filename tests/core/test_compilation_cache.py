"""XLA's programs are cached between runs. The tests compile for the CPU instead of a GPU."""

import os
import shutil

import pytest

from tests.helpers import run_python
from tf_sentiment.core import runtime

TRAIN = """
import sys
import tf_sentiment
tf_sentiment.start_tensorflow()
from tf_sentiment import settings
from tf_sentiment.workflows.train import train_without_export
encoder, output_dir, learning_rate = sys.argv[1:]
values = settings.SpanSettings(
    train_file="sample:tweet_span.csv", encoder=encoder, output_dir=output_dir, xla=True,
    folds=0,
    learning_rate=float(learning_rate), max_steps=2, checkpoint_steps=1, precision="float32",
)
with train_without_export("tweet_span", values, "valid"):
    pass
"""


@pytest.mark.slow
def test_resume_and_new_learning_rate_reuse_cached_programs(tiny_bert, tmp_path):
    cache = tmp_path / "cache"

    def train(output_directory, learning_rate):
        flags = f"--tf_xla_persistent_cache_directory={cache}"
        result = run_python(
            "-c", TRAIN, tiny_bert, output_directory, learning_rate, TF_XLA_FLAGS=flags
        )
        assert result.returncode == 0, result.stderr
        return sorted(cache.iterdir())

    programs = train(tmp_path / "first", 1e-3)
    assert len(programs) == 2  # Training and validation.
    assert train(tmp_path / "second", 2e-3) == programs
    shutil.rmtree(tmp_path / "first/checkpoints/step-00000002")
    assert train(tmp_path / "first", 1e-3) == programs


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Returns the TF_XLA_FLAGS that a host with one GPU of the given model gets."""
    description = tmp_path / "gpus/0/information"
    description.parent.mkdir(parents=True)
    monkeypatch.setattr(runtime, "_GPU_DESCRIPTIONS", tmp_path / "gpus")
    monkeypatch.setattr(runtime, "_GPU_DRIVER_NODES", [description])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=4")

    def configure_for_model(model, user_flags=""):
        if model:
            description.write_text(f"Model: {model}\nIRQ: 1\n")
        monkeypatch.setenv("TF_XLA_FLAGS", user_flags)
        runtime._configure_gpu_compiler()
        return os.environ["TF_XLA_FLAGS"]

    return configure_for_model


def test_cache_is_per_gpu_model_and_user_flags_take_precedence(configure, tmp_path):
    assert configure(None) == "" and not (tmp_path / "cache").exists()
    assert configure("T4") == configure("T4") != configure("H100")
    assert str(tmp_path / "cache/tf_sentiment/xla") in configure("T4")
    assert configure("T4", "--tf_xla_persistent_cache_directory=").count("directory") == 1
    assert os.environ["XLA_FLAGS"].count("autotune_level") == 1


def test_oldest_programs_are_deleted(configure, tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "_MAX_CACHED_PROGRAMS", 2)
    directory = tmp_path / "cache/tf_sentiment/xla/other"
    directory.mkdir(parents=True)
    for seconds in (3, 1, 2):
        (directory / f"{seconds}.pb").touch()
        os.utime(directory / f"{seconds}.pb", (seconds, seconds))
    configure("T4")
    assert sorted(path.stem for path in directory.iterdir()) == ["2", "3"]


def test_unwritable_cache_is_not_used(configure, tmp_path):
    (tmp_path / "cache").touch()
    assert configure("T4") == ""
