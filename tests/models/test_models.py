import dataclasses
import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_sentiment.core.errors import UserError
from tf_sentiment.encoders.encoder import LAYER_NAME, run_model
from tf_sentiment.layers import SeededDropout
from tf_sentiment.models import build_model, create_model, review_aspects
from tf_sentiment.tasks.formatters import get_formatter

TEXTS = ["so good", "the soup at that little cafe is delicious", ""]
LABEL_SETS = {
    "tweet_span": {"sentiments": ["positive"]},
    "weibo_polarity": {"labels": list("abc"), "units": 6, "attention_width": 5},
    "review_aspects": {"labels": list("abc"), "aspects": ["food", "price"], "units": 8},
}
SPAN_HEADS = ("two_layers", "layer_per_end", "last_layer", "tagging", "mixed_layers")
POLARITY_HEADS = ("bisru_attention", "bisru", "bilstm_attention", "bilstm", "crnn", "cls")
HEADS = [("tweet_span", x) for x in SPAN_HEADS] + [("weibo_polarity", x) for x in POLARITY_HEADS]


@pytest.fixture
def create(tiny_bert):
    def create_tiny_model(experiment, **options):
        return create_model(experiment, **{"encoder": tiny_bert} | LABEL_SETS[experiment] | options)

    return create_tiny_model


@pytest.fixture(scope="module")
def tokenize(tiny_bert):
    return create_model("weibo_polarity", labels=["a", "b"], encoder=tiny_bert).preprocess


@pytest.mark.parametrize(("experiment", "head"), HEADS)
def test_outputs_do_not_depend_on_padding(experiment, head, create, tokenize):
    model = create(experiment, head=head)
    batched = model(tokenize(TEXTS))
    for row in (0, 2):
        for name, single in model(tokenize(TEXTS[row])).items():
            np.testing.assert_allclose(batched[name][row, : single.shape[1]], single[0], atol=1e-5)


@pytest.mark.parametrize(("experiment", "head"), HEADS)
def test_every_weight_gets_nonzero_gradient_in_bfloat16(experiment, head, create, tokenize):
    model = create(experiment, head=head, precision="bfloat16")
    batch = {name: tf.constant(x) for name, x in tokenize(TEXTS[:2], return_offsets=True).items()}
    batch |= {name: tf.constant([1, 2]) for name in ("first", "last", "label")}
    batch["class_weight"] = 1.0
    with tf.GradientTape() as tape:
        loss = model.pipeline.task.compute_loss(run_model(model, batch, tf.constant(1)), batch)
    assert model.get_layer(LAYER_NAME).compute_dtype == "bfloat16"
    assert np.isfinite(loss).all() and np.min(loss) > 0
    weights = model.trainable_variables
    for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
        values = tf.convert_to_tensor(gradient).numpy()
        # A softmax over the tokens is invariant to a bias.
        assert np.isfinite(values).all() and (values.any() or weight.ndim == 1), weight.path


def test_span_head_is_linear_in_last_two_layers(create, tokenize):
    model, inputs = create("tweet_span"), tokenize(TEXTS[0])
    states = model.get_layer(LAYER_NAME)(**{k: tf.constant(v) for k, v in inputs.items()})
    kernel, bias = model.get_layer("start_scores_dense").get_weights()
    outputs = model(inputs)
    np.testing.assert_allclose(
        np.stack([outputs["start_scores"], outputs["end_scores"]], -1),
        np.concatenate([states[-1], states[-2]], -1) @ kernel + bias,
        atol=1e-5,
    )


def test_multiple_dropout_masks_keep_mean_and_divide_variance():
    ones, seed = tf.ones([100, 100]), tf.constant([1])
    one, five = (SeededDropout(0.5, n)(ones, seed, training=True).numpy() for n in (1, 5))
    assert (five.mean(), one.var(), five.var()) == pytest.approx((1, 1, 0.2), abs=0.02)


def test_pooled_aspect_head_has_logits_per_aspect_and_no_evidence(create, tokenize):
    model = create("review_aspects", attentive_decoder=False)
    task = model.pipeline.task
    single, batched = (model(tokenize(texts)) for texts in (TEXTS[:1], TEXTS))
    np.testing.assert_allclose(single["logits"][0], batched["logits"][0], atol=1e-5)
    assert np.abs(np.subtract(*single["logits"][0])).max() > 1e-3
    labelled_paths = set(review_aspects.labelled_weights(task)) - {"decoder/embeddings"}
    assert labelled_paths <= {weight.path for weight in model.weights}
    with pytest.raises(UserError, match="no attention"):
        get_formatter(task).get_evidence(TEXTS, batched)


def test_frozen_layers_keep_weight_order_and_later_layers_trainable(create):
    unfrozen, model = (create("tweet_span", frozen_layers=count) for count in (0, 1))
    expected = model.get_layer(LAYER_NAME).blocks[1].weights + model.weights[-2:]
    assert list(map(id, model.trainable_variables)) == list(map(id, expected))
    assert [x.path for x in model.weights] == [x.path for x in unfrozen.weights]
    with pytest.raises(UserError, match="--frozen_layers=3 is more than"):
        create("tweet_span", frozen_layers=3)


def test_seed_determines_initial_weights_without_changing_global_random_state(create):
    pipeline, kernels = create("weibo_polarity").pipeline, []
    for global_seed, seed in ((1, 5), (2, 5), (1, 6)):
        keras.utils.set_random_seed(global_seed)
        expected_draws = random.random(), float(tf.random.uniform([]))
        keras.utils.set_random_seed(global_seed)
        settings = dataclasses.replace(pipeline.settings, seed=seed)
        model = build_model("weibo_polarity", settings, pipeline.task, pipeline.encoder)
        assert (random.random(), float(tf.random.uniform([]))) == expected_draws
        kernels.append(model.get_layer("logits").kernel.numpy())
    assert np.array_equal(kernels[0], kernels[1]) and not np.array_equal(kernels[0], kernels[2])


def test_dropout_masks_are_random_only_without_seed(create, tokenize):
    model, inputs = create("weibo_polarity", dropout=0.0, encoder_dropout=0.5), tokenize(TEXTS)
    for seed_input, is_deterministic in (({}, False), ({"seed": np.full(3, 7, np.int32)}, True)):
        first, second = (model(inputs | seed_input, training=True)["logits"] for _ in range(2))
        assert np.array_equal(first, second) == is_deterministic


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": None}, "takes labels"),
        ({"aspects": ["food"]}, "takes labels"),
        ({"labels": ["a", 1]}, "labels, row 2"),
        ({"unit": 4}, "does not take unit.*units"),
        ({"epochs": 4}, "does not take epochs"),
        ({"encoder": ""}, "texts="),
        ({"encoder": "word2vec"}, "texts="),
    ],
)
def test_create_model_rejects_invalid_arguments(create, options, message):
    with pytest.raises(UserError, match=message):
        create("weibo_polarity", **options)


def test_span_preprocessing_returns_offsets_and_rejects_invalid_rows(create):
    preprocess = create("tweet_span").preprocess
    inputs = preprocess(["so GOOD"], " Positive", return_offsets=True)
    offsets = zip(inputs["starts"][0], inputs["ends"][0], strict=True)
    assert ["so GOOD"[start:end] for start, end in offsets if end > start] == ["so", "GOOD"]
    assert inputs["segment_ids"].tolist() == [[0, 0, 0, 0, 1, 1]]
    for arguments, message in [
        ((TEXTS, "positive"), "row 3: the text is blank"),
        ((TEXTS[:2], ["positive", "happy"]), "row 2: unknown sentiment"),
        ((TEXTS[:2], ["positive"]), "one text and one sentiment"),
        ((TEXTS[:2],), "one text and one sentiment"),
        (([None], "positive"), "texts, row 1"),
    ]:
        with pytest.raises(UserError, match=message):
            preprocess(*arguments)
