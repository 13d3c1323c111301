"""Scores a trained model on a labelled file.

python -m experiments.evaluate --model=RUN_DIR --input=FILE --output_dir=DIR [--compare=RUN_DIR]
"""

from absl import flags

import tf_sentiment
from experiments import command
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.workflows.keywords import EvaluationSettings

FLAGS = flags.FlagValues()
flags.DEFINE_string("model", "", "A run directory.", flag_values=FLAGS)
flags.DEFINE_string("input", "", "A labelled file.", flag_values=FLAGS)
command.define_settings(FLAGS, EvaluationSettings)


def main(arguments: list[str]) -> None:
    command.parse_flags(FLAGS, __doc__, arguments, "model", "input")
    command.start_tensorflow()
    options = command.get_flag_values(FLAGS, EvaluationSettings.__dataclass_fields__)
    metrics = tf_sentiment.evaluate(FLAGS.model, FLAGS.input, **options)
    print(f"{metrics['rows']:,} rows: {command.format_scores(metrics['test'])}")
    print(*metrics["assessment"]["test"]["verdict"], sep="\n")
    if FLAGS.output_dir:
        print(f"Report: {StoragePath(FLAGS.output_dir) / 'report.html'}")
    if FLAGS.evidence:
        print(f"evidence: {command.format_scores(metrics['evidence'])}")


if __name__ == "__main__":
    command.run(main)
