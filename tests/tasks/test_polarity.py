import numpy as np
import pytest

from tests.helpers import create_table
from tf_sentiment.core.errors import UserError
from tf_sentiment.settings import PolaritySettings
from tf_sentiment.tasks import evidence
from tf_sentiment.tasks.polarity import PolarityTask
from tf_sentiment.tasks.schemas.polarity import PolaritySchema
from tf_sentiment.tasks.task import deserialize_task, score_predictions, serialize_task
from tf_sentiment.text.preprocessor import Preprocessor

COLUMNS = {"text": "text", "label": "stars"}
SCHEMA = PolaritySchema(columns=COLUMNS, labels=["1", "5"])


def test_macro_average_omits_absent_class():
    task = PolarityTask(schema=PolaritySchema(columns=COLUMNS, labels=list("abcd")))
    scores = score_predictions(task, create_table(stars=list("aaacd")), {"label": list("aaccc")})
    assert scores == pytest.approx(
        {"accuracy": 3 / 5, "precision": 4 / 9, "recall": 5 / 9, "macro_f1": (0.8 + 0.5) / 3}
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["5", "5.0"], "rows 2, 3: .* only the label '5'"), (range(1001), "over the limit of 1,000")],
)
def test_schema_rejects_class_count_out_of_range(labels, message):
    with pytest.raises(UserError, match=message):
        PolaritySchema.from_table(create_table(stars=labels), COLUMNS, {})


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (" ", "row 3: stars is blank. Fill it in or pass --skip_bad_rows"),
        ("3", "row 3: the label '3' never occurs in training. Use one of 1, 5"),
    ],
)
def test_invalid_label_error_names_row(label, message):
    with pytest.raises(UserError, match=message):
        SCHEMA.filter_valid_rows(create_table(text=["a", "b"], stars=["1", label]))


def test_rare_class_has_higher_weight(tiny_encoder):
    table = create_table(text=list("abcde"), stars=list("11115"))
    preprocessor = Preprocessor(tiny_encoder.tokenizer)
    examples = PolarityTask(schema=SCHEMA).build_examples(table, preprocessor, PolaritySettings())
    np.testing.assert_allclose(examples["class_weight"], np.array([1, 1, 1, 1, 2]) / 1.2, rtol=1e-6)


def test_task_serialization_round_trips():
    task = PolarityTask(schema=SCHEMA, temperature=1.5)
    config = serialize_task(task)
    assert (config["name"], config["labels"], config["temperature"]) == (
        "polarity",
        ["1", "5"],
        1.5,
    )
    assert deserialize_task(config) == task
    with pytest.raises(UserError, match="'ranking' is not defined"):
        deserialize_task(config | {"name": "ranking"})


def test_evidence_merges_adjacent_words_and_ignores_special_tokens():
    text = "a b c d e f g h i j k l"
    weights = [9, *[0.01] * 12, 9]
    weights[3:5], weights[9] = [0.15, 0.16], 0.17
    starts = [0, *range(0, 24, 2), 0]
    words = evidence.compute_word_weights(weights, starts, [0, *range(1, 24, 2), 0])
    spans = evidence.extract_evidence(text, words)
    assert [(x["text"], x["start"], x["end"]) for x in spans] == [("c d", 4, 7), ("i", 16, 17)]
    assert spans[0]["weight"] == pytest.approx(0.31 / 0.57, abs=1e-4)

    for seed in range(20):
        remainder, control = evidence.delete_evidence(text, words, np.random.default_rng(seed))
        assert remainder.split() == list("abefghjkl")
        assert len(control.split()) == 9


def test_empty_text_has_no_evidence():
    words = evidence.compute_word_weights([0.5, 0.5], [0, 0], [0, 0])
    assert evidence.extract_evidence("", words) == []
