"""Runs every code cell of the Kaggle and Colab notebook."""

import configparser
import json
import os
import subprocess
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

import tf_sentiment
from tests.helpers import ROOT, read_sample

pytestmark = pytest.mark.slow

NOTEBOOK = json.loads((ROOT / "notebooks/kaggle_colab.ipynb").read_text())
CODE_CELLS = {
    cell["id"]: "".join(cell["source"]) for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"
}


def write_metadata_wheel(directory):
    """Writes a wheel with setup.cfg's requirements and no code, which is enough for a dry run."""
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    requirements = config["options"]["install_requires"].strip().splitlines()
    fields = ["Metadata-Version: 2.1", "Name: tf_sentiment", "Version: 999"]
    fields += [f"Requires-Dist: {requirement}" for requirement in requirements]
    path = directory / "tf_sentiment-999-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("tf_sentiment-999.dist-info/METADATA", "\n".join(fields))
        wheel.writestr("tf_sentiment-999.dist-info/WHEEL", "Wheel-Version: 1.0")
    return path


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """The notebook's variables after its parameter and install cells. pip only does a dry run."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DRY_RUN", "1")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_REPORT", "pip_report.json")
    variables = {}
    exec(CODE_CELLS["parameters"], variables)
    assert f"tf_sentiment-{tf_sentiment.__version__}-" in variables["PACKAGE_PATH"]
    variables["PACKAGE_PATH"] = str(write_metadata_wheel(tmp_path))
    exec(CODE_CELLS["install"], variables)
    return variables


def test_cells_train_predict_and_archive(namespace, tiny_bert, capsys):
    report = json.loads(Path("pip_report.json").read_text())
    assert [item["metadata"]["name"] for item in report["install"]] == ["tf_sentiment"]

    posts = read_sample("tweet_span.csv")[["text", "sentiment"]]
    posts.to_csv(namespace["TRAIN_FILE"], index=False)
    namespace["TRAINING_FLAGS"] += [f"--encoder={tiny_bert}", "--encoder_layers=1", "--max_steps=2"]
    outputs = {}
    for cell_id, source in CODE_CELLS.items():
        if cell_id not in ("parameters", "install"):
            exec(source, namespace)
            outputs[cell_id] = capsys.readouterr().out

    assert Path("runs/quick/saved_model/saved_model.pb").exists()
    prediction = json.loads(outputs["predict"].splitlines()[-1])
    assert prediction["label"] in set(posts.sentiment)
    paths = dict(line.split(": ") for line in outputs["download"].splitlines())
    assert (Path(paths["SavedModel"]) / "saved_model.pb").exists()
    assert Path(paths["Report"]).exists()
    with zipfile.ZipFile(paths["Archive"]) as archive:
        assert "saved_model/saved_model.pb" in archive.namelist()

    with pytest.raises(subprocess.CalledProcessError):  # A failure stops "Run all".
        namespace["run_module"]("missing_module")


def test_supported_tensorflow_is_kept(namespace, tmp_path, monkeypatch):
    get_requirement = namespace["get_tensorflow_requirement"]
    assert get_requirement() == f"tensorflow=={metadata.version('tensorflow')}"

    (tmp_path / "METADATA").write_text("Name: tensorflow\nVersion: 2.19.0")
    old_distribution = metadata.Distribution.at(tmp_path)
    monkeypatch.setattr(metadata, "distributions", lambda name: [old_distribution])
    monkeypatch.setenv("PATH", str(tmp_path))
    assert get_requirement() == "tensorflow"
    (tmp_path / "nvidia-smi").touch(mode=0o755)
    assert get_requirement() == "tensorflow[and-cuda]"
