"""Input over a documented limit is rejected, in a process with limited memory and CPU time."""

import zipfile

import pandas as pd
import pytest

from tests.helpers import run_python

TRAINING_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
import tf_sentiment
from tf_sentiment.core.runtime import start_tensorflow
start_tensorflow()
import tf_sentiment.workflows.train
data_bytes = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (data_bytes + 2**31, data_bytes + 2**31))
for experiment, file in zip(sys.argv[1::2], sys.argv[2::2]):
    try:
        tf_sentiment.train(experiment, train_file=file, output_dir="run")
    except tf_sentiment.UserError as error:
        print(error)
"""


@pytest.mark.slow
def test_error_names_exceeded_limit(tmp_path):
    texts = [f"text number {n}" for n in range(3000)]
    files = {
        "long.csv": {"text": ["good", "x" * 20_000_000], "label": [0, 1]},
        "labels.csv": {"text": texts, "label": range(3000)},
        "aspects.csv": {"text": texts[:20], **{f"a{n}": ["good", "bad"] * 10 for n in range(201)}},
    }
    for name, columns in files.items():
        pd.DataFrame(columns).to_csv(tmp_path / name, index=False)
    with (
        zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/sharedStrings.xml", "w") as member,
    ):
        for _ in range(51):
            member.write(b" " * 10_000_000)

    arguments = ["weibo_polarity", "long.csv", "weibo_polarity", "labels.csv"]
    arguments += ["review_aspects", "aspects.csv", "tweet_span", "bomb.xlsx"]
    result = run_python("-c", TRAINING_SCRIPT, *arguments, cwd=tmp_path)
    limits = ["limit of 100,000 characters", "limit of 1,000", "1 to 200", "limit of 500 MB"]
    assert len(result.stdout.splitlines()) == 4, result.stderr
    for limit, line in zip(limits, result.stdout.splitlines(), strict=True):
        assert limit in line
    assert not (tmp_path / "run").exists()
