"""Polarity rows with HTML, template syntax and a formula in their texts, labels and header."""

import pandas as pd

from tests.helpers import read_sample

SCRIPT = "<script>document.title='broken'</script>"
LABEL_COLUMN, FORMULA_LABEL, HTML_LABEL = "<img src=x>{{x}}", "=1+1", "<b>差</b>"
SHORTCUT = "★"  # Occurs in exactly the texts of one class.

_SAMPLE = read_sample("weibo_polarity.csv")
_IS_FIRST_CLASS = _SAMPLE.label == _SAMPLE.label[0]
ROWS = pd.DataFrame(
    {
        "text": _SAMPLE.text
        + _IS_FIRST_CLASS.map({True: f" {SHORTCUT}", False: ""})
        + f"\n{SCRIPT}",
        LABEL_COLUMN: _IS_FIRST_CLASS.map({True: FORMULA_LABEL, False: HTML_LABEL}),
        "day": [f"2024-0{index % 2 + 1}-{index % 28 + 1}" for index in range(len(_SAMPLE))],
    }
)
