"""The reports and the demo, in Chromium."""

import re

import pandas as pd

import tf_sentiment
from tests.helpers import call_command, generate_reviews, start_command
from tests.markup_data import FORMULA_LABEL, HTML_LABEL, LABEL_COLUMN, SCRIPT


def test_reports_escape_markup(markup_run, page, tmp_path):
    flags = f"--model={markup_run}", f"--input={markup_run.parent / 'clean.csv'}"
    call_command("predict", *flags, "--report", "--output=out.csv", "--group_by=day", cwd=tmp_path)
    labels = pd.read_csv(tmp_path / "out.csv")[f"predicted_{LABEL_COLUMN}"]
    assert set(labels) <= {f"'{FORMULA_LABEL}", HTML_LABEL}
    flags += f"--output_dir={tmp_path / 'scores'}", "--compare=./run"
    stdout = call_command("evaluate", *flags, cwd=markup_run.parent).stdout
    assert re.search(r"\./run.*not significant", stdout)
    assert re.search("trained on|training", stdout)

    for path in (
        markup_run / "report.html",
        tmp_path / "scores/report.html",
        tmp_path / "out.html",
    ):
        page.goto(path.as_uri())
        text = page.inner_text("body")
        assert SCRIPT in text and HTML_LABEL in text
        assert page.locator("script, b, img[src=x]").count() == 0
        assert page.locator("mark").count() > 0
        assert page.evaluate("[...document.images].every(x => x.naturalWidth > 0)")
    assert LABEL_COLUMN in text and "2024-01" in text and "2024-02" in text


def test_report_ranks_aspects_by_complaints_in_each_group(aspects_run, page, tmp_path):
    texts = (
        ["The staff were rude."] * 3 + ["It costs a fortune."] * 2 + ["The pasta was delicious."]
    )
    shops = ["north", "north", "south", "south", "south", "north"]
    pd.DataFrame({"text": texts, "shop": shops}).to_csv(tmp_path / "in.csv", index=False)
    labelled = generate_reviews(200)
    labelled["text"] += " The end."  # Texts that were trained on give no error rates.
    tf_sentiment.evaluate(aspects_run, labelled, output_dir=tmp_path / "scores")
    flags = "--input=in.csv", "--output=out.csv", "--group_by=shop", "--error_rates=scores"
    call_command("predict", f"--model={aspects_run}", *flags, cwd=tmp_path)

    def read_ranking(element):
        rows = element.locator("table").first.locator("tr[data-name]").all()
        return [[row.get_attribute(f"data-{x}") for x in ("name", "count")] for row in rows[:2]]

    page.goto((tmp_path / "out.html").as_uri())
    assert read_ranking(page) == [["service", "3"], ["price", "2"]]
    south = page.locator("details", has_text="south")
    south.locator("summary").click()
    assert read_ranking(south) == [["price", "2"], ["service", "1"]]
    assert "It costs a fortune." in south.inner_text()
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_demo_predicts_text_and_uploaded_file(span_run, polarity_run, page, tmp_path):
    def upload_csv(content):
        (tmp_path / "upload.csv").write_text(content)
        page.set_input_files("[type=file]", tmp_path / "upload.csv")
        page.click("button")

    with start_command(
        "demo", f"--model={span_run}", f"--model={polarity_run}", "--port=0"
    ) as server:
        try:
            (url,) = re.findall(r"http://127\.0\.0\.1:\d+", server.stdout.readline())
            page.goto(url)
            page.fill("textarea", "<b>so</b> good and positive")
            page.click("button")
            assert page.locator("tbody tr").count() == 4 and page.locator("mark").count() >= 4
            assert "007" in page.inner_text("table") and page.locator("b").count() == 0
            assert page.locator("thead th").all_inner_texts()[2:4] == ["Prediction", "Confidence"]
            assert "run_2" in page.inner_text("table")

            example = page.locator(".example").first.inner_text()
            page.locator(".example").first.click()
            assert page.input_value("textarea") == example and example in page.inner_text("table")

            upload_csv("id,review\n1,很好 positive\n2,negative\n")
            assert page.locator("h2").all_inner_texts() == ["Row 2", "Row 3"]
            upload_csv("id,number\n1,2\n")
            assert "'id', 'number' under “Text column”" in page.inner_text("[role=alert]")
            page.get_by_label("Text column").fill("number")
            upload_csv("id,number\n1,2\n")
            assert page.locator("h2").all_inner_texts() == ["Row 2"]
            assert page.request.get(url, headers={"Host": "example.test"}).status == 400
        finally:
            server.kill()
