"""A column is chosen only if its header and content are unambiguous."""

import re
import shlex

import pandas as pd
import pytest

from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets.columns import LABEL, TEXT, ColumnSpec, find_columns
from tf_sentiment.datasets.table import Table

TEXTS = [f"the parcel came {n} days late" for n in range(6)]
OTHER_TEXTS = [f"we are sorry about order {n}" for n in range(6)]
LABELS, STARS, IDS = list("010101"), list("123455"), list("abcdef")
BRANDS, WORDS = ["Oak", "Elm", "Ash"] * 2, ["Fine", "Poor", "Superb", "Meh", "Fine", "Bad"]
AUTHORS = [f"{name} Moss" for name in ("Ida", "Jo", "Kai", "Lou", "Max", "Ned")]
QUESTION = "How was your visit?"


def make_table(columns):
    return Table("rows.csv", pd.DataFrame(columns, dtype="str"))


def find_headers(columns, specs=(TEXT, LABEL), flags=None, training_headers=None):
    return list(find_columns(make_table(columns), specs, flags or {}, training_headers).values())


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({" Review ": TEXTS, "LABEL": LABELS}, [" Review ", "LABEL"]),
        ({"key": IDS, "x": TEXTS, "y": LABELS}, ["x", "y"]),
        ({"text": TEXTS, "reply": OTHER_TEXTS, "label": LABELS, "stars": STARS}, ["text", "label"]),
        ({"text": TEXTS, "sentiment": ["bad", "good"] * 3, "label": LABELS}, ["text", "label"]),
        ({"title": OTHER_TEXTS, "content": TEXTS, "label": LABELS}, ["content", "label"]),
        ({"Review": STARS, "Review Text": TEXTS, "label": LABELS}, ["Review Text", "label"]),
        ({"author": AUTHORS, "body": WORDS, "label": LABELS}, ["body", "label"]),
        ({"text": TEXTS, "brand": BRANDS, "rating": STARS}, ["text", "rating"]),
        ({"text": TEXTS, "label": ["a", "a", "b", "c", "d", "NA"]}, ["text", "label"]),
        ({"text": TEXTS, "label": ['["a"]', "[]", '["a", "b"]'] * 2}, ["text", "label"]),
        ({"text": ["", "", "好吃", "", "", ""], "label": [""] * 6}, ["text", "label"]),
        ({"text": ["5"], "label": ["1"]}, ["text", "label"]),
    ],
)
def test_unambiguous_columns_are_chosen(columns, expected):
    assert find_headers(columns) == expected


@pytest.mark.parametrize(
    "template",
    [
        "2025/04/0{} 3:15:00 PM GMT+2",
        "Tue Apr 0{} 22:19:45 PDT 2009",
        "March {}, 2024 at 9:05 am",
        "2024年3月{}日 下午3:05",
        "{} days ago",
        "https://example.com/reviews/{}",
    ],
)
def test_dates_and_urls_are_not_text(template):
    columns = {"When": [template.format(n) for n in range(1, 7)], QUESTION: TEXTS}
    assert find_headers(columns, [TEXT]) == [QUESTION]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"review": TEXTS, "comment": OTHER_TEXTS, "label": LABELS}, ["review", "comment"]),
        ({"comment": WORDS, QUESTION: TEXTS, "label": LABELS}, ["comment", QUESTION]),
        ({"text": WORDS, "body": TEXTS, "label": LABELS}, ["text", "body"]),
        ({"author": AUTHORS, "opinion": WORDS, "label": LABELS}, ["author", "opinion"]),
        ({"text": TEXTS, "text.1": OTHER_TEXTS, "label": LABELS}, ["text", "text.1"]),
        ({"text": TEXTS, "category": BRANDS, "rating": STARS}, ["category", "rating"]),
        ({"text": TEXTS, "label": BRANDS, "sentiment": LABELS}, ["label", "sentiment"]),
        ({"text": TEXTS, "sentiment": list("123456"), "kind": BRANDS}, ["sentiment", "kind"]),
        ({"text": TEXTS, "brand": BRANDS}, ["brand"]),
        (
            {"text": TEXTS, 'it\'s $5, "fair"?': LABELS, "happy_" * 20: BRANDS},
            ['it\'s $5, "fair"?', "happy_" * 20],
        ),
    ],
)
def test_ambiguous_columns_are_listed_as_valid_flags(columns, expected):
    with pytest.raises(UserError) as error:
        find_headers(columns)
    arguments = shlex.split(str(error.value).partition(". Pass ")[2])[::2]
    flags = [argument.removeprefix("--").split("=", 1) for argument in arguments]
    assert [header for _, header in flags] == expected
    for flag, header in flags:
        assert header in find_headers(columns, flags={flag: header})


def test_unknown_flag_value_lists_the_columns():
    with pytest.raises(UserError, match=re.escape("no column 'body' for the text. Pass --text_c")):
        find_headers({"text": TEXTS, "label": LABELS}, flags={"text_column": "body"})


def test_later_file_labels_are_never_found_by_content():
    with pytest.raises(UserError, match="no column was found for the label"):
        find_headers(
            {"text": TEXTS, "kind": LABELS}, training_headers={"text": "text", "label": "y"}
        )


@pytest.mark.parametrize(
    ("training_header", "columns", "expected"),
    [
        ("title", {"text": TEXTS, "title": WORDS}, "title"),
        ("Review", {"Review": STARS, "Review Text": TEXTS}, "Review Text"),
        ("text", {"id": ["7"], "tweet": ["ok"]}, "tweet"),
    ],
)
def test_training_header_has_priority_if_column_holds_text(training_header, columns, expected):
    assert find_headers(columns, [TEXT], training_headers={"text": training_header}) == [expected]


def test_numbered_aspect_does_not_match_another_number():
    spec = ColumnSpec("aspect 'q.2'", "", ("q.2",))
    with pytest.raises(UserError, match="no column was found for the aspect"):
        find_headers({"text": TEXTS, "q.1": LABELS}, [spec])
