import numpy as np
import pytest
from sklearn import metrics

from tests.helpers import create_table
from tf_sentiment.models import create_task
from tf_sentiment.reporting.labelled_predictions import LabelledPredictions
from tf_sentiment.reporting.statistics import compute_statistics
from tf_sentiment.tasks.formatters import get_formatter
from tf_sentiment.tasks.ratings import parse_ratings

STARS = [*"12345"]


def test_only_three_or_more_distinct_numbers_are_ratings():
    assert parse_ratings(["1 star", "2 stars", "4,5", "5.0"]).tolist() == [1, 2, 4.5, 5]
    assert parse_ratings(["-1", "0", "+1"]).tolist() == [-1, 0, 1]
    for labels in (["0", "1"], ["1", "2", "good"], ["1", "1 star", "2"], ["1", "2", "inf"]):
        assert parse_ratings(labels) is None


@pytest.mark.parametrize("seed", range(3))
def test_rating_metrics_match_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    targets = generator.integers(1, 6, 200)
    predicted = np.clip(targets + generator.integers(-2, 3, 200), 1, 5)
    predictions = {"label": [*map(str, predicted)], "probabilities": [[0.2] * 5] * 200}
    table = create_table(text=range(200), label=targets)
    split = LabelledPredictions(create_task("weibo_polarity", labels=STARS), table, predictions)
    expected = {
        "mean_absolute_error": metrics.mean_absolute_error(targets, predicted),
        "quadratic_kappa": metrics.cohen_kappa_score(targets, predicted, weights="quadratic"),
        "macro_f1": metrics.f1_score(targets, predicted, average="macro"),
    }
    intervals = compute_statistics(split, {}, np.zeros(0, np.uint64))["intervals"]
    for name, value in expected.items():
        assert split.scores[name] == pytest.approx(value)
        assert value - 0.2 < intervals[name][0] < value < intervals[name][1] < value + 0.2


def test_expected_rating_is_predicted_only_for_ratings():
    predictions = {"label": ["5"], "probabilities": [[0.25, 0, 0, 0.25, 0.5]]}
    formatter = get_formatter(create_task("weibo_polarity", labels=STARS))
    assert formatter.to_records(predictions)[0]["expected_rating"] == 3.75
    assert formatter.to_columns(predictions)["expected_rating"] == [3.75]
    assert formatter.create_unlabelled_record()["expected_rating"] is None
    formatter = get_formatter(create_task("weibo_polarity", labels=[*"abcde"]))
    assert "expected_rating" not in formatter.to_records(predictions)[0]
