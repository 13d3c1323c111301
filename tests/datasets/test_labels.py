import json
import random

import pandas as pd
import pytest

from tf_sentiment.datasets.labels import (
    find_label_ids,
    find_missing_labels,
    list_distinct_labels,
    parse_label_lists,
    parse_labels,
)

MISSING_MARKERS = ["", " ", "NA", "N/A", "#N/A", "nan", "NULL", "<NA>", "[]", "#NAME?", '["NA"]']


def create_series(cells):
    return pd.Series(cells, dtype="str")


def test_missing_markers_are_not_classes():
    cells = create_series(["good", "none", *MISSING_MARKERS])
    assert list_distinct_labels(cells) == ["good", "none"]
    expected = [False, False] + [True] * len(MISSING_MARKERS)
    assert find_missing_labels(cells.to_frame())[:, 0].tolist() == expected


def test_single_element_list_is_its_element():
    cells = create_series(['["good"]', "['Good']", "good", "[1]", '["bad", "bad"]'])
    assert list_distinct_labels(cells) == ["1", "bad", "good"]
    assert find_label_ids(cells, ["1", "bad", "good"]).tolist() == [2, 2, 2, 0, 1]


def test_booleans_equal_one_and_zero():
    cells = create_series(["True", "FALSE", "1.0", "0"])
    assert find_label_ids(cells, ["0", "1"]).tolist() == [1, 0, 1, 0]
    assert find_label_ids(cells, ["false", "true"]).tolist() == [1, 0, 1, 0]


def test_model_with_marker_as_class_still_matches_it():
    assert find_label_ids(create_series(["NA", '["a"]']), ['["a"]', "NA"]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3", "8", "3,8", "8, 21"], [["3"], ["8"], ["3", "8"], ["8", "21"]]),
        (["joy", "fear", "joy#fear"], [["joy"], ["fear"], ["joy", "fear"]]),
        (["4", "5", "4,5"], [["4"], ["5"], ["4,5"]]),
        (["good", "good, but slow"], [["good"], ["good, but slow"]]),
        (["['joy' 'fear']", "[泪]"], [["joy", "fear"], ["[泪]"]]),
    ],
)
def test_delimited_cell_is_list_only_if_items_are_labels(cells, expected):
    assert parse_label_lists(create_series(cells)).tolist() == expected


@pytest.mark.parametrize("serialize", [json.dumps, repr])
def test_random_lists_round_trip(serialize):
    generator = random.Random(0)
    for _ in range(300):
        labels = [
            f"{index}{''.join(generator.choices('ab好,[]"\\ ', k=4))}x"
            for index in range(generator.randrange(4))
        ]
        assert parse_labels(serialize(labels)) == labels


def test_random_cells_never_raise():
    generator = random.Random(0)
    for _ in range(2000):
        cell = f"[{''.join(generator.choices('[]{}()\'",:1a\\\0 ', k=generator.randrange(8)))}]"
        assert all(isinstance(label, str) and label for label in parse_labels(cell))


def test_spelling_variants_map_to_one_label():
    cells = pd.Series(["Good", "good ", "Good", "10", "2.0", "2", "2", "-1", "", "007", "NA"])
    labels = list_distinct_labels(cells)
    assert labels == ["-1", "2", "007", "10", "Good"]
    assert find_label_ids(cells, labels).tolist() == [4, 4, 4, 3, 1, 1, 1, 0, -1, 2, -1]


def test_case_width_and_full_stop_are_ignored():
    cells = pd.Series(
        ["good", "good", "Good.", "ｇｏｏｄ", "差", "差", "差。", "1", "1", "１", "1.5"]
    )
    assert list_distinct_labels(cells) == ["1", "1.5", "good", "差"]
