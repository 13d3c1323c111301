"""Downloads and verifies the public data sets, and rebuilds the splits of the reported scores.

python -m experiments.download [--dataset=tweets] [--output_dir=downloads]
python -m experiments.download --dataset=ai_challenger --source_files=train.csv,valid.csv
"""

from pathlib import Path

from absl import flags

from experiments import command
from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.datasets import downloads, published_splits

FLAGS = flags.FlagValues()
flags.DEFINE_list("dataset", list(downloads.DATASETS), "The data sets.", flag_values=FLAGS)
flags.DEFINE_string("output_dir", "downloads", "Gets one directory per set.", flag_values=FLAGS)
flags.DEFINE_string("mirror", "", "A server that holds MIRROR/SET/FILE.", flag_values=FLAGS)
flags.DEFINE_list("source_files", [], "Your copy of one set, to split instead.", flag_values=FLAGS)


def _write_splits(name: str, source_files: list[str]) -> None:
    directory = Path(FLAGS.output_dir) / name / "splits"
    for path in published_splits.rebuild_splits(name, source_files, directory):
        print(path)


def _download_datasets() -> None:
    for name in FLAGS.dataset:
        if name not in downloads.DATASETS:
            remedy = downloads.MANUAL_DOWNLOADS.get(
                name, f"Use one of: {format_list(downloads.DATASETS)}."
            )
            raise UserError(f"--dataset={name} cannot be downloaded. {remedy}")
    first_files: dict[str, str] = {}
    for name in FLAGS.dataset:
        for remote_file in downloads.DATASETS[name]:
            path = downloads.download_file(remote_file, Path(FLAGS.output_dir) / name, FLAGS.mirror)
            first_files.setdefault(name, str(path))
            print(path)
    for name in (x for x in FLAGS.dataset if x in published_splits.KEY_COLUMNS):
        _write_splits(name, [first_files[name]])
    print("\nNot downloaded by this command:")
    for name, instructions in downloads.MANUAL_DOWNLOADS.items():
        print(f"  {name}: {instructions}")


def main(arguments: list[str]) -> None:
    command.parse_flags(FLAGS, __doc__, arguments)
    if not FLAGS.source_files:
        _download_datasets()
    elif len(FLAGS.dataset) == 1 and FLAGS.dataset[0] in published_splits.KEY_COLUMNS:
        _write_splits(FLAGS.dataset[0], FLAGS.source_files)
    else:
        names = format_list(published_splits.KEY_COLUMNS)
        raise UserError(f"--source_files needs one --dataset. Use one of: {names}.")


if __name__ == "__main__":
    command.run(main)
