"""Flags, recipes, `--help` and the `tf-sentiment` command."""

import dataclasses
import json
import random
import re
import shutil

import pytest

import tf_sentiment
from experiments import training_command
from tests.helpers import ROOT, run_failing_command, run_python
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.run_format import FORMAT_VERSION, MANIFEST_FILE
from tf_sentiment.models import import_model_module
from tf_sentiment.settings import AspectSettings, ClassifierSettings, SpanSettings, setting
from tf_sentiment.workflows import recipes

RECIPE_PATHS = sorted(recipes.RECIPES_DIRECTORY.glob("*/*.flags"))


def parse_flags(experiment, *arguments):
    settings_type = import_model_module(experiment).Settings
    return training_command.parse_settings(experiment, settings_type, list(arguments))


def parse_help(text):
    """Returns the flags or commands that each section lists, by title."""
    sections = re.findall(r"^(\S.*):\n((?:  .*\n)+)", text, re.MULTILINE)
    return {title: re.findall(r"^  (\S+)", body, re.MULTILINE) for title, body in sections}


@pytest.mark.parametrize("path", RECIPE_PATHS, ids=lambda x: f"{x.parent.name}/{x.stem}")
def test_recipe_equals_its_flagfile_and_round_trips(path, tmp_path):
    experiment = path.parent.name
    settings = parse_flags(experiment, f"--recipe={path.stem}")
    assert settings == parse_flags(experiment, f"--flagfile={path}")
    (tmp_path / "run.flags").write_text(settings.as_flagfile())
    assert settings == parse_flags(experiment, f"--flagfile={tmp_path / 'run.flags'}")
    assert re.fullmatch(r"(?!python).{20,}\.", recipes.read_recipe_description(path))


def test_flagfile_round_trips_any_string(tmp_path):
    generator, path = random.Random(0), tmp_path / "run.flags"
    fragments = [*' \t\n\r"\\#=好😀\u3000\x85\x1c', "text", "--seed=2", ":json="]
    for _ in range(200):
        column, pattern = ("".join(generator.choices(fragments, k=k)) for k in (2, 4))
        settings = SpanSettings(text_column=column, hide=pattern)
        path.write_text(settings.as_flagfile(), encoding="utf-8")
        assert parse_flags("tweet_span", f"--flagfile={path}") == settings


def test_later_flags_override_earlier_flags_and_the_recipe(tmp_path):
    (tmp_path / "a.flags").write_text("--epochs=4\n--seed=4\n")
    arguments = f"--flagfile={tmp_path / 'a.flags'}", "--seed=5", "--recipe=paper"
    actual = parse_flags("tweet_span", *arguments)
    assert (actual.epochs, actual.seed, actual.max_length) == (4, 5, 128)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("tweet_span", ["--epoch=2"], "Did you mean: epochs"),
        ("tweet_span", ["--batch_size=0"], "--batch_size=0 must be at least 1"),
        ("tweet_span", ["--flagfile=absent.flags"], "absent.flags"),
        ("weibo_polarity", ["--recipe=fast"], "'fast' is unknown. Use one of: best, "),
        ("weibo_polarity", ["--head=gru"], "one of bisru_attention"),
        ("predict", ["--model=x"], "either --input"),
        ("evaluate", ["--model=x"], "Pass --input"),
        ("download", ["--dataset=ai_challenger"], "No official download"),
        ("benchmark", ["--comparison=training_time"], "Pass --train_file"),
        ("benchmark", ["--comparison=bisru", "--epochs=1"], "--epochs does not apply to bisru"),
    ],
)
def test_invalid_flag_exits_without_traceback(name, arguments, message, tmp_path):
    assert message in run_failing_command(name, *arguments, cwd=tmp_path)


def test_training_help_groups_every_flag_once_without_tensorflow():
    result = run_python("-X", "importtime", "-m", "experiments", "review_aspects", "--help")
    assert "tensorflow" not in result.stderr
    recipe_flags, *groups, _ = (sections := parse_help(result.stdout)).values()
    assert "--recipe=laptop" in recipe_flags and "over a small encoder" in result.stdout
    names = [re.sub(r"--(\[no\])?", "", flag) for group in groups for flag in group]
    assert sorted(names) == sorted(AspectSettings.__dataclass_fields__)
    assert "--batch_size" in sections["Training loop"]  # `AspectSettings` overrides its default.
    assert "--focal_gamma" in sections["Aspects"]


def test_settings_class_without_docstring_joins_the_model_group():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Settings(ClassifierSettings):
        filters: int = setting(8, "Number of filters.")

    assert training_command._group_settings(Settings)["Model"] == ["filters", "dropout"]


@pytest.mark.parametrize("arguments", [[], ["--help"]])
def test_console_script_lists_commands_without_tensorflow(arguments):
    result = run_python("-X", "importtime", "-m", "experiments", *arguments)
    assert result.returncode == 0 and "tensorflow" not in result.stderr
    assert re.search(r"weibo_polarity +The general text classifier", result.stdout)
    sections = parse_help(result.stdout)
    assert "predict" in sections["Use a trained model"] and "Other" not in sections


def test_console_script_lists_choices_for_unknown_command():
    result = run_python("-m", "experiments", "self-check")
    assert result.returncode == 1
    assert result.stderr.startswith("The command 'self-check' is unknown. Use one of: self_check, ")


def test_console_script_finds_new_scripts(tmp_path):
    package = tmp_path / "experiments"
    shutil.copytree(ROOT / "experiments", package, ignore=shutil.ignore_patterns("results"))
    source = (package / "tweet_span.py").read_text()
    (package / "convolutions.py").write_text(source.replace('"tweet_span"', '"convolutions"'))
    (package / "echo.py").write_text('import sys\nif __name__ == "__main__": print(sys.argv[1:])')
    (package / "draft.py").write_text('if __name__ == "__main__"')
    sections = parse_help(run_python("-m", "experiments", cwd=tmp_path).stdout)
    assert "convolutions" in sections["Train a model"] and sections["Other"] == ["draft", "echo"]
    assert run_python("-m", "experiments", "echo", "--a=1", cwd=tmp_path).stdout == "['--a=1']\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train_file": "absent.csv"}, "absent.csv: no such file"),
        ({"train_file": "sample:weibo_polarity.csv"}, "no column was found for the selected_text"),
        ({"train_file": "sample:tweet_span.csv", "encoder": "./absent"}, "is not a directory"),
        ({}, "Pass --train_file"),
    ],
)
def test_missing_input_creates_no_directory(settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        tf_sentiment.train("tweet_span", output_dir=tmp_path / "run", **settings)
    assert not list(tmp_path.iterdir())


def test_directory_with_other_files_is_rejected(tmp_path):
    (tmp_path / "notes.txt").write_text("Notes")
    with pytest.raises(UserError, match="neither empty nor a run directory"):
        tf_sentiment.train("tweet_span", train_file="sample:tweet_span.csv", output_dir=tmp_path)
    with pytest.raises(UserError, match="not a run directory"):
        tf_sentiment.load(tmp_path)


def test_saved_model_of_later_format_version_is_rejected(tmp_path):
    (tmp_path / MANIFEST_FILE).parent.mkdir()
    (tmp_path / MANIFEST_FILE).write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(UserError, match="Upgrade tf_sentiment"):
        tf_sentiment.load(tmp_path)
