import json
import random
import shutil

import numpy as np
import pandas as pd
import pytest

import tf_sentiment
from tests.helpers import call_command, generate_reviews, read_json
from tf_sentiment.settings import PolaritySettings
from tf_sentiment.tasks.dataset_splits import load_splits
from tf_sentiment.tasks.polarity import PolarityTask
from tf_sentiment.training import trainer
from tf_sentiment.training.train_step import TrainStep
from tf_sentiment.workflows.saved_run import load_training_text_hashes

WORDS = ["happy", "sad", "day", "good", "work", "home", "love", "time", "new", "so", "my", "the"]
FLIPPED_ROWS = [5, 40, 77]
SETTINGS = {"encoder_layers": 1, "learning_rate": 3e-3, "head_learning_rate": 1e-2, "folds": 3}


def write_ratings(path):
    """The first word determines the rating, except in `FLIPPED_ROWS`."""
    generator, rows = random.Random(0), []
    for row in range(2, 122):
        words = [WORDS[row % 3], *generator.sample(WORDS[3:], 4)]
        rows.append({"text": " ".join(words), "stars": (row + (row in FLIPPED_ROWS)) % 3 + 1})
    pd.DataFrame(rows).to_csv(path, index=False)


@pytest.fixture(scope="module")
def folds_run(create_once, tiny_bert):
    def train(directory):
        write_ratings(directory / "rows.csv")
        flags = [f"--{name}={value}" for name, value in SETTINGS.items()]
        result = call_command(
            "weibo_polarity", "--train_file=rows.csv", "--output_dir=run", f"--encoder={tiny_bert}",
            "--units=8", "--attention_width=8", "--max_steps=80", "--batch_size=16", *flags,
            cwd=directory,
        )  # fmt: skip
        (directory / "stdout.txt").write_text(result.stdout)

    return create_once("folds", train) / "run"


def test_every_row_is_scored_out_of_fold_and_trained_on(folds_run):
    metrics = read_json(folds_run / "metrics.json")
    assessment = metrics["assessment"]["valid"]
    assert (metrics["train_rows"], assessment["rows"], assessment["rows_trained_on"]) == (
        120,
        120,
        0,
    )
    assert metrics["best_step"] == metrics["steps"] == 80
    assert 0.9 < metrics["valid"]["accuracy"] <= 117 / 120
    assert 0 < metrics["valid"]["mean_absolute_error"] < 0.2
    assert 0.8 < assessment["baselines"]["linear"]["score"] < 1
    assert "on 120 rows, by 3-fold cross-validation" in (folds_run / "../stdout.txt").read_text()
    assert sorted(x.name for x in (folds_run / "folds").iterdir()) == ["1.json", "2.json", "3.json"]
    (prediction,) = tf_sentiment.load(folds_run).predict("day at home")
    assert prediction["label"] == "3" and 2.5 < prediction["expected_rating"] < 3


def test_flipped_labels_are_the_first_suspects(folds_run):
    suspects = pd.read_csv(folds_run / "label_errors.csv")
    assert sorted(suspects.row[:3]) == FLIPPED_ROWS
    assert [*suspects] == ["row", "text", "column", "label", "prediction", "suspicion"]


@pytest.mark.slow
def test_resume_trains_only_the_missing_fold_and_gives_the_same_result(
    folds_run, tmp_path, monkeypatch
):
    """That fold then follows no other, so this also shows that folds share no state."""
    run = shutil.copytree(folds_run, tmp_path / "run")
    for name in ("folds/2.json", "metrics.json"):
        (run / name).unlink()
    directories, fit = [], trainer.fit
    monkeypatch.setattr(
        trainer, "fit", lambda x, **kw: directories.append(kw["directory"].name) or fit(x, **kw)
    )
    call_command("weibo_polarity", f"--flagfile={run / 'run.flags'}", f"--output_dir={run}")
    assert directories == ["2", "run"]
    actual, expected = (read_json(x / "folds/2.json")["predictions"] for x in (run, folds_run))
    np.testing.assert_allclose(actual["probabilities"], expected["probabilities"], atol=1e-6)


@pytest.mark.slow
def test_compress_keeps_out_of_fold_scores_and_flags_a_students_seen_rows(
    folds_run, tmp_path, tiny_bert
):
    call_command("compress", f"--model={folds_run}", f"--output_dir={tmp_path / 'a'}", "--margin=1")
    actual, expected = (read_json(x / "metrics.json") for x in (tmp_path / "a", folds_run))
    assert (actual["valid"], actual["assessment"]) == (expected["valid"], expected["assessment"])
    assert (tmp_path / "a/report.html").exists() and actual["compression"]["int8_kept"]

    flags = f"--output_dir={tmp_path / 'b'}", f"--student={tiny_bert}", "--max_steps=2"
    result = call_command("compress", f"--model={folds_run}", *flags)
    assessment = read_json(tmp_path / "b/metrics.json")["assessment"]["valid"]
    assert assessment["rows_trained_on"] == assessment["rows"] and "inflates" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "xla"), [("tweet_span", False), ("review_aspects", False), ("tweet_span", True)]
)
def test_folds_share_one_trace_and_train_on_no_held_out_row(
    experiment, xla, tiny_bert, tmp_path, monkeypatch
):
    from tf_sentiment.training.batching import BatchLoader

    traces, weighted_rows = [], {}
    compute_gradients, load_shards = TrainStep.compute_gradients, BatchLoader._load_shards

    def record_rows(loader, *arguments):
        arrays = load_shards(loader, *arguments)
        rows = weighted_rows.setdefault(loader._is_selected.tobytes(), set())
        rows.update(arrays["row"][arrays["weight"] > 0].tolist())
        return arrays

    monkeypatch.setattr(BatchLoader, "_load_shards", record_rows)
    monkeypatch.setattr(
        TrainStep, "compute_gradients", lambda *x: traces.append(1) or compute_gradients(*x)
    )
    generate_reviews(60).to_csv(tmp_path / "reviews.csv", index=False)
    file = "sample:tweet_span.csv" if experiment == "tweet_span" else tmp_path / "reviews.csv"
    metrics = tf_sentiment.train(
        experiment, train_file=file, output_dir=tmp_path / "run", encoder=tiny_bert, epochs=4,
        xla=xla, **SETTINGS,
    )  # fmt: skip
    *folds, final = weighted_rows.values()
    assert len(traces) == 1 and len(folds) == metrics["assessment"]["valid"]["folds"] == 3
    assert all(sum(row in fold for fold in folds) == 2 for row in final)
    assert len(pd.read_csv(tmp_path / "run/label_errors.csv"))


def test_same_file_can_initialize_any_descendant_of_a_cross_validated_run(folds_run, tmp_path):
    """The descendant has no folds, but it too has trained on every row."""
    metrics = read_json(folds_run / "metrics.json")
    metrics["assessment"]["valid"] |= {"folds": 0, "rows": 12, "rows_trained_on": 12}
    (tmp_path / "metrics.json").write_text(json.dumps(metrics))
    for run in (folds_run, tmp_path):
        settings = PolaritySettings(train_file=str(folds_run / "../rows.csv"), init_from=str(run))
        data = load_splits(PolarityTask, settings, load_training_text_hashes(folds_run))
        assert (data.fold_count, len(data.eval_splits["valid"].cells)) == (0, 12)
