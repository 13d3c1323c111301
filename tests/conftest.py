"""Shared fixtures. Tests must copy a shared run directory before they modify it."""

import os
import shutil
from pathlib import Path

import pytest

import tf_sentiment
from experiments import command

# Tiny models spend their time compiling, and a second test process needs the other core.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
command.start_tensorflow()

import filelock  # noqa: E402
import tensorflow as tf  # noqa: E402

from tests import helpers, markup_data  # noqa: E402

# Must precede every other use of TensorFlow.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 4
)

INTEGRATION_DIRECTORY = Path(__file__).parent / "integration"
LEARNING_RATES = {"learning_rate": 3e-3, "head_learning_rate": 1e-2}


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=0, help="Number of SIGKILLs per task's run.")


@pytest.hookimpl(tryfirst=True)  # Before `-m` deselects.
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(INTEGRATION_DIRECTORY) or "page" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def create_once(tmp_path_factory):
    """Returns `create(name, write)`, which calls `write(directory)` in one xdist worker only."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def create(name, write):
        directory, completion_marker = root / name, root / f"{name}.complete"
        with filelock.FileLock(root / f"{name}.lock"):
            if not completion_marker.exists():
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                write(directory)
                completion_marker.touch()
        return directory

    return create


@pytest.fixture(scope="session")
def tiny_bert(create_once):
    return create_once("tiny_bert", helpers.write_tiny_bert)


@pytest.fixture(scope="session")
def tiny_encoder(tiny_bert):
    from tf_sentiment.encoders.pretrained.loader import PretrainedTransformer

    return PretrainedTransformer(str(tiny_bert))


@pytest.fixture(scope="session")
def span_run(create_once, tiny_bert):
    """The run directory of a tiny `tweet_span` model, trained on the sample."""

    def train(directory):
        tf_sentiment.train(
            "tweet_span", train_file="sample:tweet_span.csv", output_dir=directory / "run",
            encoder=tiny_bert, batch_size=16, epochs=12, validation_epochs=12, precision="float32",
            folds=0, **LEARNING_RATES,
        )  # fmt: skip

    return create_once("span", train) / "run"


@pytest.fixture(scope="session")
def polarity_run(create_once, tiny_bert):
    """The run directory of a tiny `weibo_polarity` model, trained on `../posts.csv`.

    That file has three imbalanced classes, sorted by label, in the columns `Body` and `Mood`.
    """

    def train(directory):
        rows = helpers.read_sample("tweet_span.csv").sort_values("sentiment")
        labels = rows.sentiment.map({"negative": "-1", "neutral": "So-so", "positive": "007"})
        texts = rows.text + " " + rows.sentiment  # A tiny random encoder can learn this much.
        posts = rows.assign(Body=texts, Mood=labels)[["Body", "Mood"]]
        posts.to_csv(directory / "posts.csv", index=False)
        tf_sentiment.train(
            "weibo_polarity", train_file=directory / "posts.csv", output_dir=directory / "run",
            encoder=tiny_bert, units=16, attention_width=8, clean="paper", epochs=8, split="8:1:1",
            precision="float32", **LEARNING_RATES,
        )  # fmt: skip

    return create_once("polarity", train) / "run"


@pytest.fixture(scope="session")
def aspects_run(create_once, tiny_bert):
    """The run directory of a tiny `review_aspects` model, trained on `../reviews.csv`."""

    def train(directory):
        helpers.generate_reviews(200).to_csv(directory / "reviews.csv", index=False)
        tf_sentiment.train(
            "review_aspects", train_file=directory / "reviews.csv", output_dir=directory / "run",
            encoder=tiny_bert, units=16, batch_size=16, epochs=15, validation_epochs=15,
            dropout=0.0, precision="float32", folds=0, **LEARNING_RATES,
        )  # fmt: skip

    return create_once("aspects", train) / "run"


@pytest.fixture(scope="session")
def markup_run(create_once, tiny_bert):
    """The run directory of a polarity model, trained on `markup_data.ROWS` in `../clean.csv`."""

    def train(directory):
        markup_data.ROWS.to_csv(directory / "clean.csv", index=False)
        tf_sentiment.train(
            "weibo_polarity", train_file=directory / "clean.csv", output_dir=directory / "run",
            encoder=tiny_bert, encoder_layers=1, units=4, label_column=markup_data.LABEL_COLUMN,
            folds=0, max_steps=30, drop_shortcuts=True, learning_rate=5e-3, head_learning_rate=1e-2,
        )  # fmt: skip

    return create_once("markup", train) / "run"


@pytest.fixture
def page():
    """A Chromium page. Fails the test if the page requests anything but files and loopback."""
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        page, urls = playwright.chromium.launch(executable_path=executable).new_page(), []
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert [x for x in urls if not x.startswith(("file:", "data:", "http://127.0.0.1:"))] == []
