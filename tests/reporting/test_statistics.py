import numpy as np
import pandas as pd
import pytest

from tests.helpers import create_table
from tf_sentiment.datasets.near_duplicates import hash_texts
from tf_sentiment.reporting.labelled_predictions import LabelledPredictions
from tf_sentiment.reporting.statistics import (
    compute_calibration,
    compute_statistics,
)
from tf_sentiment.tasks.polarity import PolarityTask
from tf_sentiment.tasks.schemas.polarity import PolaritySchema

SCHEMA = PolaritySchema(columns={"text": "text", "label": "label"}, labels=["a", "b"])
TABLE = create_table(text=[f"text {n}" for n in range(400)], label=["a", "b"] * 200)
NO_HASHES = np.zeros(0, np.uint64)


def create_predictions(incorrect_rows):
    labels = ["ab"[(n + (n in incorrect_rows)) % 2] for n in range(400)]
    return {"label": labels, "probabilities": [[0.9, 0.1]] * 400}


def create_split(**outputs):
    """Returns predictions whose first 80 rows of 400 are incorrect."""
    predictions = create_predictions(range(80)) | outputs
    return LabelledPredictions(PolarityTask(schema=SCHEMA), TABLE, predictions)


def test_accuracy_interval_matches_binomial_interval():
    statistics = compute_statistics(create_split(), {}, NO_HASHES)
    assert statistics["intervals"]["accuracy"] == pytest.approx([0.761, 0.839], abs=0.006)
    assert statistics["verdict"][0].startswith("Macro F1 is 0.800 (95% interval 0.7")
    assert statistics["beats_baselines"] is None


def test_paired_test_detects_difference_despite_overlapping_intervals():
    baselines = {
        "trivial": create_predictions(range(90)),
        "linear": create_predictions(range(100, 190)),
    }
    statistics = compute_statistics(create_split(), baselines, NO_HASHES)
    correlated, uncorrelated = statistics["baselines"].values()
    assert correlated["interval"][1] > statistics["intervals"]["macro_f1"][0]
    assert correlated["p"] < 0.01 and uncorrelated["p"] > 0.2
    _, significant, insignificant, _ = statistics["verdict"]
    assert "0.025 above the majority-class baseline (0.775). The model beats it" in significant
    assert "does not beat it: the difference is not significant" in insignificant
    assert statistics["beats_baselines"] is False


def test_conclusions_describe_lower_and_equal_scores():
    baselines, comparisons = {"linear": create_predictions(range(40))}, {"old": create_split()}
    _, lower, equal, _ = compute_statistics(create_split(), baselines, NO_HASHES, comparisons)[
        "verdict"
    ]
    assert lower.startswith(
        "Macro F1 is 0.100 below the TF-IDF linear baseline (0.900). The model does not beat it ("
    )
    assert equal.startswith("Macro F1 equals that of the comparison run old (0.800).")


def test_scores_are_repeated_without_training_texts():
    hashes = hash_texts(pd.Series([f"TEXT  {n}" for n in range(200, 400)])).to_numpy()
    statistics = compute_statistics(create_split(), {}, hashes)
    assert (statistics["rows_trained_on"], statistics["without_them"]["accuracy"]) == (200, 0.6)
    assert statistics["verdict"][-1] == (
        "200 of these texts were trained on, which inflates the score. "
        "Macro F1 is 0.600 without them."
    )


def test_score_is_repeated_without_unreadable_rows():
    split = create_split(no_label_reason=["blank text"] * 80 + [""] * 320)
    statistics = compute_statistics(split, {}, NO_HASHES)
    assert statistics["unreadable_rows"] == {"blank text": 80}
    assert statistics["verdict"][-1].endswith("Macro F1 is 1.000 without them.")


def test_calibration_error_and_thresholds():
    frame = pd.DataFrame(
        {"confidence": [0.55] * 4 + [1.0] * 4, "score": [1, 1, 0, 0.5, 1, 1, 1, 0]}
    )
    result = compute_calibration(frame)
    assert result["error"] == pytest.approx((0.05 + 0.25) / 2)
    assert result["cut_offs"][2] == {"confidence": 0.6, "kept": 4, "share": 0.5, "accuracy": 0.75}
