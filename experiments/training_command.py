"""The command line of every training script."""

import functools
import inspect
from typing import Any

from absl import flags

import tf_sentiment
from experiments import command
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.run_format import LABEL_ERRORS_FILE
from tf_sentiment.settings import Settings
from tf_sentiment.workflows import recipes


def _define_flags(settings_type: type[Settings]) -> flags.FlagValues:
    flag_values = flags.FlagValues()
    flags.DEFINE_string("recipe", "", "A shipped flagfile.", flag_values=flag_values)
    command.define_settings(flag_values, settings_type)
    return flag_values


def _group_settings(settings_type: type[Settings]) -> dict[str, list[str]]:
    """Returns the field names under the docstring of the base class that first declares each."""
    groups: dict[type, list[str]] = {}
    for name in settings_type.__dataclass_fields__:
        owner = next(x for x in settings_type.__mro__[::-1] if name in inspect.get_annotations(x))
        groups.setdefault(owner, []).append(name)
    sections: dict[str, list[str]] = {}
    # The shared groups come first, so that the help starts with the required flags.
    for owner in sorted(settings_type.__mro__, key=lambda x: issubclass(x, Settings)):
        # `dataclass` gives a class without a docstring its signature as one.
        has_docstring = not (owner.__doc__ or "").startswith(f"{owner.__name__}(")
        title = ((owner if has_docstring else Settings).__doc__ or "").partition("\n")[0]
        sections.setdefault(title.rstrip("."), []).extend(groups.get(owner, []))
    return sections


def _print_help(experiment: str, settings_type: type[Settings], usage: str | None) -> None:
    flag_values, paths = _define_flags(settings_type), recipes.list_recipes(experiment).items()
    descriptions = {f"--recipe={name}": recipes.read_recipe_description(x) for name, x in paths}
    sections = {"Recipes, which other flags override": descriptions}
    for title, names in _group_settings(settings_type).items():
        sections[title] = command.describe_flags(flag_values, names)
    command.print_help(usage, sections)


def parse_keywords(
    experiment: str, settings_type: type[Settings], arguments: list[str]
) -> dict[str, Any]:
    """Returns the settings that the recipe sets, overridden by those of flags and flagfiles."""
    keywords = recipes.parse_arguments(_define_flags(settings_type), arguments)
    return recipes.read_recipe(experiment, settings_type, keywords.pop("recipe", "")) | keywords


def parse_settings(
    experiment: str, settings_type: type[Settings], arguments: list[str]
) -> Settings:
    return settings_type(**parse_keywords(experiment, settings_type, arguments))


def _print_examples(experiment: str, run_directory: str) -> None:
    from tf_sentiment.datasets.readers.reader import read_table

    examples = read_table(f"sample:{experiment}_examples.csv").cells
    other_inputs = {name: examples[name] for name in examples if name != "text"}
    predictions = tf_sentiment.load(run_directory).predict(examples["text"], **other_inputs)
    print("\nExample predictions, for texts that the model has not seen:")
    for row, prediction in zip(examples.itertuples(index=False), predictions, strict=True):
        print(f"  {' | '.join(row)}\n    -> {next(iter(prediction.values()))}")


def _main(
    experiment: str, settings_type: type[Settings] | None, usage: str | None, arguments: list[str]
) -> None:
    if settings_type is None:
        command.start_tensorflow()
        from tf_sentiment.models import import_model_module

        settings_type = import_model_module(experiment).Settings
    if command.HELP_FLAGS.intersection(arguments):
        _print_help(experiment, settings_type, usage)
        return
    keywords = parse_keywords(experiment, settings_type, arguments)
    settings = settings_type(**keywords)
    command.start_tensorflow()
    metrics = tf_sentiment.train(experiment, **keywords)
    print(
        f"Trained for {metrics['train_seconds']:,.0f} s at "
        f"{metrics['train_rows_per_second']:,.1f} rows per second."
    )
    for split in ("valid", "test"):
        if split in metrics:
            print(f"{split}: {command.format_scores(metrics[split])}")
    print(*[*metrics["assessment"].values()][-1]["verdict"], sep="\n")
    print(f"Report: {StoragePath(settings.output_dir) / 'report.html'}")
    if metrics["assessment"]["valid"].get("folds"):
        print(f"Likely label errors: {StoragePath(settings.output_dir) / LABEL_ERRORS_FILE}")
    print(f"Model: {StoragePath(settings.output_dir) / 'saved_model'}")
    if settings.train_file.startswith(f"sample:{experiment}"):
        _print_examples(experiment, settings.output_dir)


def run(experiment: str, usage: str | None, settings_type: type[Settings] | None = None) -> None:
    """Runs a training script. With `settings_type`, flags are parsed before TensorFlow loads."""
    command.run(functools.partial(_main, experiment, settings_type, usage))
