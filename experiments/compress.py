"""Derives a faster run from a finished one, by distillation and int8 quantization.

python -m experiments.compress --model=RUN_DIR --student=small --output_dir=DIR
"""

from absl import flags

from experiments import command
from tf_sentiment.settings import CompressionSettings

FLAGS = flags.FlagValues()
command.define_settings(FLAGS, CompressionSettings)


def main(arguments: list[str]) -> None:
    command.parse_flags(FLAGS, __doc__, arguments, "model", "output_dir")
    settings = CompressionSettings(**FLAGS.flag_values_dict())
    command.start_tensorflow()
    import pandas as pd

    from tf_sentiment.workflows.compress import compress

    comparison = compress(settings)["compression"]
    print(pd.DataFrame.from_dict(comparison["models"], "index").round(4).to_string())
    if count := comparison.get("trained_on"):
        print(f"The teacher trained on {count:,} of the valid rows, which inflates those scores.")
    if comparison.get("teacher_labels"):
        print("The teacher labelled the valid rows, so those scores are agreement, not accuracy.")
    if not comparison["int8_kept"]:
        print(
            f"int8 lost {comparison['int8_loss']:.4f} on the validation rows, more than "
            f"--margin={settings.margin}, so it was not kept. The run holds the float model."
        )
    print(f"Run directory: {settings.output_dir}")


if __name__ == "__main__":
    command.run(main)
