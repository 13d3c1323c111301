"""When a file is cross-validated, and which rows each fold holds out."""

import pandas as pd
import pytest

from tf_sentiment import UserError
from tf_sentiment.settings import PolaritySettings
from tf_sentiment.tasks.dataset_splits import load_splits
from tf_sentiment.tasks.polarity import PolarityTask
from tf_sentiment.workflows.cross_validation import count_fold_steps


@pytest.fixture
def load(tmp_path):
    def load_rows(labels, texts=None, seen=(), **settings):
        texts = texts or [f"text {n}" for n in range(len(labels))]
        pd.DataFrame({"text": texts, "label": [*labels]}).to_csv(tmp_path / "a.csv", index=False)
        settings = PolaritySettings(train_file=str(tmp_path / "a.csv"), **settings)
        return load_splits(PolarityTask, settings, *seen)

    return load_rows


@pytest.mark.parametrize(
    ("labels", "settings", "expected"),
    [
        ("ab" * 400, {}, 5),
        ("ab" * 600, {}, 0),
        ("a" * 1170 + "b" * 30, {}, 5),
        ("ab" * 600, {"max_train_rows": 100}, 5),
        ("ab" * 600, {"folds": 3}, 3),
        ("ab" * 40, {"folds": 0}, 0),
        ("ab" * 40, {"split": "9:1"}, 0),
        ("ab" * 40, {"schedule": "plateau"}, 0),
        ("aabb", {}, 4),
    ],
    ids=range(9),
)
def test_folds_are_automatic_if_a_split_cannot_measure_the_classes(
    load, labels, settings, expected
):
    data = load(labels, **settings)
    assert data.fold_count == expected
    if expected:
        assert len(data.train.cells) == settings.get("max_train_rows", len(labels))
        assert data.eval_splits["valid"].cells.equals(data.train.cells)


def test_large_file_with_a_rare_class_keeps_one_split(load):
    texts = [f"{n} " * 150 for n in range(1200)]
    assert load("a" * 1170 + "b" * 30, texts).fold_count == 0


def test_folds_are_stratified_and_keep_retweets_together(load):
    texts = [x.format(f"post {n}") for n in range(60) for x in ("{}", "RT @a: {}", "{}!")]
    data = load("a" * 150 + "b" * 30, texts)
    assert (data.fold_ids.groupby(data.group_ids).nunique() == 1).all()
    assert pd.crosstab(data.fold_ids, data.train.cells.label).to_numpy().tolist() == [[30, 6]] * 5


def test_rows_that_an_earlier_model_trained_on_are_in_no_fold(load):
    data = load("ab" * 30, seen=[load("ab" * 20).trained_hashes])
    assert (len(data.train.cells), data.fold_ids.index.tolist()) == (60, [*range(42, 62)])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"folds": 1}, "holds out nothing"),
        ({"folds": 9}, "8 distinct texts"),
        ({"folds": 2, "valid_file": "b.csv"}, "which --valid_file needs"),
    ],
)
def test_impossible_folds_are_rejected(load, settings, message):
    with pytest.raises(UserError, match=message):
        load("ab" * 4, **settings)


@pytest.mark.parametrize(("final_steps", "expected"), [(100, 80), (200, 125), (1000, 500)])
def test_only_a_long_runs_folds_are_shortened(final_steps, expected):
    assert count_fold_steps(PolaritySettings(max_steps=final_steps), 64, fold_count=5) == expected
