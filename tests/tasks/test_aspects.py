import dataclasses

import numpy as np
import pytest

from tests.helpers import create_table
from tf_sentiment.core.errors import UserError
from tf_sentiment.settings import AspectSettings
from tf_sentiment.tasks.aspects import AspectsTask
from tf_sentiment.tasks.calibration import fit_offsets
from tf_sentiment.tasks.losses import parse_class_alphas
from tf_sentiment.tasks.metrics import compute_aspect_f1
from tf_sentiment.tasks.schemas.aspects import AspectsSchema
from tf_sentiment.tasks.soft_targets import add_soft_targets
from tf_sentiment.tasks.task import score_predictions
from tf_sentiment.text.preprocessor import Preprocessor

TEXTS = [f"review number {n}" for n in range(12)]


def parse_columns(flags=None, **columns):
    """Returns the schema and the valid rows. Each column repeats its comma-separated cells."""
    table = create_table(text=TEXTS, **{k: (v.split(",") * 12)[:12] for k, v in columns.items()})
    flags = dataclasses.asdict(AspectSettings(**flags or {}))
    table, headers, _ = AspectsSchema.parse_training_table(table, flags)
    schema = AspectsSchema.from_table(table, headers, flags)
    return schema, schema.filter_valid_rows(table)


def test_columns_with_common_labels_are_aspects():
    others = {"star": "1,1,0", "grade": "1,4,5,5", "shop": "north,south", "note": ""}
    schema, _ = parse_columns(food="1,0,-2,1.0", **others, parking="-2", price="-2,-2,-1,1")
    assert schema.aspects == ["food", "parking", "price"]
    assert schema.labels == ["-2", "-1", "0", "1"]


def test_columns_with_disjoint_labels_need_aspect_columns_flag():
    columns = {"wait, seated": "long,short", "food": "good,bad"}
    with pytest.raises(UserError, match="--aspect_columns with some of: 'wait, seated', 'food'"):
        parse_columns(**columns)
    schema, _ = parse_columns({"aspect_columns": 'food, "wait, seated"'}, **columns)
    schema, _ = parse_columns(schema.get_column_flags(), **columns)
    assert schema.aspects == ["food", "wait, seated"]
    with pytest.raises(UserError, match="no column was found for the aspect 'drinks'"):
        parse_columns({"aspect_columns": "drinks"}, **columns)


@pytest.mark.parametrize("flags", [{}, {"aspect_columns": "food"}])
def test_unlabelled_file_error_suggests_predict(flags):
    with pytest.raises(UserError, match="experiments.predict"):
        parse_columns(flags, food="", price="")


@pytest.mark.parametrize("labels", [("good", "bad"), ("1", "-1")])
def test_unambiguous_blanks_mean_not_mentioned(labels):
    schema, table = parse_columns(food="{},{},".format(*labels), price=",{},{}".format(*labels))
    assert schema.labels[schema.missing_label_id] == ""
    assert schema.get_class_ids(table)[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    "columns",
    [
        pytest.param({"food": "good,none,", "price": ",none,good"}, id="not_mentioned_label"),
        pytest.param({"food": "1,2,", "price": ",2,1"}, id="unknown_codes"),
        pytest.param({"food": "good,bad,", "price": "bad,good,"}, id="blank_rows"),
        pytest.param({"food": "good,bad," * 5 + "good,", "price": "bad,good"}, id="single_blank"),
    ],
)
def test_ambiguous_blanks_need_blank_labels_flag(columns, tiny_encoder):
    with pytest.raises(UserError, match="is blank.*--blank_labels=not_mentioned"):
        parse_columns(**columns)
    schema, _ = parse_columns({"blank_labels": "not_mentioned"}, **columns)
    assert schema.labels[schema.missing_label_id] in ("none", "")
    schema, table = parse_columns({"blank_labels": "unlabelled"}, **columns)
    preprocessor = Preprocessor(tiny_encoder.tokenizer)
    examples = AspectsTask(schema=schema).build_examples(table, preprocessor, AspectSettings())
    np.testing.assert_array_equal(examples["alpha"] == 0, table.cells[schema.aspects] == "")


def test_macro_f1_averages_aspects_over_labelled_cells():
    schema, table = parse_columns({"blank_labels": "unlabelled"}, food="a,b", price="a,,b,a")
    scores = score_predictions(AspectsTask(schema=schema), table, {"labels": [["a", "a"]] * 12})
    assert scores["per_aspect"] == pytest.approx({"food": 1 / 3, "price": 0.4})
    assert scores["macro_f1"] == pytest.approx((1 / 3 + 0.4) / 2)


def test_parse_class_alphas():
    labels = ["-2", "0", "1"]
    assert parse_class_alphas("0.25", labels).tolist() == [0.25] * 3
    assert parse_class_alphas("0=2, -2=0.5", labels).tolist() == [0.5, 2, 1]
    for invalid_value in ("1,2,3", "5=1", "0=-1", "nan", ""):
        with pytest.raises(UserError, match="LABEL=NUMBER"):
            parse_class_alphas(invalid_value, labels)


def test_offsets_raise_held_out_macro_f1():
    generator, priors = np.random.default_rng(0), np.array([0.9, 0.07, 0.03])
    ids = generator.choice(3, (4000, 5), p=priors)
    logits = np.log(priors) + np.eye(3)[ids] + generator.normal(size=(4000, 5, 3))
    offsets = fit_offsets(logits[:400], ids[:400], np.tile(priors * 1000, (5, 1)))
    before, after = (
        np.mean(compute_aspect_f1(ids[400:], (logits[400:] + x).argmax(-1))) for x in (0, offsets)
    )
    assert after > before + 0.02


def test_distillation_loss_minimum_interpolates_teacher_and_label():
    task = AspectsTask(schema=AspectsSchema(columns={}, aspects=["food"], labels=["a", "b"]))
    batch = add_soft_targets(
        task, {"labels": [[0]], "alpha": 1.0}, {"probabilities": [[[0.2, 0.8]]]}
    )
    probabilities = np.linspace(0.01, 0.99, 99, dtype=np.float32)
    logits = np.log([probabilities, 1 - probabilities]).T[:, None]
    losses = task.compute_loss({"logits": logits}, batch)
    assert probabilities[np.argmin(losses)] == pytest.approx(0.7 * 0.2 + 0.3)
