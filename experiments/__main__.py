"""The `tf-sentiment` command, which lists or runs the scripts of this package."""

import ast
import runpy
import sys
from pathlib import Path

from experiments import command
from tf_sentiment.core.errors import UserError, check_choice

_TRAINING_GROUP, _OTHER_GROUP = "Train a model", "Other"
# A script that is not listed joins the training group if it calls `training_command.run`.
_GROUPS = {
    _TRAINING_GROUP: ("weibo_polarity", "review_aspects", "tweet_span"),
    "Create a model without training": ("zero_shot", "import_model"),
    "Use a trained model": ("predict", "evaluate", "compress", "export", "serve", "demo"),
    "Prepare data": ("download", "segment"),
    "Check and measure": ("self_check", "reproduce", "benchmark"),
    _OTHER_GROUP: (),
}


def _read_scripts() -> dict[str, bytes]:
    """Returns each script's source by name. Importing a script could load TensorFlow."""
    paths = sorted(Path(__file__).parent.glob("[!_.]*.py"))
    sources = {path.stem: path.read_bytes() for path in paths}
    return {name: source for name, source in sources.items() if b"__main__" in source}


def _get_summary(source: bytes) -> str:
    try:
        return (ast.get_docstring(ast.parse(source)) or "").partition("\n\n")[0]
    except SyntaxError as error:
        return f"This script has a syntax error in line {error.lineno}."


def _print_commands(scripts: dict[str, bytes]) -> None:
    groups = {title: [x for x in names if x in scripts] for title, names in _GROUPS.items()}
    for name, source in scripts.items():
        if not any(name in names for names in groups.values()):
            is_training_script = b"training_command.run(" in source
            groups[_TRAINING_GROUP if is_training_script else _OTHER_GROUP].append(name)
    blocks = ["Usage: tf-sentiment COMMAND [--name=value ...]"]
    for title, names in groups.items():
        if names:
            summaries = {name: _get_summary(scripts[name]) for name in names}
            blocks.append(command.format_section(title, summaries))
    blocks.append("`tf-sentiment COMMAND --help` lists a command's flags.\n")
    sys.stdout.write("\n\n".join(blocks))  # One write, in case the reader closes the pipe early.


def main() -> None:
    scripts, (name, *arguments) = _read_scripts(), sys.argv[1:] or ["--help"]
    if name in command.HELP_FLAGS:
        _print_commands(scripts)
        return
    try:
        check_choice("command", name, scripts)
    except UserError as error:
        sys.exit(str(error))
    sys.argv[1:] = arguments
    runpy.run_module(f"experiments.{name}", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
