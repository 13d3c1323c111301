import pytest

from tests import helpers
from tf_sentiment.encoders.factory import DEFAULT_ENCODERS, choose_default_encoder
from tf_sentiment.text.language import describe_mismatch, find_languages

ENGLISH, CHINESE = "a good day, all things considered", "这家店的烤鸭很好吃"


@pytest.mark.parametrize(
    ("file", "expected"),
    [("tweet_span.csv", "en"), ("review_aspects.csv", "en"), ("weibo_polarity.csv", "zh")],
)
def test_sample_file_has_one_language(file, expected):
    assert find_languages(list(helpers.read_sample(file).text)) == [expected]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["这家KFC真好吃 http://t.cn/abc"], ["zh"]),
        (["今日はとても楽しかったです"], ["ja"]),
        (["La comida estaba muy rica y el servicio fue rápido", "No me gusta nada"], ["es"]),
        (["Het eten was lekker, maar de bediening kan echt een stuk beter"], ["nl"]),
        (["Makanannya enak sekali dan harganya murah"], ["id"]),
        (["Очень хороший день"], ["ru"]),
        (["Schöne Grüße, das Essen war köstlich"], ["de"]),
        ([ENGLISH, "很好"], ["en", "zh"]),
        ([ENGLISH] + [CHINESE] * 9, ["zh"]),
        ([ENGLISH] + [CHINESE] * 8, ["zh", "en"]),
        (["", "123 :)", "@user #tag"], []),
        ([], []),
    ],
)
def test_find_languages_covers_90_percent_of_texts(texts, expected):
    assert find_languages(texts) == expected


@pytest.mark.parametrize("size", ["base", "small"])
@pytest.mark.parametrize(
    ("languages", "expected_key"),
    [(["en"], "en"), (["zh"], "zh"), (["ja"], "other"), (["en", "zh"], "other"), ([], "other")],
)
def test_default_encoder_depends_on_languages(languages, expected_key, size):
    assert choose_default_encoder(languages, size) == DEFAULT_ENCODERS[expected_key, size]


def test_mismatch_warning_names_fraction_and_languages():
    warning = describe_mismatch({"en": 6, "de": 1, "es": 3}, ["en"])
    assert "40% of the texts are in another language (es, de)" in warning
    assert "trained on (en)" in warning


@pytest.mark.parametrize(
    ("counts", "training_languages"),
    [({"en": 9, "es": 1}, ["en"]), ({"es": 5}, ["en", "es"]), ({}, ["en"]), ({"es": 5}, [])],
    ids=["at_threshold", "second_language", "no_texts", "no_training_languages"],
)
def test_mismatch_warning_is_empty(counts, training_languages):
    assert describe_mismatch(counts, training_languages) == ""
