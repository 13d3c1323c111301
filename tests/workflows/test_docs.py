"""Checks the manual's flags and links. `tests/integration/test_manual.py` runs its commands."""

import importlib
import re
import shlex

import pytest

from experiments import command
from experiments.training_command import parse_settings
from tests.helpers import ROOT
from tf_sentiment.models import import_model_module
from tf_sentiment.workflows.recipes import RECIPES_DIRECTORY

DOCUMENTS = sorted(x.relative_to(ROOT) for x in [*ROOT.glob("*.md"), *ROOT.glob("d*/*.md")])


def extract_commands(path):
    """Returns the name and arguments of each command in the document's shell blocks."""
    blocks = "".join(re.findall(r"```sh\n(.*?)```", path.read_text(), re.DOTALL))
    pattern = r"(?:python -m experiments\.|\btf-sentiment +(?=[a-z_]+\b(?! *[=/])))(.*)"
    lines = re.findall(pattern, blocks.replace("\\\n", ""))
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("document", [x for x in DOCUMENTS if x.stem != "adding_a_model"], ids=str)
def test_documented_flags_parse(document):
    for name, *arguments in extract_commands(ROOT / document):
        arguments = [x for x in arguments if x != "--help" and not x.startswith("--flagfile")]
        if (RECIPES_DIRECTORY / name).exists():
            parse_settings(name, import_model_module(name).Settings, arguments)
        else:
            values = importlib.import_module(f"experiments.{name}").FLAGS
            command.parse_flags(values, "", [f"{x}=" if x == "--report" else x for x in arguments])
            values.unparse_flags()


@pytest.mark.parametrize("document", DOCUMENTS, ids=str)
def test_links_resolve(document):
    source = ROOT / document
    for target, anchor in re.findall(r"\]\((?!http)([\w./]*)#?([\w-]*)\)", source.read_text()):
        path = source.parent / target if target else source
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]
