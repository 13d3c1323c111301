"""Serves models over HTTP, in TensorFlow Serving's REST protocol.

python -m experiments.serve --model=RUN_DIR [--model=ANOTHER ...] --port=8501
curl http://127.0.0.1:8501/v1/models/NAME:predict -d '{"instances": [{"text": "Great food"}]}'
"""

from absl import flags

from experiments import command
from tf_sentiment.serving.http.settings import ServerSettings
from tf_sentiment.workflows.serve import assign_model_names, serve_models

FLAGS = flags.FlagValues()
flags.DEFINE_multi_string(
    "model", [], "A run directory, whose name is NAME. May be repeated.", flag_values=FLAGS
)
command.define_settings(FLAGS, ServerSettings)


def main(arguments: list[str]) -> None:
    command.parse_flags(FLAGS, __doc__, arguments, "model")
    settings = ServerSettings(**command.get_flag_values(FLAGS, ServerSettings.__dataclass_fields__))
    directories = assign_model_names(FLAGS.model, number_duplicates=False)

    def print_address(url: str) -> None:
        print(f"Serving {', '.join(directories)} at {url}", flush=True)

    serve_models(directories, settings, print_address)


if __name__ == "__main__":
    command.run(main)
