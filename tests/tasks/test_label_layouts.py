"""Labelled files in the layouts that annotation tools and public data sets have."""

import dataclasses

import pandas as pd
import pytest

from tf_sentiment.core.errors import UserError
from tf_sentiment.settings import AspectSettings, PolaritySettings, SpanSettings
from tf_sentiment.tasks.aspects import AspectsTask
from tf_sentiment.tasks.dataset_splits import load_splits
from tf_sentiment.tasks.polarity import PolarityTask
from tf_sentiment.tasks.span import SpanTask
from tf_sentiment.text.preprocessor import Preprocessor

TEXTS = [f"parcel number {index} arrived on a rainy day" for index in range(12)]
EMOTIONS = [["joy"], ["fear"], ["joy", "pride"]] * 4
LONG_ROWS = [
    {"sentence_id": index, "sentence": text, "aspect category": aspect, "polarity": label}
    for index, text in enumerate(TEXTS)
    for aspect, label in [("box", "positive"), ("speed", "negative")][: 1 + index % 2]
]


@pytest.fixture
def write_file(tmp_path):
    def write(rows, name="train.jsonl"):
        frame, path = pd.DataFrame(rows), tmp_path / name
        if path.suffix == ".csv":
            frame.to_csv(path, index=False)
        else:
            frame.to_json(path, orient="records", lines=True)
        return str(path)

    return write


def read_all_rows(task_type, settings_type, file, **settings):
    """Validates on the training file, so that no row is split off."""
    return load_splits(task_type, settings_type(train_file=file, valid_file=file, **settings))


def test_missing_labels_are_reported_with_rows(write_file):
    labels = ["good", "NA", "bad", "#N/A"] + ["good", "bad"] * 4
    file = write_file({"text": ["NA", *TEXTS[1:]], "label": labels}, "train.csv")
    with pytest.raises(UserError, match=r"rows 3, 5: label is missing \('NA', '#N/A'\)"):
        read_all_rows(PolarityTask, PolaritySettings, file)
    data = read_all_rows(PolarityTask, PolaritySettings, file, skip_bad_rows=True)
    assert data.task.labels == ["bad", "good"]
    assert data.train.cells.text.tolist()[:2] == ["NA", TEXTS[2]]


def test_single_text_classes_are_all_named_and_skipped(write_file):
    labels = ["god", "badd", "meh"] + ["good", "bad", "good"] * 3
    settings = PolaritySettings(train_file=write_file({"text": TEXTS, "label": labels}))
    with pytest.raises(UserError, match="rows 1, 2, 3: 'badd', 'god', 'meh' each have only one"):
        load_splits(PolarityTask, settings)
    data = load_splits(PolarityTask, dataclasses.replace(settings, skip_bad_rows=True))
    assert data.task.labels == ["bad", "good"]
    assert len(data.train.cells) == 9


@pytest.mark.parametrize(
    "labels", [{"label": EMOTIONS}, {"joy": [1, 0, 1] * 4, "fear": [0, 1, 1] * 4}]
)
def test_polarity_names_multi_label_data(write_file, labels):
    with pytest.raises(UserError, match="multi-label data.*experiments.review_aspects"):
        read_all_rows(PolarityTask, PolaritySettings, write_file({"text": TEXTS, **labels}))


@pytest.mark.parametrize("name", ["train.jsonl", "train.csv"])
def test_label_lists_become_indicator_columns(write_file, name):
    file = write_file({"text": TEXTS, "labels": EMOTIONS}, name)
    data = read_all_rows(AspectsTask, AspectSettings, file)
    assert (data.task.aspects, data.task.labels) == (["fear", "joy", "pride"], ["0", "1"])
    for table in (data.train, data.eval_splits["valid"]):
        class_ids = data.task.schema.get_class_ids(table)
        assert class_ids.tolist() == [[0, 1, 0], [1, 0, 0], [0, 1, 1]] * 4


def test_empty_label_list_needs_blank_labels_flag(write_file):
    file = write_file({"text": TEXTS, "labels": [[], *EMOTIONS[1:]]})
    with pytest.raises(UserError, match="row 1: .*--blank_labels"):
        read_all_rows(AspectsTask, AspectSettings, file)
    for meaning, expected_id in (("not_mentioned", 0), ("unlabelled", -1)):
        data = read_all_rows(AspectsTask, AspectSettings, file, blank_labels=meaning)
        assert data.task.labels == ["0", "1"]
        assert data.task.schema.get_class_ids(data.train)[0].tolist() == [expected_id] * 3


def test_long_layout_is_pivoted_again_by_run_flags(write_file):
    file = write_file(LONG_ROWS, "train.csv")
    data = read_all_rows(AspectsTask, AspectSettings, file)
    expected = [["positive", "none"], ["positive", "negative"]] * 6
    assert data.task.aspects == ["box", "speed"]
    assert data.train.cells.index[:3].tolist() == [2, 3, 5]
    for table in (data.train, data.eval_splits["valid"]):
        assert table.cells.sentence.tolist() == TEXTS
        assert data.task.schema.get_labels(table).to_numpy().tolist() == expected
    resumed = read_all_rows(
        AspectsTask, AspectSettings, file, **data.task.schema.get_column_flags()
    )
    assert resumed.task == data.task


def test_long_layout_reports_conflicting_rows(write_file):
    file = write_file([*LONG_ROWS, LONG_ROWS[0] | {"polarity": "negative"}])
    with pytest.raises(UserError, match="rows 1 and 19 give 'box' two labels"):
        read_all_rows(AspectsTask, AspectSettings, file)
    data = read_all_rows(AspectsTask, AspectSettings, file, skip_bad_rows=True)
    assert data.train.cells.sentence.tolist() == TEXTS[1:]


def test_long_layout_with_unusual_header_needs_flag(write_file):
    file = write_file(pd.DataFrame(LONG_ROWS).rename(columns={"aspect category": "about"}))
    with pytest.raises(UserError, match="--aspect_name_column"):
        read_all_rows(AspectsTask, AspectSettings, file)
    data = read_all_rows(AspectsTask, AspectSettings, file, aspect_name_column="about")
    assert data.task.aspects == ["box", "speed"]


def test_wide_file_with_repeated_texts_is_not_pivoted(write_file):
    labels = {"features": ["good"] * 6 + ["bad"] * 6, "price": ["good", "bad"] * 6}
    data = read_all_rows(AspectsTask, AspectSettings, write_file({"text": TEXTS[:6] * 2, **labels}))
    assert data.task.aspects == ["features", "price"]


@pytest.mark.parametrize("span_column", [{"selected_text": "sad"}, {}])
def test_span_offsets_choose_occurrence(write_file, tiny_encoder, span_column):
    row = {"text": "sad then sad", "sentiment": "negative", **span_column}
    file = write_file([row | {"start": 9, "end": 12}, row | {"start": 0, "end": 3}])
    data = read_all_rows(SpanTask, SpanSettings, file)
    examples = data.task.build_examples(
        data.train, Preprocessor(tiny_encoder.tokenizer), SpanSettings()
    )
    targets = zip(examples["starts"].to_list(), examples["first"].numpy(), strict=True)
    assert [starts[first] for starts, first in targets] == [9, 0]
    assert data.eval_splits["valid"].cells.selected_text.tolist() == ["sad", "sad"]


def test_wrong_offset_of_repeated_span_is_rejected(write_file):
    row = {"text": "sad then sad", "sentiment": "negative", "selected_text": "sad"}
    with pytest.raises(UserError, match="row 2: selected_text occurs several times"):
        read_all_rows(SpanTask, SpanSettings, write_file([row | {"start": 9}, row | {"start": 5}]))
