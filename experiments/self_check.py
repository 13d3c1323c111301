"""Checks a GPU or TPU: trains each model on its sample, and runs its SavedModel on the CPU too.

python -m experiments.self_check --strategy=tpu
"""

import os
import subprocess
import sys
import tempfile

from absl import flags

import tf_sentiment
from experiments import command
from tf_sentiment.core.errors import UserError
from tf_sentiment.settings import Settings
from tf_sentiment.workflows import recipes

_DEVICE_SETTINGS = ("strategy", "precision", "xla")
# In 16 bits, a prediction may change where two classes are nearly tied.
_MIN_AGREEMENT, _MAX_DIFFERENCE = 0.95, 0.02
FLAGS = flags.FlagValues()
flags.DEFINE_list("experiments", None, "Default: all with a quick recipe.", flag_values=FLAGS)
command.define_settings(FLAGS, Settings, _DEVICE_SETTINGS)


def _compare_with_cpu(run_directory: str, input_file: str) -> tuple[float, float]:
    """Runs `predict` here and in a process that sees no GPU.

    Returns the fraction of equal predictions, and the mean absolute difference of the confidences.
    """
    import pandas as pd

    from tf_sentiment.core.filesystem import StoragePath
    from tf_sentiment.workflows.predict import predict_file

    local_file, cpu_file = (f"{run_directory}/{name}.jsonl" for name in ("local", "cpu"))
    predict_file(tf_sentiment.load(run_directory), input_file, StoragePath(local_file), columns={})
    arguments = f"--model={run_directory}", f"--input={input_file}", f"--output={cpu_file}"
    process = subprocess.run(
        [sys.executable, "-m", "experiments.predict", *arguments],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"},
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise UserError(f"FAILED: the SavedModel does not run on the CPU:\n{process.stderr}")
    local, cpu = (pd.read_json(file, lines=True) for file in (local_file, cpu_file))
    equal = local.filter(regex="^predicted_") == cpu.filter(regex="^predicted_")
    differences = local.filter(regex="^confidence") - cpu.filter(regex="^confidence")
    return float(equal.mean(axis=None)), float(differences.abs().mean(axis=None))


def main(arguments: list[str]) -> None:
    command.parse_flags(FLAGS, __doc__, arguments)
    command.start_tensorflow()
    from tf_sentiment.models import import_model_module

    shipped = sorted(x.parent.name for x in recipes.RECIPES_DIRECTORY.glob("*/quick.flags"))
    overrides = command.get_flag_values(FLAGS, _DEVICE_SETTINGS)
    failed = False
    for experiment in FLAGS.experiments or shipped:
        model_module = import_model_module(experiment)
        settings = recipes.read_recipe(experiment, model_module.Settings, "quick") | overrides
        with tempfile.TemporaryDirectory() as directory:
            settings["output_dir"] = directory
            metrics = tf_sentiment.train(experiment, **settings)
            agreement, difference = _compare_with_cpu(directory, settings["train_file"])
        score = metrics["valid"][model_module.Task.MONITORED_METRIC]
        trivial = metrics["assessment"]["valid"]["baselines"]["trivial"]["score"]
        passed = score > trivial and agreement >= _MIN_AGREEMENT and difference <= _MAX_DIFFERENCE
        failed |= not passed
        print(
            f"{'ok' if passed else 'FAILED'}: {experiment} scores {score:.3f}, and the trivial "
            f"baseline {trivial:.3f}. Without an accelerator, {agreement:.1%} of the SavedModel's "
            f"predictions are the same, and confidences differ by {difference:.4f} on average."
        )
    sys.exit(failed)


if __name__ == "__main__":
    command.run(main)
