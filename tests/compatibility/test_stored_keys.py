"""Pins the current run format, so that renaming a Python identifier cannot change it."""

import shutil
import tomllib
from pathlib import Path

import keras
import numpy as np
import pytest

from tests.helpers import read_json
from tf_sentiment import UserError
from tf_sentiment.core.run_format import FORMAT_VERSION
from tf_sentiment.models import build_model
from tf_sentiment.workflows.saved_run import SavedRun

TASKS = ["span", "polarity", "aspects"]
EXPECTED = tomllib.loads(Path(__file__).with_name("stored_keys.toml").read_text())
MANIFEST_FILE = "saved_model/assets.extra/tf_sentiment.json"
JSON_PATTERNS = {
    "run": "run.json",
    "manifest": MANIFEST_FILE,
    "encoder": "encoder.json",
    "metrics": "metrics.json",
    "progress": "checkpoints/step-*/progress.json",
}


def list_key_paths(value, path=()):
    """Returns the dotted path of every leaf. The items of a list share the list's path."""
    if isinstance(value, dict) and value:
        return {x for key, item in value.items() for x in list_key_paths(item, (*path, key))}
    if isinstance(value, list) and value:
        return {x for item in value for x in list_key_paths(item, path)}
    return {".".join(path)}


def get_expected(section, task):
    return EXPECTED[section]["common"] + EXPECTED[section].get(task, [])


@pytest.fixture(params=TASKS)
def task(request):
    return request.param


@pytest.fixture
def run_directory(task, request):
    return request.getfixturevalue(f"{task}_run")


@pytest.mark.parametrize("section", JSON_PATTERNS)
def test_json_keys(section, task, run_directory):
    content = read_json(max(run_directory.glob(JSON_PATTERNS[section])))
    content.pop("config", None)  # The encoder's config.json, copied verbatim.
    actual = {x.replace("assessment.test.", "assessment.valid.") for x in list_key_paths(content)}
    assert actual == set(get_expected(section, task))


def test_manifest_values(task, run_directory):
    manifest = read_json(run_directory / MANIFEST_FILE)
    assert (
        manifest["format_version"] == read_json(run_directory / "run.json")["format_version"] == 2
    )
    assert manifest["task"]["name"] == task
    # Version 1 stores weights by index, so the order matters too.
    assert manifest["weight_names"] == get_expected("weight_names", task)
    assert sorted(manifest["detailed_outputs"]) == sorted(get_expected("detailed_outputs", task))


def test_checkpoint_weight_names(task, run_directory):
    actual = read_json(max(run_directory.glob(JSON_PATTERNS["progress"])))["weight_names"]
    model_names = get_expected("weight_names", task)
    slot_names = [f"{name}/{slot}" for name in model_names for slot in ("mean", "square")]
    assert actual["model"] == model_names
    assert sorted(actual["optimizer"]) == sorted(["iterations", "learning_rate", *slot_names])


def test_file_and_array_names(task, run_directory):
    actual = {path.name for path in run_directory.iterdir() if not path.name.startswith(".")}
    assert actual == set(get_expected("files", task))
    with np.load(run_directory / "baselines.npz") as arrays:
        assert set(arrays.files) == set(get_expected("baselines", task))


@pytest.mark.parametrize("file", ["run.json", MANIFEST_FILE])
def test_later_format_version_is_rejected(file, polarity_run, tmp_path):
    directory = shutil.copytree(polarity_run, tmp_path / "run")
    (directory / file).write_text(f'{{"format_version": {FORMAT_VERSION + 1}}}')
    with pytest.raises(UserError, match=f"format version {FORMAT_VERSION + 1}"):
        SavedRun(directory)


class LayerContainer(keras.Model):
    """A model whose weights are in the order of `layers`."""

    def __init__(self, layers):
        super().__init__()
        self.contained_layers = list(layers)


def test_load_weights_matches_by_name(polarity_run):
    run = SavedRun(polarity_run)
    encoder = run.create_encoder(run.settings)
    expected = {x.path: x.numpy() for x in run.load_model(encoder).weights}
    model = build_model(run.experiment, run.settings, run.task, encoder)
    reordered = LayerContainer(reversed(model.layers))
    assert [x.path for x in reordered.weights] != list(expected)
    reordered.set_weights([np.full(x.shape, np.nan) for x in reordered.weights])

    run.load_weights(reordered, run.task)
    assert not any(np.isnan(value).any() for value in expected.values())
    np.testing.assert_equal({x.path: x.numpy() for x in reordered.weights}, expected)


def test_load_weights_rejects_unknown_name(polarity_run):
    run, layer = SavedRun(polarity_run), keras.layers.Dense(2, name="projection")
    layer.build((None, 2))
    with pytest.raises(UserError, match="projection/kernel"):
        run.load_weights(LayerContainer([layer]), run.task)
