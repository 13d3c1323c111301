import itertools
import json
import shutil

import numpy as np
import pytest
from scipy import stats

from experiments.reproduction import claims, tables
from experiments.reproduction.study import STUDIES_DIRECTORY, Claim, read_study
from experiments.training_command import parse_settings
from tests.helpers import ROOT, run_command, run_failing_command
from tf_sentiment.core.errors import UserError
from tf_sentiment.models import import_model_module

STUDY = """
experiment = "weibo_polarity"
scores = ["accuracy", "macro_f1"]
timed = true
rows = [{ name = "trained" }, { name = "idle", laptop = "--learning_rate=1e-9 --max_steps=1" }]
claims = [
    { text = "Training helps", row = "trained", over = "idle" },
    { text = "Training harms", row = "idle", over = "trained", size = 0.9 },
]
[scales.laptop]
seeds = 2
flags = "--head=cls --epochs=4 --batch_size=8 --learning_rate=1e-2 --split=7:1:2"
"""


@pytest.mark.slow
def test_study_runs_resumes_and_updates_docs(tiny_bert, tmp_path):
    rows = (f"{word} {n},{word}\n" for n in range(100) for word in ("positive", "negative"))
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(rows))
    (tmp_path / "custom.toml").write_text(STUDY)
    (tmp_path / "page.md").write_text(
        "Before\n<!-- results: custom_laptop -->\n<!-- end -->\nAfter"
    )
    flags = "--paper=custom.toml", f"--train_file={tmp_path / 'rows.csv'}", "--results_dir=."
    flags += (f"--flags=--encoder={tiny_bert}",)
    assert "cannot tell" in run_command("reproduce", *flags, "--seeds=1", cwd=tmp_path).stdout
    resumed = run_command("reproduce", *flags, "--docs_dir=.", cwd=tmp_path)
    assert resumed.stderr.count("Precision:") == 2  # The first seed's runs were not repeated.

    text = (tmp_path / "custom_laptop.json").read_text()
    results = json.loads(text)
    assert [x["verdict"] for x in results["claims"]] == ["holds", "does not hold"]
    assert len(results["runs"]) == 4 and str(tmp_path.parent) not in text
    last = results["runs"][-1]
    assert "--max_steps=1" in last["flags"] and "--seed=2" in last["flags"]
    assert len(last["sha256"]["train_file"]) == 64 and last["hardware"] and last["versions"]
    page = (tmp_path / "page.md").read_text()
    assert page.startswith("Before") and page.endswith("After") and "| Training helps |" in page
    assert "idle" in (tmp_path / "images/custom_laptop.svg").read_text()


def test_study_requires_train_file(tmp_path):
    assert "Pass --train_file" in run_failing_command(
        "reproduce", "--paper=tweet_span", cwd=tmp_path
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("rows = [", "is not a study"),
        (STUDY.replace("timed", "timid"), "unknown key timid"),
        (STUDY.replace("seeds = 2", ""), "missing key seeds"),
        (STUDY.replace('over = "idle"', 'over = "lazy"'), "no row is named lazy"),
    ],
)
def test_invalid_study_is_rejected(content, message, tmp_path):
    (tmp_path / "custom.toml").write_text(content)
    with pytest.raises(UserError, match=message):
        read_study(str(tmp_path / "custom.toml"))


@pytest.mark.parametrize("name", sorted(path.stem for path in STUDIES_DIRECTORY.glob("*.toml")))
def test_shipped_rows_have_valid_and_distinct_flags(name):
    study = read_study(name)
    settings_type = import_model_module(study.experiment).Settings
    cells = list(itertools.product(study.scales, study.conditions, study.rows))
    parsed = {parse_settings(study.experiment, settings_type, study.get_flags(*x)) for x in cells}
    assert len(parsed) == len(cells)


def test_docs_match_committed_results(tmp_path):
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    assert tables.update_docs(docs, ROOT / "experiments/results") == []


def test_interval_without_bootstrap_equals_t_interval():
    differences = np.array([0.01, 0.04, 0.02])
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    assert claims.compute_paired_interval(differences) == pytest.approx(list(expected))


def test_interval_covers_true_difference():
    generator, covered_count = np.random.default_rng(0), 0
    for _ in range(300):
        rows = 0.02 + generator.normal(0, 0.2, 100) + generator.normal(0, 0.02, (3, 1))
        samples = rows[:, generator.integers(100, size=(200, 100))].mean(-1)
        low, high = claims.compute_paired_interval(rows.mean(1), samples)
        covered_count += low < 0.02 < high
    assert 0.91 < covered_count / 300 < 0.99


@pytest.mark.parametrize(
    ("fields", "low", "high", "expected"),
    [
        ({}, 0.01, 0.02, claims.HOLDS),
        ({}, -0.01, 0.02, claims.INCONCLUSIVE),
        ({}, -0.02, -0.01, claims.FAILS),
        ({"effect_size": 0.03}, 0.01, 0.04, claims.HOLDS),
        ({"effect_size": 0.03}, 0.01, 0.02, claims.FAILS),
        ({}, -0.004, -0.001, claims.IMMATERIAL),
        ({}, -0.004, 0.004, claims.IMMATERIAL),
        ({"effect_size": 0.03}, -0.004, 0.004, claims.FAILS),
        ({"margin": 0.01}, -0.005, 0.005, claims.HOLDS),
        ({"margin": 0.01}, -0.005, 0.02, claims.INCONCLUSIVE),
        ({"margin": 0.01}, -0.03, -0.02, claims.FAILS),
    ],
)
def test_conclusion_follows_from_interval(fields, low, high, expected):
    claim = Claim(text="", row="", reference_row="", **fields)
    assert claims.choose_conclusion(claim, low, high, zero_margin=0.005) == expected


@pytest.mark.slow
def test_frozen_scale_shares_states_of_the_first_rows(tiny_bert, tmp_path):
    flags = "--head=cls --max_steps=2 --split=2:1:1 --frozen_layers=2 --cache_frozen_layers"
    scale = f'[scales.frozen]\nseeds = 2\nrows = 80\nflags = "{flags} --encoder={tiny_bert}"'
    header = 'experiment = "weibo_polarity"\nscores = ["accuracy"]\nrows = [{ name = "cls" }]\n'
    (tmp_path / "custom.toml").write_text(header + scale)
    arguments = "--paper=custom.toml", "--scale=frozen", "--train_file=sample:weibo_polarity.csv"
    run_command("reproduce", *arguments, "--output_dir=out", cwd=tmp_path)

    runs = json.loads((tmp_path / "out/custom_frozen.json").read_text())["runs"]
    assert [x["seed"] for x in runs] == [1, 2] and all(30 < x["train_rows"] < 50 for x in runs)
    assert len(list((tmp_path / "out/frozen").glob("*.sqlite"))) == 1
    assert not (tmp_path / "experiments").exists()
