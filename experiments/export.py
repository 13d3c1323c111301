"""Exports a run to ONNX, for use with only onnxruntime and tokenizers.

python -m experiments.export --model=RUN_DIR --format=onnx --output_dir=DIR
"""

from absl import flags

from experiments import command
from tf_sentiment.core.errors import check_choice

FLAGS = flags.FlagValues()
flags.DEFINE_string("model", "", "A run directory.", flag_values=FLAGS)
flags.DEFINE_string("format", "onnx", "The format to write: onnx.", flag_values=FLAGS)
flags.DEFINE_string("output_dir", "", "A new or empty directory.", flag_values=FLAGS)


def main(arguments: list[str]) -> None:
    command.parse_flags(FLAGS, __doc__, arguments, "model", "output_dir")
    check_choice("--format", FLAGS.format, ["onnx"])
    command.start_tensorflow()
    from tf_sentiment.workflows.export import export_onnx

    precision, difference = export_onnx(FLAGS.model, FLAGS.output_dir)
    print(f"Probabilities differ from the run's by at most {difference:.1e} on the probe texts.")
    print(f"ONNX model, in {precision}: {FLAGS.output_dir}")


if __name__ == "__main__":
    command.run(main)
