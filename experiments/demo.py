"""Serves a page on localhost that shows models' predictions and their evidence.

python -m experiments.demo --model=RUN_DIR [--model=ANOTHER ...]
"""

from absl import flags

from experiments import command
from tf_sentiment.serving.http.settings import ServerSettings
from tf_sentiment.workflows.serve import assign_model_names, serve_models

FLAGS = flags.FlagValues()
flags.DEFINE_multi_string("model", [], "A run directory. May be repeated.", flag_values=FLAGS)
command.define_settings(FLAGS, ServerSettings, ["host", "port"])
FLAGS.set_default("port", 7860)


def main(arguments: list[str]) -> None:
    command.parse_flags(FLAGS, __doc__, arguments, "model")
    serve_models(
        assign_model_names(FLAGS.model, number_duplicates=True),
        ServerSettings(host=FLAGS.host, port=FLAGS.port),
        lambda url: print(f"Open {url} in a browser. Ctrl-C stops it.", flush=True),
    )


if __name__ == "__main__":
    command.run(main)
