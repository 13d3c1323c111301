"""The examples in docs/layers.md."""

import re

from tests.helpers import ROOT
from tf_sentiment import layers


def test_examples_run_and_every_layer_is_documented(tmp_path, monkeypatch):
    page = (ROOT / "docs/layers.md").read_text(encoding="utf-8")
    assert [name for name in layers.__all__ if f"`{name}`" not in page] == []
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert (tmp_path / "classifier.keras").exists()
