"""`--init_from`, on a file system that only `tf.io.gfile` can access."""

import numpy as np
import pytest
import tensorflow as tf

import tf_sentiment
from tests.helpers import read_sample
from tf_sentiment import UserError
from tf_sentiment.core import filesystem, locks
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.near_duplicates import find_seen_texts
from tf_sentiment.models import review_aspects
from tf_sentiment.tasks.dataset_splits import load_splits
from tf_sentiment.workflows.predict import predict_file
from tf_sentiment.workflows.saved_run import load_training_text_hashes

ROWS = read_sample("review_aspects.csv")
REMOTE_ROOT = StoragePath("ram://retraining")
INITIAL_SETTINGS = {"encoder": "bilstm", "vector_width": 4, "units": 4, "decision_offsets": False}
INITIAL_SETTINGS |= {"max_steps": 3, "learning_rate": 0.1, "head_learning_rate": 0.1, "folds": 0}


def write_remote_csv(name, rows):
    filesystem.write_text(REMOTE_ROOT / name, rows.to_csv(index=False))
    return str(REMOTE_ROOT / name)


@pytest.fixture(scope="module")
def initial_run():
    file = write_remote_csv("initial.csv", ROWS[:100].drop(columns="ambience"))
    directory = REMOTE_ROOT / "initial"
    tf_sentiment.train("review_aspects", train_file=file, output_dir=directory, **INITIAL_SETTINGS)
    return directory


@pytest.mark.slow
def test_run_input_and_output_may_be_remote(initial_run):
    file, output = write_remote_csv("new.csv", ROWS[:3]), REMOTE_ROOT / "out.csv"
    predict_file(tf_sentiment.load(initial_run), file, output, columns={})
    assert output.read_bytes().count(b"\n") == 4
    assert not tf.io.gfile.exists(str(initial_run / ".lock"))


@pytest.mark.slow
def test_existing_labels_and_aspects_keep_their_weights(initial_run, tmp_path):
    rows = ROWS.assign(food=ROWS.food.where(ROWS.index % 9 > 0, "awful"))
    tf_sentiment.train(
        "review_aspects", train_file=write_remote_csv("more.csv", rows), output_dir=tmp_path,
        init_from=initial_run, max_steps=1, learning_rate=1e-9, head_learning_rate=1e-9,
        decision_offsets=False, folds=0,
    )  # fmt: skip
    old, new = (tf_sentiment.load(x).predict(ROWS.text[200])[0] for x in (initial_run, tmp_path))
    assert list(new["labels"]) == [*old["labels"], "ambience"]
    for aspect, before in old["probabilities"].items():
        after = new["probabilities"][aspect]
        assert list(after) == ["awful", *before]
        logits = [np.log([x[label] for label in before]) for x in (before, after)]
        # The runs' temperatures differ, so the logits agree up to a scale and a shift.
        assert np.corrcoef(*logits)[0, 1] > 0.9999


def test_validation_split_excludes_initial_training_texts(initial_run):
    settings = review_aspects.Settings(
        train_file=write_remote_csv("more.csv", ROWS), seed=2, folds=0
    )
    hashes = load_training_text_hashes(initial_run)
    texts = load_splits(review_aspects.Task, settings, hashes).eval_splits["valid"].cells.text
    assert len(texts) == 24
    assert not find_seen_texts(texts, hashes).any()


@pytest.mark.parametrize(
    ("experiment", "settings", "message"),
    [
        ("weibo_polarity", {}, "is a run of review_aspects"),
        ("review_aspects", {"units": 5}, "has --units=4, not 5"),
    ],
)
def test_another_architecture_is_rejected(initial_run, experiment, settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        tf_sentiment.train(experiment, init_from=initial_run, output_dir=tmp_path, **settings)


def test_resume_rejects_changed_training_file(initial_run):
    file = write_remote_csv("changed.csv", ROWS[:101].drop(columns="ambience"))
    with pytest.raises(UserError, match="contents of --train_file differ"):
        tf_sentiment.train(
            "review_aspects", train_file=file, output_dir=initial_run, **INITIAL_SETTINGS
        )


def test_remote_lease_excludes_others_until_it_expires():
    lease = REMOTE_ROOT / "lease"
    with locks.acquire_lock(lease, "run"), pytest.raises(UserError, match="Another process"):
        locks.acquire_lock(lease, "run").__enter__()
    filesystem.write_json(lease, {"time": 0})
    with locks.acquire_lock(lease, "run"):
        assert filesystem.read_json(lease)["time"] > 0
