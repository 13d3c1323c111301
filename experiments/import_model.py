"""Converts a Hugging Face sequence classifier, with its head and labels, to a run directory.

python -m experiments.import_model --source=NAME_OR_DIR --output_dir=DIR
"""

from absl import flags

import tf_sentiment
from experiments import command
from tf_sentiment.core.errors import format_list
from tf_sentiment.core.filesystem import StoragePath

FLAGS = flags.FlagValues()
flags.DEFINE_string("source", "", "A Hugging Face name or a directory.", flag_values=FLAGS)
flags.DEFINE_string("output_dir", "", "The new run directory.", flag_values=FLAGS)
flags.DEFINE_list("labels", [], "New names for its labels, in order of id.", flag_values=FLAGS)


def main(arguments: list[str]) -> None:
    command.parse_flags(FLAGS, __doc__, arguments, "source", "output_dir")
    command.start_tensorflow()
    labels = tf_sentiment.import_model(FLAGS.source, FLAGS.output_dir, labels=FLAGS.labels)
    print(f"Labels: {format_list(map(repr, labels), 25)}")
    print(f"Model: {StoragePath(FLAGS.output_dir) / 'saved_model'}")


if __name__ == "__main__":
    command.run(main)
