"""A run directory resumes, retrains and compresses without the encoder's directory."""

import shutil

import pytest

import tf_sentiment
from experiments import training_command
from tests import helpers
from tf_sentiment.core.errors import UserError
from tf_sentiment.encoders import factory
from tf_sentiment.settings import CompressionSettings, PolaritySettings
from tf_sentiment.workflows import train
from tf_sentiment.workflows.compress import compress

EXPERIMENT, TRAIN_FILE = "weibo_polarity", "sample:weibo_polarity.csv"
TEXTS = list(helpers.read_sample("weibo_polarity.csv").text[:20])
SETTINGS = {"train_file": TRAIN_FILE, "head": "cls", "clean": "paper", "hide": "x ", "max_steps": 4}
SETTINGS |= {"folds": 0}
SETTINGS |= {"learning_rate": 1e-2, "checkpoint_steps": 2, "precision": "float32", "units": 4}
NEGLIGIBLE_UPDATE = {"max_steps": 1, "learning_rate": 1e-12, "head_learning_rate": 1e-12}


def predict_probabilities(run_directory):
    predictions = tf_sentiment.load(run_directory).predict(TEXTS)
    return [value for x in predictions for value in x["probabilities"].values()]


def read_settings(run_directory):
    return helpers.read_json(run_directory / "run.json")["settings"]


@pytest.fixture(scope="module")
def original(tiny_bert, tmp_path_factory):
    """A directory that holds `run`, whose encoder has been moved from `encoder` to `moved`."""
    root = tmp_path_factory.mktemp("self_contained")
    encoder = shutil.copytree(tiny_bert, root / "encoder")
    tf_sentiment.train(EXPERIMENT, encoder=encoder, output_dir=root / "run", **SETTINGS)
    encoder.rename(root / "moved")
    return root


@pytest.fixture
def run_directory(original, tmp_path, monkeypatch):
    monkeypatch.chdir(original)
    return shutil.copytree(original / "run", tmp_path / "run")


@pytest.fixture
def changed_encoder(original):
    """Puts an encoder with a reordered vocabulary at the original path."""
    directory = shutil.copytree(original / "moved", original / "encoder")
    words = helpers.build_vocabulary()
    helpers.write_vocabulary(directory, words[:5] + words[:4:-1])
    yield directory
    shutil.rmtree(directory)


def interrupt_run(run_directory):
    """Leaves the state of a run that stopped after step 2."""
    (run_directory / "metrics.json").unlink()
    shutil.rmtree(run_directory / "saved_model")
    shutil.rmtree(run_directory / "checkpoints/step-00000004")


@pytest.mark.parametrize(
    "encoder", ["moved", *(pytest.param(x, marks=pytest.mark.slow) for x in ("", "encoder"))]
)
def test_resume_after_encoder_moved(encoder, run_directory, original):
    interrupt_run(run_directory)
    settings = PolaritySettings(encoder=encoder, output_dir=str(run_directory), **SETTINGS)
    with train.train_without_export(EXPERIMENT, settings, "valid") as result:
        actual = result.state.losses
        assert result.run.settings.encoder == str(original / (encoder or "encoder"))
    assert actual == helpers.read_json(original / "run/metrics.json")["curves"]["loss"]


@pytest.mark.slow
def test_resume_ignores_changed_vocabulary(run_directory, changed_encoder, original, monkeypatch):
    interrupt_run(run_directory)
    monkeypatch.setattr(factory, "DEFAULT_ENCODERS", {})  # The stored encoder replaces the default.
    tf_sentiment.train(EXPERIMENT, output_dir=run_directory, **SETTINGS)
    assert predict_probabilities(run_directory) == predict_probabilities(original / "run")


def test_restart_without_checkpoint_rejects_changed_vocabulary(run_directory, changed_encoder):
    interrupt_run(run_directory)
    shutil.rmtree(run_directory / "checkpoints")
    with pytest.raises(UserError, match="vocabulary or architecture"):
        tf_sentiment.train(EXPERIMENT, output_dir=run_directory, **SETTINGS)


@pytest.mark.slow
def test_init_from_ignores_changed_vocabulary(run_directory, changed_encoder, tmp_path):
    settings = {"train_file": TRAIN_FILE, "init_from": run_directory, **NEGLIGIBLE_UPDATE}
    tf_sentiment.train(EXPERIMENT, output_dir=tmp_path / "new", **settings)
    expected = pytest.approx(predict_probabilities(run_directory), abs=1e-4)
    assert predict_probabilities(tmp_path / "new") == expected
    inherited = read_settings(tmp_path / "new")
    assert (inherited["clean"], inherited["hide"], inherited["emoji_names"]) == (
        "paper",
        "x ",
        True,
    )


@pytest.mark.slow
def test_init_from_without_encoder_takes_explicit_defaults(run_directory, tmp_path):
    flags = [f"--train_file={TRAIN_FILE}", f"--init_from={run_directory}", "--max_steps=1"]
    flags += ["--encoder=encoder", "--clean=none", "--hide=", f"--output_dir={tmp_path / 'new'}"]
    keywords = training_command.parse_keywords(EXPERIMENT, PolaritySettings, flags)
    with pytest.raises(UserError, match="has --units=4, not 256"):
        tf_sentiment.train(EXPERIMENT, **keywords, units=256)
    tf_sentiment.train(EXPERIMENT, **keywords)
    actual = read_settings(tmp_path / "new")
    assert (actual["clean"], actual["hide"], actual["head"]) == ("none", "", "cls")


@pytest.mark.slow
def test_compress_without_encoder(run_directory, tmp_path):
    settings = CompressionSettings(model=str(run_directory), output_dir=str(tmp_path / "int8"))
    assert compress(settings)["compression"]["models"]["int8"]["agreement"] > 0.9
    assert (tmp_path / "int8/tokenizer.json").exists()


@pytest.mark.parametrize(
    ("file", "message"),
    [
        *((x, x) for x in ("trained_texts.bin", "run.json", "encoder.json", "tokenizer.json")),
        ("saved_model/variables/variables.index", "variables.index"),
        ("saved_model/variables/variables.data-00000-of-00001", r"variables.* is truncated"),
    ],
)
def test_error_names_truncated_file(file, message, run_directory, tmp_path):
    content = (run_directory / file).read_bytes()
    (run_directory / file).write_bytes(content[: len(content) // 16 * 8])
    output_directory = tmp_path / "new"
    with pytest.raises(UserError, match=message):
        compress(CompressionSettings(model=str(run_directory), output_dir=str(output_directory)))
    with pytest.raises(UserError, match=message):
        tf_sentiment.train(
            EXPERIMENT, train_file=TRAIN_FILE, init_from=run_directory, output_dir=output_directory
        )
    assert not output_directory.exists()
