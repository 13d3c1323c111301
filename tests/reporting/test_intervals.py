"""Intervals on small sets: their coverage, and the conclusions that follow from them."""

import numpy as np
import pytest
from scipy import stats

from tests.helpers import create_table
from tf_sentiment.models import create_task
from tf_sentiment.reporting import bootstrap
from tf_sentiment.reporting.labelled_predictions import LabelledPredictions
from tf_sentiment.reporting.statistics import compute_statistics

NO_HASHES = np.zeros(0, np.uint64)


def create_split(targets, predicted, labels="ab", texts=None):
    table = create_table(text=texts or [f"text {n}" for n in range(len(targets))], label=[*targets])
    probabilities = [[0.9 if x == label else 0.1 for x in labels] for label in predicted]
    predictions = {"label": [*predicted], "probabilities": probabilities}
    return LabelledPredictions(create_task("weibo_polarity", labels=[*labels]), table, predictions)


def compute_intervals(split):
    return bootstrap.compute_intervals(split.scores, split.bootstrap_metrics())


@pytest.mark.parametrize("correct_count", [12, 9])
def test_accuracy_interval_is_clopper_pearson(correct_count):
    split = create_split("ab" * 6, ("ab" * 6)[:correct_count] + ("ba" * 6)[correct_count:])
    expected = stats.binomtest(correct_count, 12).proportion_ci()
    assert compute_intervals(split)["accuracy"] == pytest.approx([*expected], abs=0.03)
    assert compute_intervals(split)["macro_f1"][0] < 0.8


def test_constant_model_stays_near_one_half():
    low, high = compute_intervals(create_split("a" * 49 + "b", "a" * 50))["macro_f1"]
    assert 0.4 < low < high <= 0.5


def test_class_without_rows_lowers_the_bound_only_on_a_small_set():
    small, large = (create_split("ab" * n, "ab" * n, labels="abc") for n in (100, 1000))
    assert compute_intervals(small)["macro_f1"][0] < 2 / 3
    assert compute_intervals(large)["macro_f1"][0] > 0.99


def test_retweets_do_not_narrow_the_interval():
    targets, predicted = "ab" * 15, "ab" * 10 + "ba" * 5
    texts = [f"RT @user{copy}: text {n}" for copy in range(10) for n in range(30)]
    repeated = compute_intervals(create_split(targets * 10, predicted * 10, texts=texts))
    expected = compute_intervals(create_split(targets, predicted))
    assert repeated["macro_f1"] == pytest.approx(expected["macro_f1"])


@pytest.mark.parametrize("row_count", [20, pytest.param(100, marks=pytest.mark.slow)])
def test_macro_f1_interval_covers_the_population_score(row_count):
    generator = np.random.default_rng(0)
    targets = generator.choice([*"abc"], 20_000, p=[0.6, 0.3, 0.1])
    predicted = np.where(generator.random(20_000) < 0.7, targets, generator.permutation(targets))
    score = create_split(targets, predicted, "abc").scores["macro_f1"]
    samples = (generator.choice(len(targets), row_count) for _ in range(60))
    splits = (create_split(targets[rows], predicted[rows], "abc") for rows in samples)
    intervals = np.array([compute_intervals(x)["macro_f1"] for x in splits])
    assert np.mean((intervals[:, 0] <= score) & (score <= intervals[:, 1])) >= 0.9
    assert np.diff(intervals).mean() < 3 / row_count**0.5


def test_two_better_rows_do_not_beat_a_baseline():
    baseline = create_split("ab" * 20, "ba" + "ab" * 19).predictions
    statistics = compute_statistics(
        create_split("ab" * 20, "ab" * 20), {"linear": baseline}, NO_HASHES
    )
    assert statistics["status"] == "failed"
    assert statistics["verdict"][-1].startswith("What to try next: score it on more rows")


def test_unmeasured_class_is_listed_and_withholds_support():
    targets = "ab" * 50 + "ccc"
    baselines = {"trivial": create_split(targets, "a" * 103, "abc").predictions}
    statistics = compute_statistics(create_split(targets, targets, "abc"), baselines, NO_HASHES)
    assert statistics["beats_baselines"] and statistics["status"] == "inconclusive"
    assert statistics["unmeasured"] == [{"column": "label", "label": "c", "rows": 3, "needed": 7}]
    assert "'c' needs 7 more" in statistics["verdict"][-1]

    baselines = {"trivial": create_split("ab" * 50, "a" * 100).predictions}
    statistics = compute_statistics(create_split("ab" * 50, "ab" * 50), baselines, NO_HASHES)
    assert statistics["status"] == "supported"
    assert statistics["confusion"] == {"label": [["a", "a", 50], ["b", "b", 50]]}
