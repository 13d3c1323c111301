"""The soak comparison, on a tiny model."""

import json

import pytest

from tests.helpers import call_command


@pytest.mark.slow
def test_soak_accounts_for_every_request(span_run):
    flags = f"--model={span_run}", "--test_file=sample:tweet_span.csv", "--rows=1000"
    result = json.loads(call_command("benchmark", "--comparison=serve_soak", *flags).stdout)
    assert (result["wrong"], result["lost"], result["swapped"]) == (0, 0, 0)
    assert result["rejected"] > 20 and result["correct"] > 900
    assert len(result["resident_megabytes_by_request"]) == 21
