"""Tiny checkpoints, edge-case strings, and functions that run commands."""

import atexit
import contextlib
import functools
import io
import json
import logging
import os
import random
import resource
import runpy
import signal
import string
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import safetensors.numpy
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tf_sentiment.datasets.table import Table

ROOT = Path(__file__).parent.parent
DEFAULT_THREAD_ENV = {"XLA_FLAGS": "", "TF_NUM_INTRAOP_THREADS": "0"}  # Overrides conftest.py.
TINY_CONFIG = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "max_position_embeddings": 64,
}
_EDGE_CASE_STRINGS = [
    *"aaastmdrevlyyy'''   \t\n\r\0!.1#६Ĵé\u0301½Ａ好😀\u200b\xa0\u3000ΣİǅÅ\uffff한\ufeff\x1c\x85…",
    "ha",
    "👍🏽",
    " the ",
]
_REVIEW_SENTENCES = {
    "food": {"positive": "The pasta was delicious.", "negative": "My steak came burnt."},
    "service": {"positive": "Our waiter is helpful.", "negative": "The staff were rude."},
    "price": {"positive": "Good value for money.", "negative": "It costs a fortune."},
    "ambience": {"positive": "What lovely music.", "negative": "Too cold and noisy."},
}


def read_sample(name):
    return pd.read_csv(ROOT / "data" / name, dtype=str, keep_default_na=False)


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def generate_edge_case_texts(count, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(_EDGE_CASE_STRINGS, k=rng.randrange(16))) for _ in range(count)]


def generate_reviews(count):
    """Returns labelled reviews that a tiny random encoder can learn."""
    rng, rows = random.Random(0), []
    for _ in range(count):
        aspects = rng.sample(list(_REVIEW_SENTENCES), rng.randint(1, len(_REVIEW_SENTENCES)))
        labels = {aspect: rng.choice(["positive", "negative"]) for aspect in aspects}
        text = " ".join(_REVIEW_SENTENCES[aspect][label] for aspect, label in labels.items())
        rows.append({"text": text, **dict.fromkeys(_REVIEW_SENTENCES, "none"), **labels})
    return pd.DataFrame(rows)


def build_vocabulary():
    """Returns lower-case WordPiece tokens that cover the samples."""
    words = " ".join(read_sample("tweet_span.csv").text).lower().split()
    chinese = "".join(read_sample("weibo_polarity.csv").text)
    letters = string.ascii_lowercase + string.digits
    tokens = {*letters, *(f"##{x}" for x in letters), *string.punctuation}
    tokens |= {word for word in words if word.isalpha() and word.isascii()}
    tokens |= {x for x in chinese if not x.isascii()} | {"positive", "negative", "neutral"}
    return ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(tokens)]


def write_vocabulary(directory, tokens=None):
    content = "\n".join(tokens or build_vocabulary()) + "\n"
    (directory / "vocab.txt").write_text(content, encoding="utf-8")


def write_tiny_bert(directory):
    """Writes a random checkpoint in the layout of Hugging Face's BertModel, without PyTorch."""
    config = {
        **TINY_CONFIG,
        "architectures": ["BertModel"],
        "model_type": "bert",
        "vocab_size": len(build_vocabulary()),
        "type_vocab_size": 2,
        "pad_token_id": 0,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-12,
        "hidden_dropout_prob": 0.1,
        "attention_probs_dropout_prob": 0.1,
    }
    hidden_size, intermediate_size = config["hidden_size"], config["intermediate_size"]
    shapes = {
        "embeddings.word_embeddings": (config["vocab_size"], hidden_size),
        "embeddings.position_embeddings": (config["max_position_embeddings"], hidden_size),
        "embeddings.token_type_embeddings": (config["type_vocab_size"], hidden_size),
        "embeddings.LayerNorm": (hidden_size,),
        "pooler.dense": (hidden_size, hidden_size),
    }
    for index in range(config["num_hidden_layers"]):
        prefix = f"encoder.layer.{index}"
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            shapes[f"{prefix}.attention.{name}"] = (hidden_size, hidden_size)
        shapes[f"{prefix}.attention.output.LayerNorm"] = (hidden_size,)
        shapes[f"{prefix}.intermediate.dense"] = (intermediate_size, hidden_size)
        shapes[f"{prefix}.output.dense"] = (hidden_size, intermediate_size)
        shapes[f"{prefix}.output.LayerNorm"] = (hidden_size,)

    # BERT's initialization plus noise of standard deviation 0.02, so no weight is zero or one.
    generator, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        initial = 1.0 if name.endswith("LayerNorm") else generator.normal(0, 0.02, shape)
        weights[f"{name}.weight"] = initial + generator.normal(0, 0.02, shape)
        if not name.endswith("_embeddings"):
            weights[f"{name}.bias"] = generator.normal(0, 0.02, shape[0])
    weights = {name: value.astype(np.float32) for name, value in weights.items()}
    safetensors.numpy.save_file(weights, directory / "model.safetensors", {"format": "pt"})
    (directory / "config.json").write_text(json.dumps(config))
    write_vocabulary(directory)


def create_torch_model(model_type, head="AutoModel", scale=0.2, **overrides):
    """Returns a random Hugging Face model in which no weight is zero or one."""
    import torch
    import transformers

    settings = {**TINY_CONFIG, "vocab_size": len(build_vocabulary()), **overrides}
    if model_type == "distilbert":
        settings["hidden_dim"] = settings.pop("intermediate_size")
    torch.manual_seed(0)
    model = getattr(transformers, head).from_config(
        transformers.AutoConfig.for_model(model_type, **settings)
    )
    with torch.no_grad():
        for weight in model.parameters():
            weight += scale * torch.randn_like(weight)
    return model.eval()


def run_encoder(encoder, token_ids, segment_ids=None, mask=None, **options):
    """Returns the hidden states of every layer."""
    layer = encoder.create_layer()
    encoder.initialize(layer)
    ids = tf.constant(token_ids, tf.int32)
    return layer(
        token_ids=ids,
        segment_ids=tf.zeros_like(ids)
        if segment_ids is None
        else tf.constant(segment_ids, tf.int32),
        padding_mask=tf.ones_like(ids, tf.bool) if mask is None else tf.constant(mask),
        seed=tf.zeros(len(ids), tf.int32),
        **options,
    )


@functools.cache  # The collective keys of two strategies in one process would collide.
def create_mirrored_strategy(replicas):
    devices = tf.config.list_logical_devices("CPU")[:replicas]
    # One process cannot hold collective groups of two sizes.
    reduction = tf.distribute.ReductionToOneDevice() if replicas > 2 else None
    strategy = tf.distribute.MirroredStrategy(devices, reduction)
    return strategy if replicas > 1 else tf.distribute.get_strategy()


def _start_python(*arguments, cwd=ROOT, **environment):
    inherited = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=inherited | {"PYTHONPATH": str(ROOT)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    atexit.register(process.kill)
    return process


def run_python(*arguments, **options):
    process = _start_python(*arguments, **options)
    stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def start_command(name, *arguments, file_limit=None, **options):
    """Starts a subprocess. A write past `file_limit` bytes fails, as on a full disk."""
    process = _start_python("-m", f"experiments.{name}", *arguments, **options)
    if file_limit:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (file_limit, file_limit))
    return process


def run_command(name, *arguments, **options):
    """Runs a command that must succeed, in a subprocess."""
    result = run_python("-m", f"experiments.{name}", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def run_failing_command(name, *arguments, **options):
    """Runs a subprocess that must fail without a traceback. Returns the last line of stderr."""
    result = run_python("-m", f"experiments.{name}", *arguments, **options)
    assert result.returncode == 1, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result.stderr.splitlines()[-1]


@contextlib.contextmanager
def _restore_process_state():
    """Reverts the process-wide changes that a command makes."""
    logger = logging.getLogger("tf_sentiment")
    level, handlers = (
        logger.level,
        {x: signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)},
    )
    try:
        with (
            mock.patch.dict(os.environ),
            mock.patch.multiple(logger, handlers=[], propagate=logger.propagate),
        ):
            yield
    finally:
        logger.setLevel(level)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def call_command(name, *arguments, cwd=ROOT):
    """Like `run_command`, but in this process. A failing command raises `SystemExit(message)`."""
    argv = [name, *map(str, arguments)]
    with (
        _restore_process_state(),
        mock.patch.object(sys, "argv", argv),
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        runpy.run_path(str(ROOT / f"experiments/{name}.py"), run_name="__main__")
    return subprocess.CompletedProcess(argv, 0, stdout.getvalue(), stderr.getvalue())


def create_table(**columns):
    """Returns a `Table` whose rows are numbered from 2, as under a header row."""
    cells = pd.DataFrame(columns, dtype="str")
    return Table("rows.csv", cells.set_axis(cells.index + 2))


def check_portable(run_directory):
    """Asserts that the SavedModel uses only `serving_ops.txt`, no accelerator and no XLA."""
    content = (run_directory / "saved_model/saved_model.pb").read_bytes()
    graph = saved_model_pb2.SavedModel.FromString(content).meta_graphs[0].graph_def
    nodes = [
        *graph.node,
        *(node for function in graph.library.function for node in function.node_def),
    ]
    assert {node.op for node in nodes} <= set((ROOT / "tests/serving_ops.txt").read_text().split())
    assert not [node.name for node in nodes if "GPU" in node.device or "TPU" in node.device]
    assert not any(x.attr["_XlaMustCompile"].b for x in graph.library.function)
