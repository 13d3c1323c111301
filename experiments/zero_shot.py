"""Builds a run directory from label names or aspect names alone, with an entailment model.

python -m experiments.zero_shot --labels=negative,neutral,positive --output_dir=DIR
python -m experiments.zero_shot --aspects=food,service,price --output_dir=DIR
"""

from absl import flags

import tf_sentiment
from experiments import command
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.settings import ZeroShotSettings

FLAGS = flags.FlagValues()
flags.DEFINE_list(
    "labels",
    [],
    "The labels. Default with --aspects: conflict,negative,neutral,none,positive.",
    flag_values=FLAGS,
)
flags.DEFINE_list("aspects", [], "The aspects, each of which gets a label.", flag_values=FLAGS)
command.define_settings(FLAGS, ZeroShotSettings)


def main(arguments: list[str]) -> None:
    command.parse_flags(FLAGS, __doc__, arguments, "output_dir")
    if not FLAGS.labels and not FLAGS.aspects:
        raise UserError("Pass --labels=A,B,C or --aspects=A,B,C.")
    command.start_tensorflow()
    print("Hypotheses:", *tf_sentiment.zero_shot(**FLAGS.flag_values_dict()), sep="\n  ")
    print(f"Model: {StoragePath(FLAGS.output_dir) / 'saved_model'}")
    print("Its accuracy on your texts is unknown until you run `evaluate` on some labelled rows.")


if __name__ == "__main__":
    command.run(main)
