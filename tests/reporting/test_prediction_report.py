"""The page of `predict --report`, rendered from constructed predictions."""

import itertools
import json
import re
import types

import pytest

from tests.helpers import create_table
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.reporting.count_summary import Estimate, parse_months
from tf_sentiment.reporting.error_rates import Confusion, load_run_confusion
from tf_sentiment.reporting.prediction_report import PredictionReport
from tf_sentiment.reporting.trend_chart import build_trend_chart
from tf_sentiment.tasks.aspects import AspectsTask
from tf_sentiment.tasks.evidence import extract_highlights
from tf_sentiment.tasks.polarity import PolarityTask
from tf_sentiment.tasks.schemas.aspects import AspectsSchema
from tf_sentiment.tasks.schemas.polarity import PolaritySchema
from tf_sentiment.workflows.predict import create_report

ASPECTS = ["<b>price", "food", "服务"]
ASPECTS_TASK = AspectsTask(
    schema=AspectsSchema(
        columns={"text": "text"} | {f"aspect {x!r}": x for x in ASPECTS},
        labels=["negative", "none"],
        aspects=ASPECTS,
    )
)


def create_polarity_task(*labels):
    columns = {"text": "text", "label": "label"}
    return PolarityTask(schema=PolaritySchema(columns=columns, labels=list(labels)))


def create_confusion(column, labels, matrix):
    rows = zip(labels, matrix, strict=True)
    return Confusion(
        {(column, x, y): count for x, row in rows for y, count in zip(labels, row, strict=True)}
    )


def render_page(task, labels, groups=None, **options):
    """`labels` has each row's predicted label, or its list of them."""
    columns, row_count = task.schema.label_columns, len(labels)
    table = create_table(text=["<b>cold soup"] * row_count, group=groups or [""] * row_count)
    predictions = {
        task.OUTPUT_NAMES[0]: labels,
        "probabilities": [[[0.5] * len(task.labels)] * len(columns)] * row_count,
        "no_label_reason": [""] * row_count,
    }
    report = PredictionReport(task, "group" if groups else "", **options)
    report.count_groups(table)
    report.add_chunk(table, table, predictions)
    spans = {name: [{"start": 0, "end": 3}] for name in columns}
    return report.render("new.csv", lambda quoted: [spans] * len(quoted.cells))


def render_aspects_page(complaint_counts, **options):
    labels = [["negative" if i < x else "none" for x in complaint_counts] for i in range(1000)]
    matrices = [[3, 1], [0, 996]], [[100, 100], [0, 800]], [[200, 0], [0, 800]]
    pairs = zip(ASPECTS, matrices, strict=True)
    confusion = sum((create_confusion(x, ASPECTS_TASK.labels, y) for x, y in pairs), Confusion())
    return render_page(ASPECTS_TASK, labels, **{"confusion": confusion} | options)


def parse_finding(page):
    paragraph = re.search('id="finding">(.*?)</p>', page, re.DOTALL)[1]
    return " ".join(re.sub("<.*?>", "", paragraph).split())


def parse_estimates(page):
    table = re.search('id="estimates">(.*?)</table>', page, re.DOTALL)[1]
    return [dict(re.findall(r'data-(\w+)="(.*?)"', x)) for x in re.findall("<tr (.*?)>", table)]


def test_aspects_are_ranked_by_corrected_count_and_unmeasured_come_last():
    page = render_aspects_page([500, 200, 250])
    food, service, price = parse_estimates(page)
    assert (food["name"], food["predicted"], food["count"]) == ("food", "200", "400")
    assert int(food["low"]) < 400 < int(food["high"]) and service["count"] == "250"
    assert price == {"name": "&lt;b&gt;price", "measured": "false", "predicted": "500"}
    assert "food has the most complaints of those measured: about 400" in parse_finding(page)
    assert "cannot measure &lt;b&gt;price" in parse_finding(page)
    assert "at least 6 more" in page and "about 1,500 more labelled rows" in page
    assert "<b>" not in page and "<mark>&lt;b&gt;</mark>cold soup" in page


def test_overlapping_intervals_have_no_leader():
    finding = parse_finding(render_aspects_page([0, 130, 250]))
    assert "no aspect clearly has the most complaints" in finding and "服务 may have" in finding


def test_page_without_error_rates_measures_and_ranks_nothing():
    page = render_aspects_page([1, 200, 250], confusion=None, groups=["a"] * 500 + ["b"] * 500)
    rows = [(x["predicted"], x["measured"]) for x in parse_estimates(page)]
    assert rows == [("1", "false"), ("200", "false"), ("250", "false")]
    assert "--error_rates" in parse_finding(page) and "▲" not in page


def test_not_mentioned_label_is_not_shaded():
    cells = re.findall(r"<td ([^>]*)>(\d+\.\d)%</td>", render_aspects_page([0, 200, 250]))
    assert {text for style, text in cells if "background" in style} == {"0.0", "20.0", "25.0"}


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (["north", "south"] * 500, "No group differs"),
        (["north"] * 300 + ["south"] * 700, "north has a higher rate of complaints about food"),
        (["2024/4/2"] * 300 + ["2024-03-17 10:00"] * 700, "higher in 2024-04 than in 2024-03"),
    ],
)
def test_finding_compares_groups(groups, expected):
    page = render_aspects_page([0, 140, 0], groups=groups)
    assert expected in parse_finding(page)
    assert page.count('<svg class="trend"') == (2 if "2024" in expected else 0)


def test_trend_chart_breaks_at_months_without_texts():
    months = parse_months(["", "2023-12", "2024-01", "2024-02", "2024-04"])
    estimates = [Estimate(x, x // 10, x // 10, 0, x // 5, 0) for x in (100, 100, 100, 0, 100)]
    chart = build_trend_chart(estimates, months)
    assert [(x["x"], x["value"]) for x in chart["points"]] == [(10, 50), (30, 50), (90, 50)]
    assert [(x["month"], y["month"]) for x, y in chart["segments"]] == [("2023-12", "2024-01")]
    assert parse_months(["2024-01", "2024-02", "a", "b", "c"]) == {}


def test_two_lowest_ratings_are_complaints():
    labels = list("12345")
    matrix = [[100 * (x == y) for y in labels] for x in labels]
    confusion = create_confusion("label", labels, matrix)
    page = render_page(create_polarity_task(*labels), labels * 20, confusion=confusion)
    rows = [(x["name"], x["count"]) for x in parse_estimates(page)]
    assert rows == [("1 or 2", "40"), *((x, "20") for x in labels)]
    assert re.match(r"Of 100 texts, about 40 \(.*\) are complaints, or 40%", parse_finding(page))


def test_complaint_label_is_validated():
    task = create_polarity_task("bad", "good")
    assert "A complaint is the label good." in render_page(task, ["bad"], complaint_label="GOOD")
    with pytest.raises(UserError, match="--complaint_label must be one of 'bad', 'good'"):
        PredictionReport(task, complaint_label="go.d")


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (None, "has no metrics.json"),
        ({"assessment": {}}, "not written by this version"),
        ({"model_hash": "other"}, "another model"),
        ({"model_hash": "a", "assessment": {"test": {"confusion": {"food": []}}}}, "trained on"),
    ],
)
def test_unusable_error_rates_are_rejected(metrics, message, tmp_path):
    if metrics:
        (tmp_path / "metrics.json").write_text(json.dumps(metrics))
    predictor = types.SimpleNamespace(task=ASPECTS_TASK, model_hash="a")
    with pytest.raises(UserError, match=message):
        create_report(predictor, error_rates=str(tmp_path))


def test_run_confusion_sums_the_splits(tmp_path):
    directory, split = StoragePath(tmp_path), {"confusion": {"food": [["none", "negative", 2]]}}
    assert load_run_confusion(directory) == {}
    metrics = {"assessment": {"valid": split, "test": split}}
    (tmp_path / "metrics.json").write_text(json.dumps(metrics))
    assert load_run_confusion(directory) == {("food", "none", "negative"): 4}


@pytest.mark.parametrize(
    ("words", "weights", "expected"),
    [
        (["It's ", "the ", "rude ", "staff", "!!"], [0.2, 0.3, 0.06, 0.04, 0.4], ["rude "]),
        (["it ", "is ", "not ", "there"], [0.4, 0.4, 0.1, 0.1], ["not "]),
        (["我", "的", "菜", "是", "凉", "的", "。"], [0.2, 0.2, 0.02, 0.2, 0.08, 0.1, 0.2], ["凉"]),
        (["很", "难", "吃", "啊"], [0.1, 0.3, 0.1, 0.5], ["难吃"]),
        (["so ", "😡"], [0.9, 0.1], ["😡"]),
        (["and ", "the", "..."], [0.3, 0.3, 0.4], []),
    ],
)
def test_highlights_omit_punctuation_and_stop_words(words, weights, expected):
    offsets = [len("".join(words[:index])) for index in range(len(words) + 1)]
    word_weights = dict(zip(itertools.pairwise(offsets), weights, strict=True))
    (spans,) = extract_highlights("".join(words), [word_weights])
    assert [span["text"] for span in spans] == expected
