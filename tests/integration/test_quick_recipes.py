"""The `quick` recipes as users run them. They download a small pretrained encoder."""

import re

import tf_sentiment
from tests.helpers import DEFAULT_THREAD_ENV, check_portable, read_json, run_command

LOG_PREFIXES = (
    *("Columns", "Rows", "'neutral'", "Encoder", "Precision", "Training", "Step", "Fetching"),
    *("Classes", "Duplicates", "Overlap", "Tokens"),
)


def run_quick_recipe(experiment, directory):
    flags = "--recipe=quick", "--output_dir=run"
    result = run_command(experiment, *flags, cwd=directory, **DEFAULT_THREAD_ENV)
    check_portable(directory / "run")
    return result, read_json(directory / "run/metrics.json"), tf_sentiment.load(directory / "run")


def test_span_recipe_learns_and_logs_only_its_own_messages(tmp_path):
    result, metrics, predictor = run_quick_recipe("tweet_span", tmp_path)
    assert metrics["valid"]["jaccard"] > 0.85
    expected = ["fabulous", "miserable", "Lovely", "terrible", "see you at the station at nine"]
    assert re.findall(r"    -> (.*)", result.stdout) == expected
    assert "linear" in result.stdout
    lines = filter(None, map(str.strip, result.stderr.splitlines()))
    assert [line for line in lines if not line.startswith(LOG_PREFIXES)] == []

    # The emoji express no sentiment, so "lovely" is the only correct span.
    long_text = "the bus stops at the corner of the road . " * 80 + "the view is wonderful"
    first, second = predictor.predict(
        ["🚲 ｆｕｌｌ   café  was lovely 🚶🏽", long_text], "positive"
    )
    assert "lovely" in first["selected_text"]
    assert second["selected_text"].endswith("wonderful")


def test_aspects_recipe_learns_and_attends_to_each_aspects_clause(tmp_path):
    result, metrics, predictor = run_quick_recipe("review_aspects", tmp_path)
    assert metrics["valid"]["macro_f1"] > 0.8
    assert "--aspect_columns=food,service,price,ambience" in result.stderr
    assert "'service': 'negative'" in result.stdout

    text = "The pasta was delicious, but the staff were rude."
    evidence = predictor.predict(text, evidence=True)[0]["evidence"]
    assert evidence["food"][0]["end"] <= text.index("but") <= evidence["service"][0]["start"]
