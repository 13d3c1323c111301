"""Commands and scripts that need a process of their own."""

import itertools
import json

import pandas as pd
import pytest

import tf_sentiment
from tests import helpers
from tf_sentiment import UserError
from tf_sentiment.datasets.vector_files import read_vectors

SPAN_SAMPLE = helpers.ROOT / "data/tweet_span.csv"
STANDALONE_SCRIPT = """
import csv, json, sys
import tensorflow as tf, tensorflow_text
model = tf.saved_model.load(sys.argv[1])
rows = list(csv.DictReader(open(sys.argv[2], encoding="utf-8")))
inputs = {name: tf.constant([row[name] for row in rows]) for name in ("text", "sentiment")}
outputs = model.signatures["serving_default"](**inputs)
assert sorted(outputs) == ["confidence", "end", "selected_text", "start"]
assert "tf_sentiment" not in sys.modules
print(json.dumps([x.decode() for x in outputs["selected_text"].numpy()]))
"""
FORK_SCRIPT = """
import multiprocessing, sys, tf_sentiment
model = tf_sentiment.load(sys.argv[1])
for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            print(pool.apply_async(model.predict, ["negative"]).get(300)[0]["label"])
        except tf_sentiment.UserError as error:
            print(error)
    model.predict("Starts TensorFlow's threads.")
"""


def test_saved_model_without_package_matches_evaluate(span_run, tmp_path):
    flags = f"--model={span_run}", f"--input={SPAN_SAMPLE}", f"--output_dir={tmp_path}"
    helpers.run_command("evaluate", *flags)
    assert helpers.read_json(tmp_path / "metrics.json")["test"]["jaccard"] > 0.8
    expected = pd.read_json(tmp_path / "predictions.jsonl", lines=True).predicted_selected_text
    result = helpers.run_python("-c", STANDALONE_SCRIPT, span_run / "saved_model", SPAN_SAMPLE)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == expected.tolist()


def test_use_after_fork_raises(polarity_run):
    before_use, after_use = helpers.run_python("-c", FORK_SCRIPT, polarity_run).stdout.splitlines()
    assert before_use == "-1" or "forked" in before_use
    assert 'get_context("spawn")' in after_use


def test_unavailable_encoder_fails_before_any_output(tmp_path):
    flags = f"--train_file={SPAN_SAMPLE}", "--output_dir=run", "--encoder=some/encoder"
    message = helpers.run_failing_command("tweet_span", *flags, cwd=tmp_path, HF_HUB_OFFLINE="1")
    assert "some/encoder" in message and "could not be" in message
    assert not (tmp_path / "run").exists()


def test_paper_recipe_trains_on_segment_outputs(tmp_path):
    dishes = {"烤鸭很好吃": "1", "烤鸭太难吃": "-1", "今天下雨": "-2"}
    staff = {"服务员很热情": "1", "服务员很冷淡": "-1", "我们两个人": "-2"}
    rows = [
        (f'"{city}第{index}次，{dish}，{waiter}。"', dishes[dish], staff[waiter])
        for index, city in enumerate(["北京", "上海", "杭州", "成都"] * 2)
        for dish, waiter in itertools.product(dishes, staff)
    ]
    frame = pd.DataFrame(rows, columns=["content", "taste", "service"])
    frame.to_csv(tmp_path / "train.csv", index=False)
    flags = ["--input=train.csv", "--output_dir=.", "--vector_width=16"]
    helpers.run_command("segment", *flags, cwd=tmp_path)
    assert (tmp_path / "labels.txt").read_text() == "taste\nservice\n"
    assert (tmp_path / "vocab.txt").read_text().startswith("<unk>\n<sos>\n<eos>\n，\n")
    assert read_vectors(str(tmp_path / "vectors.txt")).values.shape[1] == 16
    segmented_text = pd.read_json(tmp_path / "train.jsonl", lines=True).content[0]
    assert segmented_text.startswith("<place> ") and " 烤鸭 " in segmented_text

    flags = ["--recipe=paper", "--train_file=train.jsonl", "--vocabulary_file=vocab.txt"]
    flags += ["--vectors_file=vectors.txt", "--labels_file=labels.txt", "--output_dir=run"]
    flags += ["--units=16", "--epochs=100", "--validation_epochs=20", "--batch_size=13"]
    flags += ["--learning_rate=0.01", "--head_learning_rate=0.01"]
    helpers.call_command("review_aspects", *flags, cwd=tmp_path)
    assert helpers.read_json(tmp_path / "run/metrics.json")["valid"]["macro_f1"] > 0.9
    helpers.check_portable(tmp_path / "run")
    with pytest.raises(UserError, match="row 2: .*segmented text"):
        tf_sentiment.load(tmp_path / "run").predict([segmented_text, frame.content[0]])
