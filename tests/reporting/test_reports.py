"""The evaluation report, rendered from constructed predictions."""

import re

from tests.helpers import create_table
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.reporting import results
from tf_sentiment.reporting.html import split_highlights
from tf_sentiment.reporting.labelled_predictions import LabelledPredictions
from tf_sentiment.tasks.polarity import PolarityTask
from tf_sentiment.tasks.schemas.polarity import PolaritySchema

LABELS = ["bad", "good", "unused"]
TASK = PolarityTask(
    schema=PolaritySchema(columns={"text": "text", "label": "label"}, labels=LABELS)
)
TABLE = create_table(
    text=["<b>cold soup", "late bus", "warm bread", "kind staff", ""],
    label=["bad", "good", "good", "good", "good"],
)
PREDICTIONS = {
    "label": ["bad", "bad", "good", "good", "good"],
    "probabilities": [[0.9, 0.1, 0]] * 2 + [[0.2, 0.8, 0]] * 3,
    "no_label_reason": [""] * 4 + ["blank text"],
}


def highlight_prefix(table):
    return [{"label": [{"start": 0, "end": 3}]}] * len(table.cells)


def parse_table_rows(page):
    rows = re.findall("<tr>(.*?)</tr>", page)
    return [re.findall("<t[hd][^>]*>(.*?)</t[hd]>", row) for row in rows]


def test_split_highlights_truncates_around_first_span():
    spans = [{"start": 50, "end": 52}, {"start": 0, "end": 3}]
    assert split_highlights("a" * 50 + "XY" + "b" * 50, spans, max_length=9) == [
        ("…", False), ("aaa", False), ("XY", True), ("bbbb", False), ("…", False),
    ]  # fmt: skip


def test_evaluation_report_shows_class_metrics_and_errors(tmp_path):
    directory, splits = (
        StoragePath(tmp_path),
        {"test": LabelledPredictions(TASK, TABLE, PREDICTIONS)},
    )
    metrics = results.evaluate_splits(directory, splits)
    run_metrics = {"curves": {"loss": [[1, 0.7], [2, 0.5]], "score": [[2, 0.6]]}}
    results.write_results(directory, "run", highlight_prefix, splits, metrics, run_metrics)
    page = (tmp_path / "report.html").read_text()
    rows = parse_table_rows(page)
    assert ["good", "3", "1"] in rows and ["bad", "0", "1"] in rows  # The confusion matrix.
    assert ["good", "4", "1.000", "0.750", "0.857"] in rows
    assert ["bad", "1", "0.500", "1.000", "0.667"] in rows
    assert ["3", "<mark>lat</mark>e bus", "good", "bad", "90.0%"] in rows
    assert page.count("<img") == 3 and "<b>" not in page
    assert [row for row in rows if "unused" in row] == [["label", "unused", "0", "10"]]
