"""`import_model` and `zero_shot`, and the commands that take their results."""

import json
import logging
import shutil

import keras
import numpy as np
import pytest
from scipy import special

import tf_sentiment
from tests import helpers
from tests.helpers import call_command, read_json
from tf_sentiment import UserError
from tf_sentiment.encoders import factory
from tf_sentiment.models import create_model, create_task, import_model_module
from tf_sentiment.settings import HypothesisSettings, PolaritySettings
from tf_sentiment.tasks import hypotheses
from tf_sentiment.tasks.dataset_splits import load_splits
from tf_sentiment.tasks.polarity import PolarityTask
from tf_sentiment.workflows import few_labels
from tf_sentiment.workflows.run_setup import prepare_run

ENTAILMENT_LABELS = ["contradiction", "entailment", "neutral"]
TEXTS = ["What a lovely day!", "so sad, I LOST my phone", "ok"]


def write_classifier(directory, model_type="bert", labels=ENTAILMENT_LABELS, **overrides):
    model = helpers.create_torch_model(
        model_type,
        "AutoModelForSequenceClassification",
        id2label=dict(enumerate(labels)),
        **overrides,
    )
    model.save_pretrained(directory)
    helpers.write_vocabulary(directory)
    return model


def predict_reference(directory, texts, pairs=None):
    import torch
    import transformers

    tokenizer = transformers.BertTokenizer.from_pretrained(directory)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(directory)
    inputs = tokenizer(texts, pairs, padding=True, return_tensors="pt")
    if model.config.model_type != "bert":
        del inputs["token_type_ids"]
    with torch.no_grad():
        return special.softmax(model(**inputs).logits.numpy(), 1)


def predict_probabilities(run, texts):
    return np.array([[*x["probabilities"].values()] for x in tf_sentiment.load(run).predict(texts)])


@pytest.fixture(scope="module")
def entailment_encoder(create_once):
    return create_once("entailment_encoder", write_classifier)


@pytest.fixture(scope="module")
def zero_shot_run(create_once, entailment_encoder):
    def write(directory):
        flags = f"--encoder={entailment_encoder}", f"--output_dir={directory / 'run'}"
        call_command("zero_shot", "--labels=positive,neutral,negative", *flags)

    return create_once("zero_shot", write) / "run"


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta", "albert"])
def test_imported_classifier_matches_transformers(model_type, tmp_path):
    source, run = tmp_path / "source", tmp_path / "run"
    write_classifier(source, model_type, ["NO", "MAYBE", "YES"], pad_token_id=0)
    if model_type == "bert":  # Cased, although its vocabulary has no capitals.
        (source / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    result = call_command("import_model", f"--source={source}", f"--output_dir={run}")
    assert "'NO', 'MAYBE', 'YES'" in result.stdout
    expected = predict_reference(source, TEXTS)
    shutil.rmtree(source)
    np.testing.assert_allclose(predict_probabilities(run, TEXTS), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["BertForMaskedLM"]}, "no classification head"),
        ({"problem_type": "multi_label_classification"}, "multi-label head"),
        ({"id2label": {"0": "LABEL_0"}}, "regression head"),
        ({"id2label": {"0": "no", "1": "yes"}}, "3 logits but 2 labels"),
    ],
)
def test_unsupported_checkpoint_writes_nothing(changes, message, entailment_encoder, tmp_path):
    source = shutil.copytree(entailment_encoder, tmp_path / "source")
    (source / "config.json").write_text(json.dumps(read_json(source / "config.json") | changes))
    with pytest.raises(UserError, match=message):
        tf_sentiment.import_model(source, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": ["good"]}, "at least 2 names"),
        ({"labels": ["good", "Good"]}, "repeat"),
        ({"labels": ["0", "1"]}, "--descriptions"),
        ({"labels": ["good", "positive", "bad"]}, "never be predicted"),
        ({"aspects": ["food"], "descriptions": "negative=I am sad."}, "must contain {aspect}"),
        ({"aspects": [f"part {chr(97 + n)}" for n in range(22)]}, "66 hypotheses"),
        (
            {"labels": ["good", "bad"], "id2label": dict(enumerate("abc"))},
            "none is named entailment",
        ),
    ],
)
def test_invalid_zero_shot_request_writes_nothing(arguments, message, entailment_encoder, tmp_path):
    source, arguments = shutil.copytree(entailment_encoder, tmp_path / "source"), dict(arguments)
    config = read_json(source / "config.json")
    config["id2label"] = arguments.pop("id2label", config["id2label"])
    (source / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        tf_sentiment.zero_shot(encoder=source, output_dir=tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


def test_zero_shot_run_scores_the_entailment_of_its_hypotheses(zero_shot_run, entailment_encoder):
    plan = hypotheses.plan_hypotheses(["positive", "neutral", "negative"], [], HypothesisSettings())
    pairs = [(text, hypothesis) for text in TEXTS for hypothesis in plan.hypotheses]
    reference = predict_reference(entailment_encoder, *map(list, zip(*pairs, strict=True)))
    features = special.logit(reference[:, [1, 0]]).reshape(len(TEXTS), -1)
    expected = special.softmax(features @ plan.weights + plan.biases, 1)
    np.testing.assert_allclose(predict_probabilities(zero_shot_run, TEXTS), expected, atol=1e-4)

    metrics = tf_sentiment.evaluate(zero_shot_run, helpers.read_sample("tweet_span.csv"))
    assert [*metrics["assessment"]["test"]["baselines"]] == ["trivial"]
    assert tf_sentiment.load(zero_shot_run).predict([]) == []


@pytest.mark.slow
def test_entailment_model_reads_long_text_and_survives_keras_and_int8(zero_shot_run, tmp_path):
    helpers.check_portable(zero_shot_run)
    texts = [*TEXTS, "good " * 200 + "day", "good " * 200 + "so sad"]
    expected = predict_probabilities(zero_shot_run, texts)
    assert not np.allclose(expected[-1], expected[-2], atol=1e-5)
    tf_sentiment.load_keras_model(zero_shot_run).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    logits = model.predict(model.preprocess(texts), verbose=0)["logits"]
    np.testing.assert_allclose(special.softmax(logits, 1), expected, atol=1e-4)
    call_command("compress", f"--model={zero_shot_run}", f"--output_dir={tmp_path / 'int8'}")
    assert tf_sentiment.load(tmp_path / "int8").is_int8
    np.testing.assert_allclose(predict_probabilities(tmp_path / "int8", texts), expected, atol=0.05)


@pytest.mark.slow
def test_zero_shot_run_is_distilled_without_labels(zero_shot_run, tiny_bert, tmp_path):
    helpers.read_sample("tweet_span.csv")[["text"]].to_csv(tmp_path / "texts.csv", index=False)
    flags = [
        f"--model={zero_shot_run}",
        f"--student={tiny_bert}",
        f"--output_dir={tmp_path / 'run'}",
    ]
    with pytest.raises(SystemExit, match="Pass --unlabelled_file"):
        call_command("compress", *flags)
    call_command("compress", *flags, f"--unlabelled_file={tmp_path / 'texts.csv'}", "--max_steps=3")
    assert read_json(tmp_path / "run/run.json")["settings"]["head"] == "bisru_attention"
    assessment = read_json(tmp_path / "run/metrics.json")["assessment"]["valid"]
    assert "agreement with the teacher" in assessment["verdict"][1]
    assert assessment["confusion"] == {"label": []} and assessment["status"] != "supported"
    assert tf_sentiment.load(tmp_path / "run").task.labels == ["positive", "neutral", "negative"]


@pytest.mark.slow
def test_imported_run_initializes_training_by_label_name(tmp_path):
    write_classifier(tmp_path / "source", labels=["LABEL_0", "LABEL_1", "LABEL_2"])
    labels = ["positive", "neutral", "negative"]
    tf_sentiment.import_model(tmp_path / "source", tmp_path / "a", labels=labels)
    tf_sentiment.train(
        "weibo_polarity", train_file="sample:tweet_span.csv", label_column="sentiment", folds=0,
        text_column="text", init_from=tmp_path / "a", output_dir=tmp_path / "b", max_steps=1,
        learning_rate=1e-9, head_learning_rate=1e-9,
    )  # fmt: skip
    models = [tf_sentiment.load_keras_model(tmp_path / x) for x in "ab"]
    old, new = (x.predict(x.preprocess(TEXTS), verbose=0)["logits"] for x in models)
    np.testing.assert_allclose(new, old[:, ::-1], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("xla", [False, True])
def test_entailment_aspects_learn_and_are_distilled(xla, entailment_encoder, tiny_bert, tmp_path):
    rows = helpers.generate_reviews(400).drop_duplicates("text")
    rows[:60].to_csv(tmp_path / "a.csv", index=False)
    rows[60:][["text"]].to_csv(tmp_path / "b.csv", index=False)
    metrics = tf_sentiment.train(
        "review_aspects", train_file=tmp_path / "a.csv", output_dir=tmp_path / "run", xla=xla,
        folds=2, encoder=entailment_encoder, head="entailment", max_steps=60, batch_size=8,
        learning_rate=3e-3,
    )  # fmt: skip
    losses = np.array(metrics["curves"]["loss"])[:, 1]
    assert losses[-20:].mean() < losses[:5].mean()
    before = create_model(
        "review_aspects", labels=["a", "b"], aspects=["food"], encoder=entailment_encoder
    )
    after = tf_sentiment.load_keras_model(tmp_path / "run")
    kernels = [x.get_layer("encoder").blocks[0].weights[0].numpy() for x in (before, after)]
    assert not np.allclose(*kernels, atol=1e-3)
    if not xla:
        flags = f"--student={tiny_bert}", f"--unlabelled_file={tmp_path / 'b.csv'}", "--max_steps=2"
        call_command(
            "compress", f"--model={tmp_path / 'run'}", f"--output_dir={tmp_path / 's'}", *flags
        )
        student = read_json(tmp_path / "s/metrics.json")
        valid = student["assessment"]["valid"]
        assert valid["teacher_labels"] and not valid["rows_trained_on"]
        assert student["train_rows"] + valid["rows"] == len(rows)


@pytest.mark.parametrize(
    ("experiment", "sample", "settings", "expected_head", "message"),
    [
        ("review_aspects", "review_aspects", {}, "entailment", "starts from an entailment model"),
        ("review_aspects", "review_aspects", {"head": "decoder"}, "decoder", ""),
        ("review_aspects", "review_aspects", {"max_train_rows": 201}, "decoder", ""),
        ("review_aspects", "review_aspects", {"units": 300}, "decoder", ""),
        ("weibo_polarity", "weibo_polarity", {}, "bisru_attention", "it reads only English"),
    ],
)
def test_small_english_file_starts_from_the_entailment_model(
    experiment,
    sample,
    settings,
    expected_head,
    message,
    entailment_encoder,
    tmp_path,
    monkeypatch,
    caplog,
):
    monkeypatch.setitem(factory.ENTAILMENT_ENCODERS, "en", str(entailment_encoder))
    monkeypatch.setattr(
        factory, "choose_default_encoder", lambda *_: (str(entailment_encoder), None)
    )
    caplog.set_level(logging.INFO, "tf_sentiment")
    values = settings | {"train_file": f"sample:{sample}.csv", "output_dir": str(tmp_path)}
    values = {"max_train_rows": 200} | values
    run = prepare_run(experiment, import_model_module(experiment).Settings(**values), values)
    assert run.settings.head == expected_head and message in caplog.text
    assert (run.settings.min_fold_steps == 1) == (expected_head == "entailment")
    # Twelve hypotheses give 4 rows in a step, so 200 rows make 150 steps in 3 epochs.
    is_entailment_schedule = (run.settings.batch_size, run.settings.epochs) == (4, 3)
    assert is_entailment_schedule == (expected_head == "entailment")


@pytest.mark.slow
def test_hypotheses_identify_a_zero_shot_run(zero_shot_run, entailment_encoder, tmp_path):
    tf_sentiment.zero_shot(
        labels=["positive", "neutral", "negative"], encoder=entailment_encoder, output_dir=tmp_path,
        hypothesis_template="It is {}.",
    )  # fmt: skip
    assert tf_sentiment.load(tmp_path).model_hash != tf_sentiment.load(zero_shot_run).model_hash
    with pytest.raises(UserError, match="holds another run"):
        tf_sentiment.train(
            "weibo_polarity", train_file="sample:weibo_polarity.csv", output_dir=tmp_path
        )


def test_zero_shot_aspects_read_blank_and_long_layouts():
    wide = helpers.generate_reviews(60).drop_duplicates("text")
    aspects, labels = [*wide.columns[1:]], hypotheses.DEFAULT_ASPECT_LABELS
    schema = create_task("review_aspects", labels=labels, aspects=aspects).schema
    long = wide.melt("text", var_name="aspect", value_name="polarity").query("polarity != 'none'")
    for frame in (wide.replace("none", ""), long):
        table = schema.load_labelled_rows(helpers.create_table(**frame.to_dict("list")), {}, False)
        actual = schema.get_labels(table).set_index(table.cells.text)
        assert actual.to_dict("index") == wide.set_index("text").to_dict("index")


@pytest.mark.slow
def test_unnamed_labels_get_the_entailment_model_only_if_they_are_sentiments(
    entailment_encoder, tmp_path, monkeypatch
):
    monkeypatch.setitem(factory.ENTAILMENT_ENCODERS, "en", str(entailment_encoder))
    rows = helpers.read_sample("tweet_span.csv")[["text"]][:60]
    options = {"labels": ["negative", "positive"], "head": "entailment"}
    model = create_model("weibo_polarity", encoder=entailment_encoder, **options)
    scores = np.diff(model(model.preprocess(rows.text))["logits"])[:, 0]
    for labels, expected in [
        (scores > np.median(scores), {"head": "entailment"}),
        (rows.index % 2, {}),
    ]:
        rows.assign(label=labels.astype(int)).to_csv(tmp_path / "rows.csv", index=False)
        settings = PolaritySettings(train_file=str(tmp_path / "rows.csv"))
        data = load_splits(PolarityTask, settings)
        assert few_labels.choose_head("weibo_polarity", settings, data, []) == expected
