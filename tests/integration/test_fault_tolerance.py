"""Training under SIGKILL, SIGTERM, a full disk and the loss of a worker."""

import json
import random
import re
import signal
import socket
import time

import numpy as np

import tf_sentiment
from tests import helpers
from tests.helpers import DEFAULT_THREAD_ENV, start_command

EXPERIMENT_FLAGS = {
    "tweet_span": [],
    "weibo_polarity": ["--units=4", "--attention_width=4", "--weight_average=0.9"],
    "review_aspects": ["--units=4", "--schedule=plateau", "--patience=2"],
}


def build_command(experiment, encoder, output_directory, *flags):
    return [
        *(experiment, f"--train_file=sample:{experiment}.csv", f"--output_dir={output_directory}"),
        "--folds=0",
        *(f"--encoder={encoder}", "--encoder_layers=1", "--max_train_rows=21", "--batch_size=7"),
        *("--learning_rate=3e-3", *EXPERIMENT_FLAGS[experiment], *flags),
    ]


def wait_for_exit(process, expected_status=0):
    """Returns the standard error."""
    _, stderr = process.communicate(timeout=240)
    assert process.returncode == expected_status and "Traceback" not in stderr, stderr
    return stderr


def get_latest_step(run_directory):
    paths = run_directory.glob("checkpoints/step-*")
    return max((int(path.name.removeprefix("step-")) for path in paths), default=0)


def wait_for_checkpoint(run_directory, min_step, *processes):
    while get_latest_step(run_directory) < min_step:
        for process in processes:
            assert process.poll() is None, process.communicate()[1]
        time.sleep(0.02)


def predict_sample(experiment, run_directory):
    rows = helpers.read_sample(f"{experiment}.csv")[:40]
    return tf_sentiment.load(run_directory).predict(rows.text, rows.get("sentiment"))


def start_two_workers(command):
    with socket.socket() as first, socket.socket() as second:
        for listener in (first, second):
            listener.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{x.getsockname()[1]}" for x in (first, second)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1)]
    return [start_command(*command, TF_CONFIG=json.dumps(x), no_proxy="127.0.0.1") for x in configs]


def pytest_generate_tests(metafunc):
    if "experiment" in metafunc.fixturenames:
        kill_count = metafunc.config.getoption("kills")
        metafunc.parametrize("experiment", EXPERIMENT_FLAGS if kill_count else ["tweet_span"])


def test_killed_run_matches_uninterrupted_run(experiment, tiny_bert, tmp_path, pytestconfig):
    """`--kills=N` kills each task's run N times. The last kill may occur during the export."""
    killed, uninterrupted = tmp_path / "killed", tmp_path / "uninterrupted"

    def start_training(directory):
        flags = "--max_steps=30", "--validation_steps=5", "--checkpoint_steps=1"
        command = build_command(experiment, tiny_bert, directory, *flags)
        return start_command(*command, **DEFAULT_THREAD_ENV)

    reference_process = start_training(uninterrupted)
    rng, kill_count = random.Random(experiment), pytestconfig.getoption("kills")
    steps = sorted(rng.sample(range(1, 30), max(kill_count - 1, 1))) + [30] * bool(kill_count)
    for step in steps:
        process = start_training(killed)
        wait_for_checkpoint(killed, min(max(step, get_latest_step(killed) + 1), 30), process)
        time.sleep(rng.uniform(0, 2 if step == 30 else 0.2))
        process.kill()
        wait_for_exit(process, -signal.SIGKILL)
    assert "Resuming" in wait_for_exit(start_training(killed))
    wait_for_exit(reference_process)
    assert predict_sample(experiment, killed) == predict_sample(experiment, uninterrupted)


def test_lock_sigterm_and_full_disk(tiny_bert, tmp_path):
    command = build_command("tweet_span", tiny_bert, tmp_path, "--max_steps=100000")
    process = start_command(*command)
    wait_for_checkpoint(tmp_path, 1, process)
    process.send_signal(signal.SIGSTOP)
    try:
        assert "Another process" in helpers.run_failing_command(*command)
    finally:
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)
    stderr, step = wait_for_exit(process, 128 + signal.SIGTERM), get_latest_step(tmp_path)
    assert re.search(rf"step {step:,}\b.*same command", stderr)

    stderr = wait_for_exit(start_command(*command, "--checkpoint_steps=1", file_limit=50_000), 1)
    assert re.search(rf"Resuming .*step {step:,}\b", stderr)
    assert re.search("free (disk )?space", stderr.splitlines()[-1])
    assert get_latest_step(tmp_path) == step and not list(tmp_path.glob("checkpoints/.*"))


def test_two_workers_resume_after_worker_loss_and_match_one_process(tiny_bert, tmp_path):
    flags = ["--dropout=0", "--optimizer=radam", "--clip_norm=0.5", "--weight_average=0.9"]
    flags += ["--batch_size=5", "--max_steps=20", "--checkpoint_steps=2", "--validation_steps=10"]
    flags += ["--precision=float32"]
    distributed, single = directories = tmp_path / "distributed", tmp_path / "single"
    command = build_command("tweet_span", tiny_bert, distributed, *flags)
    chief, worker = start_two_workers(command)
    wait_for_checkpoint(distributed, 1, chief, worker)
    worker.kill()
    helpers.call_command(*build_command("tweet_span", tiny_bert, single, *flags))
    assert re.search("worker.* lost", wait_for_exit(chief, 1))

    for process in start_two_workers(command):
        assert "Replicas: 2" in wait_for_exit(process)
    assert len(list(distributed.glob("logs/*"))) == 2  # One for each start of the chief.
    actual, expected = (helpers.read_json(x / "metrics.json")["valid"] for x in directories)
    assert actual == expected
    actual, expected = (
        [y["confidence"] for y in predict_sample("tweet_span", x)] for x in directories
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)
