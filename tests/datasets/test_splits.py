import random

import pytest

from tests.helpers import create_table
from tf_sentiment.datasets import splits
from tf_sentiment.datasets.near_duplicates import hash_texts


def split_table(table, fractions, seed=0):
    hashes = hash_texts(table.cells.text)
    return [
        table.cells.loc[x] for x in splits.split_rows(hashes, table.cells.label, fractions, seed)
    ]


@pytest.mark.parametrize("seed", range(20))
def test_splits_partition_rows_and_keep_duplicates_together(seed):
    generator = random.Random(seed)
    labels = ["a"] * 300 + ["b"] * 60 + ["c"] * generator.randrange(4, 10)
    templates = ["post {}", "POST  {}", "ｐｏｓｔ {} "]
    numbers = [generator.randrange(400) for _ in labels]
    table = create_table(
        text=[generator.choice(templates).format(n) for n in numbers], label=labels, n=numbers
    )
    frames = split_table(table, [0.2, 0.1], seed)
    assert sorted(n for frame in frames for n in frame.index) == table.cells.index.tolist()
    assert sum(frame.n.nunique() for frame in frames) == len(set(numbers))
    assert set(frames[0].label) == set(frames[1].label) == {"a", "b", "c"}
    assert 55 <= (frames[1].label == "a").sum() <= 65


def test_small_fractions_are_stratified_in_sorted_file():
    table = create_table(text=range(2000), label=["0"] * 1000 + ["1"] * 1000)
    counts = [frame.label.value_counts().tolist() for frame in split_table(table, [0.01, 0.01])]
    assert counts == [[980, 980], [10, 10], [10, 10]]


def test_sample_is_stratified_and_includes_every_class():
    labels = create_table(label=["a"] * 900 + ["b"] * 99 + ["c"]).cells.label
    assert labels[splits.sample_rows(labels, 50, 1)].value_counts().tolist() == [44, 5, 1]
