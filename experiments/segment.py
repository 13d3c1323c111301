"""Segments reviews with jieba, into the input files of the original aspects implementation.

python -m experiments.segment --input=train.csv --output_dir=DIR
python -m experiments.segment --input=test.csv --output_dir=DIR --vocabulary_file=DIR/vocab.txt

The first writes train.jsonl, vocab.txt, vectors.txt and labels.txt; the second only test.jsonl.
"""

from absl import flags

from experiments import command
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.settings import AspectSettings

_SETTINGS = (
    *("text_column", "aspect_columns", "encoding", "column_names"),
    *("vocabulary_file", "vector_width", "seed"),
)
FLAGS = flags.FlagValues()
flags.DEFINE_string("input", "", "A file of raw reviews.", flag_values=FLAGS)
flags.DEFINE_string("output_dir", "", "The directory for the new files.", flag_values=FLAGS)
command.define_settings(FLAGS, AspectSettings, _SETTINGS)


def main(arguments: list[str]) -> None:
    command.parse_flags(FLAGS, __doc__, arguments, "input", "output_dir")
    settings = AspectSettings(encoder="bilstm", **command.get_flag_values(FLAGS, _SETTINGS))
    command.start_tensorflow()
    from tf_sentiment.workflows.segment import segment_file

    for path in segment_file(FLAGS.input, StoragePath(FLAGS.output_dir), settings):
        print(path)


if __name__ == "__main__":
    command.run(main)
