"""Runs a paper's comparisons over several seeds, and tests its claims.

python -m experiments.reproduce --paper=tweet_span --train_file=train.csv --test_file=test.csv
python -m experiments.reproduce --docs_dir=docs
"""

import shlex
from pathlib import Path

from absl import flags

from experiments import command
from experiments.reproduction.study import SCALES, read_study
from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.datasets.readers.reader import read_table
from tf_sentiment.datasets.writers import write_table
from tf_sentiment.settings import Settings

_DATA_SETTINGS = ("train_file", "valid_file", "test_file", "encoding")
_COMMITTED_RESULTS_DIRECTORY = "experiments/results"
FLAGS = flags.FlagValues()
flags.DEFINE_string(
    "paper", "", "tweet_span, weibo_polarity, review_aspects or a study's file.", flag_values=FLAGS
)
flags.DEFINE_enum("scale", "laptop", SCALES, "full is the source's setting.", flag_values=FLAGS)
flags.DEFINE_integer("seeds", None, "Default: the scale's.", lower_bound=1, flag_values=FLAGS)
flags.DEFINE_string("flags", "", "Extra training flags for every row.", flag_values=FLAGS)
flags.DEFINE_string("output_dir", "runs/reproduce", "Stores trials, to resume.", flag_values=FLAGS)
flags.DEFINE_string("results_dir", "", "For the JSON. Default: output_dir.", flag_values=FLAGS)
flags.DEFINE_string("docs_dir", "", "Regenerates its tables and plots.", flag_values=FLAGS)
command.define_settings(FLAGS, Settings, _DATA_SETTINGS)


def _reproduce_study() -> None:
    study = read_study(FLAGS.paper)
    if FLAGS.scale not in study.scales:
        scales = format_list(study.scales)
        raise UserError(f"{study.name} has no --scale={FLAGS.scale}. Use one of: {scales}.")
    if not FLAGS.train_file:
        raise UserError(
            "Pass --train_file and --test_file. `python -m experiments.download` gets the "
            "public sets."
        )
    command.start_tensorflow()
    from experiments.reproduction import runner, tables

    directory = StoragePath(FLAGS.output_dir)
    arguments = [f"--{name}={FLAGS[name].value}" for name in _DATA_SETTINGS]
    if row_count := study.scales[FLAGS.scale].row_count:
        rows = read_table(FLAGS.train_file, FLAGS.encoding).cells[:row_count]
        path = directory / f"{study.name}_rows.parquet"
        write_table(rows, path)
        arguments.append(f"--train_file={path}")
    arguments += shlex.split(str(FLAGS["flags"].value))
    output = StoragePath(FLAGS.results_dir or FLAGS.output_dir) / f"{study.name}_{FLAGS.scale}.json"
    seed_count = FLAGS.seeds or study.scales[FLAGS.scale].seed_count
    results = runner.run_study(study, FLAGS.scale, seed_count, arguments, directory, output)
    print(tables.format_markdown(results))
    print(f"Results: {output}")


def main(arguments: list[str]) -> None:
    command.parse_flags(FLAGS, __doc__, arguments)
    if FLAGS.paper or not FLAGS.docs_dir:
        command.require_flags(FLAGS, ["paper"])
        _reproduce_study()
    if FLAGS.docs_dir:
        from experiments.reproduction import tables

        results_directory = Path(FLAGS.results_dir or _COMMITTED_RESULTS_DIRECTORY)
        for page in tables.update_docs(Path(FLAGS.docs_dir), results_directory):
            print(f"Updated {page}")


if __name__ == "__main__":
    command.run(main)
