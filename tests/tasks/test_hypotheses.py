import numpy as np
import pytest

from tf_sentiment import UserError
from tf_sentiment.settings import HypothesisSettings
from tf_sentiment.tasks import hypotheses

SENTIMENTS = ["The sentiment is positive.", "The sentiment is negative."]


def plan(labels, aspects=(), **settings):
    return hypotheses.plan_hypotheses(labels, aspects, HypothesisSettings(**settings))


@pytest.mark.parametrize(
    ("labels", "settings", "expected"),
    [
        (["NEG", "Neutral", "pos"], {}, SENTIMENTS),
        (["0", "1"], {"descriptions": "1=positive; 0.0=negative"}, SENTIMENTS),
        (["1 star", "LABEL_2", "b"], {}, SENTIMENTS),
        (["joy", "SelfPity"], {}, ["This example is joy.", "This example is self pity."]),
        (
            ["a", "b"],
            {"descriptions": "a=spam;b=I want a refund!"},
            ["This example is spam.", "I want a refund!"],
        ),
        (["差评", "好评"], {"hypothesis_template": "这是{}。"}, ["这是好评。", "这是差评。"]),
        (["negative", "very negative"], {}, [SENTIMENTS[1], "The sentiment is very negative."]),
    ],
    ids=range(7),
)
def test_polarity_hypotheses(labels, settings, expected):
    assert plan(labels, **settings).hypotheses == expected


def test_aspect_hypotheses_use_readable_names_and_descriptions():
    result = plan(hypotheses.DEFAULT_ASPECT_LABELS, ["Food#Prices", "ui"], descriptions="ui=app")
    assert result.hypotheses == [
        *("The food prices is good.", "The food prices is bad.", "This is about the food prices."),
        *("The app is good.", "The app is bad.", "This is about the app."),
    ]


@pytest.mark.parametrize(
    ("entailed", "expected"),
    [
        ([0, 0, 0], "none"),
        ([1, 0, 1], "positive"),
        ([0, 1, 1], "negative"),
    ],
)
@pytest.mark.parametrize("has_contradiction", [True, False])
def test_entailed_hypotheses_select_the_aspect_label(entailed, expected, has_contradiction):
    labels, settings = hypotheses.DEFAULT_ASPECT_LABELS, HypothesisSettings()
    result = hypotheses.plan_hypotheses(labels, ["food"], settings, has_contradiction)
    features = np.ravel([[3, -3] if x else [-5, 2] for x in entailed]) * (
        [1, has_contradiction] * 3
    )
    logits = features @ result.weights + result.biases
    assert hypotheses.DEFAULT_ASPECT_LABELS[logits.argmax()] == expected


def test_unnamed_labels_start_with_no_weights():
    assert not plan(["0", "1", "2"]).weights.any()
    assert plan(["positive", "3"]).has_unnamed_labels
    assert not plan(["positive", "neutral", "negative"]).has_unnamed_labels


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"descriptions": "c=spam"}, "each NAME is one of 'a', 'b'"),
        ({"descriptions": "a"}, "Write NAME=TEXT"),
        ({"hypothesis_template": "It is good."}, "must contain {label}"),
        ({"hypothesis_template": "{label} {label.x}"}, "no other braces"),
    ],
)
def test_invalid_flags_are_rejected(settings, message):
    with pytest.raises(UserError, match=message):
        plan(["a", "b"], **settings)
