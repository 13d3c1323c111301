from types import SimpleNamespace

import numpy as np
import pandas as pd

from tests.helpers import create_table
from tf_sentiment.reporting.dataset_audit import DuplicateStats, _count_duplicates
from tf_sentiment.tasks.dataset_splits import DatasetSplits


def test_duplicates_conflicts_and_overlaps_are_counted():
    train = create_table(text=[*"abacbb", "b!"], label=["x", "x", "y", "x", None, "x", "x"])
    schema = SimpleNamespace(
        columns={"text": "text"},
        get_inputs=lambda table: {"text": table.cells.text.tolist()},
        get_labels=lambda table: table.cells[["label"]],
    )
    hashes = {
        "train": pd.Series([1, 2, 1, 3, 2, 2, 2], train.cells.index),
        "valid": pd.Series([3, 4]),
        "test": pd.Series([4, 5, 1, 1]),
    }
    eval_splits = dict.fromkeys(["valid", "test"])
    task = SimpleNamespace(schema=schema)
    data = DatasetSplits(
        task, train, eval_splits, {}, hashes, np.array([1, 2, 3]), hashes["train"], pd.Series()
    )
    overlaps = {"valid in train": 1, "test in train": 2, "test in valid": 1}
    assert _count_duplicates(data) == DuplicateStats(3, 1, [[2, 4]], overlaps)
