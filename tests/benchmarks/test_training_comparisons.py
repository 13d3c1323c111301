"""`training_time` and `training_command` give both sides the same rows, and score them alike."""

import json

import pytest

from experiments.benchmarks import reference_training, training, whole_command
from tests.benchmarks.fakes import ACTUAL_SECONDS, REFERENCE_SECONDS, run_in_process
from tests.helpers import call_command, run_command
from tf_sentiment.core.errors import UserError
from tf_sentiment.settings import Settings

SAMPLE = "sample:tweet_span.csv"
POLARITY_COLUMNS = ["--text_column=text", "--label_column=sentiment"]


@pytest.mark.slow
def test_training_time_scores_both_sides(tiny_bert, monkeypatch):
    for module in (training, reference_training):
        monkeypatch.setattr(module, "run_in_subprocess", run_in_process)
    run = ["tweet_span", f"--encoder={tiny_bert}", "--encoder_layers=1", "--epochs=1"]
    result = training.compare_training_time(run, SAMPLE, SAMPLE, "", None, 3, None)
    actual, reference = result["ours"], result["peer"]
    assert actual["train_rows"] < reference["train_rows"] == 180
    assert (actual["epochs"], reference["epochs"], result["times_faster"]) == (1, 3, 3)
    low, high = actual["test_intervals"]["jaccard"]
    assert low < actual["test"]["jaccard"] < high
    assert result["against_peer_score"]["lead"] == pytest.approx(
        actual["test"]["jaccard"] - reference["test"]["jaccard"]
    )
    json.dumps(result)


@pytest.mark.slow
def test_training_time_command_interleaves_and_projects(tiny_bert, tmp_path):
    run = f"weibo_polarity --encoder={tiny_bert} --head=cls --epochs=1 {' '.join(POLARITY_COLUMNS)}"
    flags = [f"--run={run}", f"--train_file={SAMPLE}", f"--test_file={SAMPLE}", "--peer_steps=3"]
    flags += ["--comparison=training_time", f"--output_dir={tmp_path}/run"]
    result = json.loads(run_command("benchmark", *flags).stdout)
    actual, reference = result["ours"], result["peer"]
    assert reference["projected_from_steps"] == 3 and "test" not in reference
    assert actual["train_rows"] == reference["train_rows"] and "test_intervals" in actual
    low, high = result["times_faster_interval"]
    assert low <= result["times_faster"] <= high
    assert "--folds=0" in (tmp_path / "run" / "run.flags").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "file", "repeats"),
    [
        (["weibo_polarity", "--head=cls", *POLARITY_COLUMNS], SAMPLE, 2),
        (["review_aspects", "--units=4"], "sample:review_aspects.csv", 1),
    ],
)
def test_training_command_alternates_seeds(run, file, repeats, tiny_bert, monkeypatch):
    turns = []

    def run_actual(name, *flags):
        turns.append(("ours", *(x for x in flags if x.startswith("--seed"))))
        call_command(name, *flags)
        return ACTUAL_SECONDS

    def run_reference(*arguments, **options):
        turns.append(("peer", f"--seed={options['seed']}"))
        assert len(arguments[3]) + len(options["valid_rows"]) == 60
        return run_in_process(*arguments, **options) | {"test_seconds": 1.0}

    monkeypatch.setattr(whole_command, "time_command", run_actual)
    monkeypatch.setattr(whole_command, "_MAX_TEST_ROWS", 50)
    monkeypatch.setattr(reference_training, "run_in_subprocess", run_reference)
    run = [*run, f"--encoder={tiny_bert}", "--encoder_layers=1", "--max_steps=1", "--folds=0"]
    result = whole_command.compare_training_command(run, file, file, 60, repeats, 1, None)
    assert turns == [(x, f"--seed={n + 1}") for n in range(repeats) for x in ("ours", "peer")]
    assert (result["rows"], result["test_rows"]) == (60, 50)
    assert result["times_faster"] == (REFERENCE_SECONDS - 1) / ACTUAL_SECONDS
    for repeat in result["repeats"]:
        difference = repeat["ours"]["score"] - repeat["peer"]["score"]
        assert repeat["against_peer_score"]["lead"] == pytest.approx(difference)
    json.dumps(result)


def test_encoder_without_reference_is_rejected():
    with pytest.raises(UserError, match="cannot load --encoder=bilstm"):
        reference_training.get_encoder(Settings(encoder="bilstm"))
