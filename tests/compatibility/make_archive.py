"""Writes an archive of run directories with the installed tf_sentiment, and their predictions.

Run it once per format version, from outside the checkout and with that release installed:

    python PATH/TO/make_archive.py PATH/TO/version_N_tasks.tar.xz

An archive is never regenerated: it records what its release wrote.
"""

import contextlib
import csv
import json
import shutil
import signal
import sys
import tarfile
import tempfile
import threading
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import tf_sentiment

ROOT_PLACEHOLDER = "/ARCHIVE_ROOT"  # Replaces the absolute path of the archive's root directory.
SAMPLE_DIRECTORY = Path(__file__).resolve().parents[2] / "data"
HIDDEN_SIZE, INTERMEDIATE_SIZE, LAYER_COUNT, MAX_POSITIONS = 16, 24, 2, 64
MIN_INTERRUPT_STEP = 82

COMMON_SETTINGS = {
    "encoder": "encoder",
    "batch_size": 16,
    "epochs": 6,
    "validation_epochs": 6.0,  # Only the last step is validated, so it is the best one.
    "learning_rate": 5e-3,
    "head_learning_rate": 1e-2,
    "dropout": 0.1,
    "precision": "float32",
    "xla": False,
    "strategy": "one_device",
}
POLARITY_SETTINGS = {
    "head": "bisru_attention",
    "units": 8,
    "attention_width": 8,
    "epochs": 12,
    "validation_epochs": 12.0,
    "learning_rate": 1e-2,
    "head_learning_rate": 3e-2,
}
RUNS = {
    "span": ("tweet_span", {}),
    "polarity": ("weibo_polarity", POLARITY_SETTINGS),
    "aspects": ("review_aspects", {"units": 8, "max_length": 16}),  # Texts span several windows.
    "aspects_bilstm": (
        "review_aspects",
        {"encoder": "bilstm", "vector_width": 8, "units": 8, "learning_rate": 2e-2},
    ),
}
INTERRUPTED_SETTINGS = POLARITY_SETTINGS | {"weight_average": 0.9, "checkpoint_steps": 1}


def read_sample(experiment):
    with Path(f"{experiment}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_json(path, content):
    Path(path).write_text(json.dumps(content, ensure_ascii=False, indent=1), encoding="utf-8")


def write_encoder(directory, texts):
    """Writes a random BERT in which no two weight tensors are equal."""
    text = " ".join(texts).lower()
    characters = {x for x in text if not x.isspace()}
    tokens = characters | {f"##{x}" for x in characters if x.isascii() and x.isalnum()}
    tokens |= {word for word in text.split() if word.isascii() and word.isalpha()}
    tokens |= {"positive", "negative", "neutral"}
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(tokens)]

    hidden = HIDDEN_SIZE
    shapes = {
        "embeddings.word_embeddings": (len(vocabulary), hidden),
        "embeddings.position_embeddings": (MAX_POSITIONS, hidden),
        "embeddings.token_type_embeddings": (2, hidden),
        "embeddings.LayerNorm": (hidden,),
    }
    layer_shapes = {
        **{f"attention.self.{x}": (hidden, hidden) for x in ("query", "key", "value")},
        "attention.output.dense": (hidden, hidden),
        "attention.output.LayerNorm": (hidden,),
        "intermediate.dense": (INTERMEDIATE_SIZE, hidden),
        "output.dense": (hidden, INTERMEDIATE_SIZE),
        "output.LayerNorm": (hidden,),
    }
    for index in range(LAYER_COUNT):
        shapes |= {f"encoder.layer.{index}.{name}": x for name, x in layer_shapes.items()}
    generator, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = generator.normal(name.endswith("LayerNorm"), 0.1, shape)
        if not name.endswith("_embeddings"):
            weights[f"{name}.bias"] = generator.normal(0, 0.1, shape[:1])

    directory.mkdir()
    save_file({k: v.astype("float32") for k, v in weights.items()}, directory / "model.safetensors")
    (directory / "vocab.txt").write_text("\n".join(vocabulary) + "\n", encoding="utf-8")
    config = {
        "model_type": "bert",
        "vocab_size": len(vocabulary),
        "hidden_size": hidden,
        "hidden_act": "gelu",
        "intermediate_size": INTERMEDIATE_SIZE,
        "num_hidden_layers": LAYER_COUNT,
        "num_attention_heads": 2,
        "max_position_embeddings": MAX_POSITIONS,
        "type_vocab_size": 2,
        "layer_norm_eps": 1e-12,
    }
    write_json(directory / "config.json", config)


def get_settings(experiment, overrides):
    return COMMON_SETTINGS | {"train_file": f"{experiment}.csv"} | overrides


def describe_run(directory, experiment, settings):
    """Returns the run's entry in `expected.json`."""
    rows = read_sample(experiment)[::17]
    inputs = {"texts": [row["text"] for row in rows]}
    if experiment == "tweet_span":
        inputs["sentiment"] = [row["sentiment"] for row in rows]
    predictions = tf_sentiment.load(directory).predict(**inputs)
    return {
        "experiment": experiment,
        "settings": settings,
        "inputs": inputs,
        "predictions": predictions,
    }


def get_checkpoint_step(directory):
    paths = Path(directory).glob("checkpoints/step-*")
    return max((int(path.name.removeprefix("step-")) for path in paths), default=0)


def train_until_interrupted(directory, experiment, settings):
    """Sends this process SIGINT once the checkpoint of `MIN_INTERRUPT_STEP` exists."""
    stopped = threading.Event()

    def send_interrupt():
        while not stopped.wait(0.001):
            if get_checkpoint_step(directory) >= MIN_INTERRUPT_STEP:
                signal.raise_signal(signal.SIGINT)
                return

    threading.Thread(target=send_interrupt).start()
    with contextlib.suppress(KeyboardInterrupt):
        tf_sentiment.train(experiment, output_dir=directory, **settings)
    stopped.set()


def write_runs():
    """Fills the working directory."""
    from tf_sentiment.settings import CompressionSettings
    from tf_sentiment.workflows.compress import compress

    # Resuming needs the same training file, and a later release may edit its samples.
    experiments = sorted({experiment for experiment, _ in RUNS.values()})
    for experiment in experiments:
        shutil.copy(SAMPLE_DIRECTORY / f"{experiment}.csv", ".")
    write_encoder(Path("encoder"), [row["text"] for x in experiments for row in read_sample(x)])

    expected = {}
    for name, (experiment, overrides) in RUNS.items():
        settings = get_settings(experiment, overrides)
        tf_sentiment.train(experiment, output_dir=name, **settings)
        expected[name] = describe_run(name, experiment, settings)
        shutil.rmtree(Path(name, "checkpoints"))  # Unused once a run has finished.

    compress(CompressionSettings(model="aspects", output_dir="aspects_int8", margin=1.0))
    expected["aspects_int8"] = describe_run("aspects_int8", "review_aspects", {})

    experiment = "weibo_polarity"
    settings = get_settings(experiment, INTERRUPTED_SETTINGS)
    train_until_interrupted("interrupted", experiment, settings)
    step = get_checkpoint_step("interrupted")
    shutil.copytree("interrupted", "backup")
    metrics = tf_sentiment.train(experiment, output_dir="interrupted", **settings)
    if not step % (metrics["steps"] // settings["epochs"]):
        sys.exit(f"The interrupt at step {step} fell on an epoch boundary. Run the script again.")
    expected["interrupted"] = describe_run("interrupted", experiment, settings)
    expected["interrupted"] |= {"checkpoint_step": step, "steps": metrics["steps"]}
    shutil.rmtree("interrupted")
    Path("backup").rename("interrupted")
    write_json("expected.json", expected)


def write_archive(root, archive_path):
    """Omits what identifies the machine: absolute paths, owners and TensorBoard's host names."""
    for directory in list(root.glob("*/logs")):
        shutil.rmtree(directory)
    with tarfile.open(archive_path, "w:xz", preset=9) as archive:
        for path in sorted(root.rglob("*")):
            if path.is_file() and bytes(root) in (content := path.read_bytes()):
                path.write_bytes(content.decode().replace(str(root), ROOT_PLACEHOLDER).encode())
            archive.add(
                path,
                path.relative_to(root),
                recursive=False,
                filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False),
            )


def main():
    archive_path = Path(sys.argv[1]).resolve()
    tf_sentiment.start_tensorflow()
    print(f"Writing {archive_path} with {tf_sentiment.__file__}")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_runs()
        write_archive(Path.cwd(), archive_path)


if __name__ == "__main__":
    main()
