import shutil

import pytest

import tf_sentiment
from experiments import self_check


@pytest.mark.parametrize(
    ("span_score", "agreement", "fails"), [(0.7, 1, False), (0.5, 1, True), (0.7, 0.9, True)]
)
def test_fails_on_baseline_score_or_cpu_disagreement(
    span_score, agreement, fails, monkeypatch, capsys
):
    requested = {}

    def train(experiment, **settings):
        requested[experiment] = settings["precision"], settings["train_file"]
        return {
            "valid": {"jaccard": span_score, "macro_f1": 0.9},
            "assessment": {"valid": {"baselines": {"trivial": {"score": 0.5}}}},
        }

    monkeypatch.setattr(tf_sentiment, "train", train)
    monkeypatch.setattr(self_check, "_compare_with_cpu", lambda *_: (agreement, 0))
    with pytest.raises(SystemExit) as exit_info:
        self_check.main(["--precision=float16"])
    assert bool(exit_info.value.code) == ("FAILED: tweet_span" in capsys.readouterr().out) == fails
    assert requested == {
        "review_aspects": ("float16", "sample:review_aspects.csv"),
        "tweet_span": ("float16", "sample:tweet_span_mixed.csv"),
        "weibo_polarity": ("float16", "sample:weibo_polarity.csv"),
    }


@pytest.mark.slow
def test_predictions_are_equal_in_a_cpu_process(span_run, tmp_path):
    shutil.copytree(span_run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    result = self_check._compare_with_cpu(str(tmp_path / "run"), "sample:tweet_span.csv")
    assert result == pytest.approx((1, 0), abs=1e-5)
