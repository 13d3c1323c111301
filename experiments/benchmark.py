"""Times tf_sentiment against a tuned reference implementation. Use an otherwise idle machine.

python -m experiments.benchmark --comparison=training_time --run=tweet_span \\
    --train_file=train.csv --test_file=test.csv
python -m experiments.benchmark --comparison=predict_speed --model=RUN_DIR --test_file=test.csv
python -m experiments.benchmark --comparison=bisru
"""

import importlib.util
import json
import os
from pathlib import Path

from absl import flags

from experiments import command
from experiments.reproduction.provenance import get_provenance
from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError
from tf_sentiment.settings import Settings

_HF_PACKAGES = ("torch", "transformers", "accelerate")
_FILES = ("train_file", "test_file")
# By NAME: the module that defines `compare_NAME`, the required flags, and the required packages.
_COMPARISONS = {
    "training_time": ("training", (*_FILES, "run"), _HF_PACKAGES),
    "training_command": ("whole_command", (*_FILES, "run", "rows"), _HF_PACKAGES),
    "aspects_speed": ("aspects_paper", ("train_file",), ()),
    "segmenter": ("segmenter", _FILES, ()),
    "bisru": ("recurrent", (), ()),
    "predict_speed": ("prediction", ("model", "test_file"), _HF_PACKAGES),
    "predict_command": ("prediction", ("model", "test_file"), ()),
    "predict_scale": ("prediction", ("model", "test_file"), ()),
    "serve_speed": ("http_load", ("model", "test_file"), (*_HF_PACKAGES, "fastapi")),
    "serve_soak": ("http_load", ("model", "test_file"), ("psutil",)),
    "audit_scale": ("scale", ("train_file", "run"), ()),
    "train_scale": ("scale", ("train_file", "run"), ()),
    "gpu_training": ("accelerator", (*_FILES, "run", "output_dir"), _HF_PACKAGES),
    "gpu_prediction": ("accelerator", ("model", "test_file"), _HF_PACKAGES),
    "compiled_counts": ("accelerator", ("train_file", "run"), ()),
    "interval_coverage": ("coverage", ("model", "test_file"), ()),
    "few_labels": ("few_labels", (*_FILES, "run", "rows", "output_dir"), ("setfit",)),
}
_SETTINGS = (*_FILES, "encoding", "max_train_rows", "encoder", "epochs")
_TRAINER_FLAGS = (*_FILES, "run", "peer_epochs", "peer_learning_rate")
_FLAGS_BY_MODULE = {
    "training": (*_TRAINER_FLAGS, "output_dir", "peer_steps"),
    "whole_command": (*_TRAINER_FLAGS, "rows", "repeats"),
    "aspects_paper": (*_SETTINGS, "output_dir", "peer_steps"),
    "segmenter": (*_FILES, "encoding"),
    "recurrent": (),
    "prediction": ("model", "test_file", "encoding", "rows"),
    "http_load": ("model", "test_file", "encoding", "rows"),
    "scale": ("train_file", "rows", "run"),
    "accelerator": (*_FILES, "run", "output_dir", "model", "rows", "compile_modes"),
    "coverage": ("model", "test_file"),
    "few_labels": (*_FILES, "run", "rows", "output_dir"),
}
FLAGS = flags.FlagValues()
flags.DEFINE_enum(
    "comparison", None, _COMPARISONS, f"One of {', '.join(_COMPARISONS)}.", flag_values=FLAGS
)
flags.DEFINE_string("output", "", "A JSON file for the result.", flag_values=FLAGS)
flags.DEFINE_string("output_dir", "", "Keeps the runs, to resume or reuse.", flag_values=FLAGS)
flags.DEFINE_integer(
    "peer_steps", None, "Batches to time the reference on.", lower_bound=2, flag_values=FLAGS
)
flags.DEFINE_integer("peer_epochs", 2, "The Trainer's epochs.", lower_bound=1, flag_values=FLAGS)
flags.DEFINE_float(
    "peer_learning_rate",
    None,
    "The Trainer's learning rate. Default: 3e-5; 5e-5 for aspects; 1e-4 for a small encoder.",
    lower_bound=0,
    flag_values=FLAGS,
)
flags.DEFINE_integer("repeats", 3, "Runs of each side's command.", lower_bound=1, flag_values=FLAGS)
flags.DEFINE_string("model", "", "The run directory to predict with.", flag_values=FLAGS)
flags.DEFINE_integer("rows", None, "The number of rows to time.", lower_bound=1, flag_values=FLAGS)
flags.DEFINE_spaceseplist("run", [], "An experiment and its flags.", flag_values=FLAGS)
flags.DEFINE_list(
    "compile_modes",
    ["default", "reduce-overhead"],
    "The modes of torch.compile to time.",
    flag_values=FLAGS,
)
command.define_settings(FLAGS, Settings, _SETTINGS)
FLAGS.set_default("epochs", 2)


def main(arguments: list[str]) -> None:
    command.parse_flags(FLAGS, __doc__, arguments, "comparison")
    name, required_flags, packages = _COMPARISONS[FLAGS.comparison]
    command.require_flags(FLAGS, required_flags)
    for flag in FLAGS:
        if FLAGS[flag].present and flag not in ("comparison", "output", *_FLAGS_BY_MODULE[name]):
            raise UserError(f"--{flag} does not apply to {FLAGS.comparison}. Omit the flag.")
    if not all(map(importlib.util.find_spec, packages)):
        extra = "setfit" if "setfit" in packages else "benchmark"
        raise UserError(f'The reference is not installed. Run: pip install ".[{extra}]"')
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # The processes share the GPU.
    command.start_tensorflow()
    module = importlib.import_module(f"experiments.benchmarks.{name}")
    compare = getattr(module, f"compare_{FLAGS.comparison}")
    result = compare(**command.get_flag_values(FLAGS, _FLAGS_BY_MODULE[name]))
    result |= get_provenance("onnxruntime", "torch", "transformers")
    print(json.dumps({"comparison": FLAGS.comparison, **result}, indent=2, ensure_ascii=False))
    if FLAGS.output:
        filesystem.write_json(Path(FLAGS.output), {"comparison": FLAGS.comparison, **result})


if __name__ == "__main__":
    command.run(main)
