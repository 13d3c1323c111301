"""Runs the manual's commands in subprocesses, with a tiny encoder."""

import re
import shutil
import urllib.request

import pandas as pd
import pytest

import tf_sentiment
from tests.helpers import ROOT, read_json, read_sample, run_command, start_command
from tests.workflows.test_docs import extract_commands


def get_flag(arguments, name):
    (value,) = [x.partition("=")[2] for x in arguments if x.startswith(f"--{name}=")]
    return value


def test_readme_from_user_file_to_demo(tiny_bert, tmp_path):
    commands = {x[0]: x for x in extract_commands(ROOT / "README.md")}
    train, predict, compress = (commands[x] for x in ("weibo_polarity", "predict", "compress"))
    posts = read_sample("tweet_span.csv")[["text", "sentiment"]]
    posts.to_csv(tmp_path / get_flag(train, "train_file"), index=False)
    posts[["text"]][:7].to_csv(tmp_path / get_flag(predict, "input"), index=False)
    run_command(*train, f"--encoder={tiny_bert}", "--max_steps=5", cwd=tmp_path)

    run_command(*predict, cwd=tmp_path)
    output = tmp_path / get_flag(predict, "output")
    rows = pd.read_excel(output)
    assert len(rows) == 7 and set(rows.predicted_sentiment) <= set(posts.sentiment)
    assert output.with_suffix(".html").exists()

    # After five steps the classes are nearly tied, so rounding may change the validation score.
    run_command(*compress, "--margin=1", cwd=tmp_path)
    int8_model = tf_sentiment.load(tmp_path / get_flag(compress, "output_dir"))
    assert int8_model.is_int8
    confidences = [x["confidence"] for x in int8_model.predict(rows.text)]
    assert confidences == pytest.approx(rows.confidence.tolist(), abs=0.03)

    with start_command(*commands["demo"], "--port=0", cwd=tmp_path) as server:
        try:
            (url,) = re.findall(r"http://127\.0\.0\.1:\d+", server.stdout.readline())
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"<textarea" in opener.open(url).read()
        finally:
            server.kill()


def test_new_model_needs_only_its_documented_files(tiny_bert, tmp_path):
    document = ROOT / "docs/adding_a_model.md"
    for package in ("tf_sentiment", "experiments"):
        shutil.copytree(ROOT / package, tmp_path / package)
    listings = re.findall(r"`(\S+)`:\n\n```\w+\n(.*?)```", document.read_text(), re.DOTALL)
    assert len(listings) == 3
    for name, content in listings:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    options = {"cwd": tmp_path, "PYTHONPATH": str(tmp_path)}
    train, *_ = extract_commands(document)
    flags = "--learning_rate=5e-3", "--batch_size=8", "--precision=float32"  # On every CPU.
    run_command(*train, f"--encoder={tiny_bert}", "--folds=0", *flags, **options)
    run_directory = tmp_path / get_flag(train, "output_dir")
    assert "--filters=32" in (run_directory / "run.flags").read_text()
    metrics = read_json(run_directory / "metrics.json")
    assert metrics["valid"]["accuracy"] > 0.5
    losses = [loss for _, loss in metrics["curves"]["loss"]]
    assert sum(losses[-10:]) < sum(losses[:10]) / 3

    flags = f"--model={run_directory}", "--output_dir=int8", "--margin=0.2"
    run_command("compress", *flags, **options)
    assert tf_sentiment.load(tmp_path / "int8").is_int8
    comparison = read_json(tmp_path / "int8/metrics.json")["compression"]
    assert comparison["models"]["int8"]["agreement"] >= 0.9
