"""Every model under plain Keras: `fit`, mixed precision and a `.keras` round trip."""

import re
import shutil

import keras
import numpy as np
import pytest

import tf_sentiment
from tests import helpers
from tf_sentiment.layers.precision import precision_scope
from tf_sentiment.models import create_model

TEXTS = ["so good", "the soup is cold and the bus is late", "what a day 😀", "so bad , so slow"]
CLASS_IDS = np.array([1, 0, 1, 0])
POLARITY = {"labels": ["no", "yes"], "units": 4, "attention_width": 4}
ASPECTS = {"labels": ["no", "yes"], "aspects": ["food", "price"], "units": 4}
TARGETS = {
    "tweet_span": {"start_scores": CLASS_IDS + 1, "end_scores": CLASS_IDS + 2},
    "weibo_polarity": {"logits": CLASS_IDS},
    "review_aspects": {"logits": np.stack([CLASS_IDS, 1 - CLASS_IDS], 1)},
}
CASES = [
    ("tweet_span", {"sentiments": ["positive"]}),
    ("weibo_polarity", POLARITY),
    ("review_aspects", ASPECTS),
    ("review_aspects", ASPECTS | {"encoder": "bilstm", "vector_width": 4}),
    ("weibo_polarity", POLARITY | {"encoder": "elmo", "head": "cls"}),
    ("weibo_polarity", POLARITY | {"encoder": "word2vec", "vector_width": 4, "head": "crnn"}),
]
RELOAD_SCRIPT = """
import pathlib, sys
import tf_sentiment.models
import keras, numpy as np

for path in pathlib.Path(sys.argv[1]).glob("*.keras"):
    model = keras.saving.load_model(path)
    sentiment = "positive" if model.name == "tweet_span" else None
    np.savez(path.with_suffix(".npz"), **model(model.preprocess(sys.argv[2:], sentiment)))
"""


@pytest.mark.slow
def test_models_fit_in_mixed_precision_and_reload_in_new_process(tiny_bert, tmp_path):
    encoder_directory, expected_outputs = shutil.copytree(tiny_bert, tmp_path / "encoder"), []
    for index, (experiment, options) in enumerate(CASES):
        with precision_scope("bfloat16"):
            options = {"encoder": encoder_directory} | options
            model = create_model(experiment, texts=TEXTS * 5, **options)
        inputs = model.preprocess(TEXTS, "positive" if experiment == "tweet_span" else None)
        assert list(inputs) == ["token_ids", "segment_ids", "padding_mask"]
        encoder_layer, targets = model.get_layer("encoder"), TARGETS[experiment]
        assert encoder_layer.compute_dtype == "bfloat16"
        initial_embeddings = encoder_layer.get_weights()[0]

        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(3e-3), dict.fromkeys(targets, loss))
        losses = model.fit(inputs, targets, batch_size=4, epochs=2, verbose=0).history["loss"]
        assert np.isfinite(losses).all(), options
        assert not np.array_equal(encoder_layer.get_weights()[0], initial_embeddings), options
        model.save(tmp_path / f"{index}.keras")
        expected_outputs.append(model(inputs))

    shutil.rmtree(encoder_directory)
    result = helpers.run_python("-c", RELOAD_SCRIPT, tmp_path, *TEXTS)
    assert result.returncode == 0, result.stderr
    for index, expected in enumerate(expected_outputs):
        actual = np.load(tmp_path / f"{index}.npz")
        assert set(actual) == set(expected)
        for name, values in expected.items():
            np.testing.assert_allclose(actual[name], values, atol=1e-6, err_msg=str(CASES[index]))


def test_run_model_matches_predictor(polarity_run):
    model = tf_sentiment.load_keras_model(polarity_run)
    logits = model.predict(model.preprocess(TEXTS), batch_size=3, verbose=0)["logits"]
    task = model.pipeline.task
    expected = [
        [prediction["probabilities"][label] for label in task.labels]
        for prediction in tf_sentiment.load(polarity_run).predict(TEXTS)
    ]
    np.testing.assert_allclose(keras.ops.softmax(logits / task.temperature), expected, atol=1e-4)


def test_documented_examples_run(tiny_bert, polarity_run, tmp_path, monkeypatch):
    page = (helpers.ROOT / "docs/keras_models.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    code = code.replace("sentence-transformers/all-MiniLM-L6-v2", str(tiny_bert))
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(code.replace("runs/polarity", str(polarity_run)), namespace)
    assert namespace["logits"].shape == (2, 2)
    assert namespace["embeddings"].shape == (2, helpers.TINY_CONFIG["hidden_size"])
    assert namespace["label"] in ("-1", "So-so", "007")
