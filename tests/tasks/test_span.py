import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

from tests.helpers import create_table, generate_edge_case_texts
from tf_sentiment.core.errors import UserError
from tf_sentiment.settings import SpanSettings
from tf_sentiment.tasks import span_decoding
from tf_sentiment.tasks.losses import compute_boundary_loss
from tf_sentiment.tasks.metrics import compute_jaccard
from tf_sentiment.tasks.schemas.span import SpanSchema
from tf_sentiment.tasks.soft_targets import add_soft_targets
from tf_sentiment.tasks.span import SpanTask
from tf_sentiment.tasks.span_labels import apply_kaggle_shift
from tf_sentiment.text.preprocessor import Preprocessor

COLUMNS = {name: name for name in ("text", "sentiment", "selected_text")}
TASK = SpanTask(schema=SpanSchema(columns=COLUMNS, sentiments=["negative", "positive"]))


def get_target_text(text, label, encoder, **settings):
    """Returns the part of `text` that the model is trained to select for `label`."""
    table = create_table(text=[text], sentiment=["positive"], selected_text=[label])
    examples = TASK.build_examples(table, Preprocessor(encoder.tokenizer), SpanSettings(**settings))
    first, last = examples["first"][0], examples["last"][0]
    return text[examples["starts"][0][first] : examples["ends"][0][last]]


def decode_random_scores(task, texts, encoder, output_names=("start_scores", "end_scores")):
    """Returns each text followed by its values of `OUTPUT_NAMES`."""
    inputs = {"text": tf.constant(texts), "sentiment": tf.constant(["Positive "] * len(texts))}
    features = task.preprocess_inputs(inputs, Preprocessor(encoder.tokenizer))
    outputs = {
        name: 3 * tf.random.stateless_normal(tf.shape(features["token_ids"]), [index, 0])
        for index, name in enumerate(output_names)
    }
    predictions = task.decode_outputs(features, outputs)
    return list(zip(texts, *(predictions[x].numpy() for x in task.OUTPUT_NAMES), strict=True))


def test_compute_jaccard():
    assert compute_jaccard("So  GOOD today", "good day") == 1 / 4
    assert (compute_jaccard("", " "), compute_jaccard("a", "")) == (1, 0)


@pytest.mark.parametrize("length", [1, 2, 7, 16])
def test_argmax_decoding_matches_exhaustive_search(length):
    starts, ends = np.random.default_rng(length).normal(size=(2, 30, length)).astype(np.float32)
    pairs = np.triu(np.exp(starts[:, :, None] + ends[:, None])).reshape(30, -1)
    offsets = tf.tile(tf.range(length)[None], [30, 1])
    start, end, confidence = span_decoding.decode_span(
        [tf.constant(starts), tf.constant(ends)], {"starts": offsets, "ends": offsets + 1}, None,
        whole_words=False, minimize_risk=False, platt=None,
    )  # fmt: skip
    np.testing.assert_array_equal(start * length + end - 1, pairs.argmax(1))
    np.testing.assert_allclose(confidence, pairs.max(1) / pairs.sum(1), rtol=1e-4)


def test_minimum_bayes_risk_decoding_maximizes_expected_jaccard():
    text, starts, ends = "a b! c,d e", [0, 2, 3, 5, 6, 7, 9], [1, 3, 4, 6, 7, 8, 10]
    scores = np.random.default_rng(0).normal(size=(2, 40, 7)).astype(np.float32)
    offsets = [tf.constant([x] * 40) for x in (starts, ends)]
    actual = span_decoding.decode_minimum_bayes_risk(
        [*map(tf.constant, scores)], offsets, tf.constant([text] * 40)
    )
    pairs = np.array([(i, j) for i in range(7) for j in range(i, 7)])
    spans = [text[starts[i] : ends[j]] for i, j in pairs]
    jaccard = np.array([[compute_jaccard(x, y) for y in spans] for x in spans])
    expected_jaccard = np.exp([scores[0, :, i] + scores[1, :, j] for i, j in pairs]).T @ jaccard
    np.testing.assert_array_equal(np.transpose(actual), pairs[expected_jaccard.argmax(1)])


def test_boundary_loss_mixes_in_jaccard_soft_targets():
    scores = np.random.default_rng(0).normal(size=(1, 6)).astype(np.float32)
    batch = {"starts": [[0] * 6], "ends": [[0, 1, 1, 1, 1, 0]], "first": [2], "last": [3]}
    batch = {name: tf.constant(x) for name, x in batch.items()}
    loss = compute_boundary_loss({"start_scores": scores, "end_scores": scores}, batch, 0.4)
    jaccard = np.array([[2 / 3, 1, 1 / 2, 0], [0, 1 / 2, 1, 2 / 3]])
    weights = jaccard + jaccard**2
    targets = 0.6 * (jaccard == 1) + 0.4 * weights / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(loss, -(targets * log_softmax(scores[0, 1:5])).sum(), rtol=1e-5)


def test_teacher_probabilities_go_to_nearest_text_token():
    examples = {"starts": tf.ragged.constant([[0, 0, 6]]), "ends": tf.ragged.constant([[0, 5, 9]])}
    teacher = {"token_start": [[(0, 0.5), (2, 0.25), (6, 0.25)]], "token_end": [[(8, 1.0)]]}
    examples = add_soft_targets(TASK, examples, teacher)
    assert examples["first_soft_targets"].to_list() == [[0, 0.75, 0.25]]
    assert examples["last_soft_targets"].to_list() == [[0, 0, 1]]
    assert examples["last_soft_targets"].dtype == tf.float32


@pytest.mark.parametrize(
    ("text", "label", "shifted_label"),
    [
        (" we had fun there", "fun", "fun"),
        (" well  we have fun there", "fun", "e fun"),
        (" well   we have fun there", "fun", "ve fu"),
        (" well  so good  to see you", "so good  to", "so good  t"),
    ],
)
def test_kaggle_shift_is_applied_and_undone(text, label, shifted_label, tiny_encoder):
    start = text.index(label)
    arguments = map(tf.constant, (["  x ", text], [1], [start], [start + len(label)]))
    (left,), (right,) = apply_kaggle_shift(*arguments)
    assert text[left:right] == shifted_label
    settings = {"undo_shift": True, "label_repair": "grow"}
    assert get_target_text(text, shifted_label, tiny_encoder, **settings) == label


def test_undo_shift_keeps_word_aligned_labels(tiny_encoder):
    actual = get_target_text(" well  i love it", "i love it", tiny_encoder, undo_shift=True)
    assert actual == "i love it"


@pytest.mark.parametrize(
    ("text", "label", "repair", "expected"),
    [
        ("zzqy birthday", "y birthday", "grow", "zzqy birthday"),
        ("zzqy birthday", "y birthday", "nearest", "birthday"),
        ("zzqy birthday", "y birthday", "none", "y birthday"),
        ("birthday,say say", "say say", "grow", "say say"),
        ("😀  é  Ａ good", " good ", "none", "good"),
        ("zzsoq so", "so", "grow", "so"),
    ],
)
def test_label_repair(text, label, repair, expected, tiny_encoder):
    assert get_target_text(text, label, tiny_encoder, label_repair=repair) == expected


@pytest.mark.parametrize("decoding", ["likeliest", "expected_jaccard"])
@pytest.mark.parametrize("output_names", [("start_scores", "end_scores"), ("tag_logits",)])
def test_prediction_slices_input_at_word_boundaries(output_names, decoding, tiny_encoder):
    task, texts = dataclasses.replace(TASK, decoding=decoding), generate_edge_case_texts(300)
    rows = decode_random_scores(task, texts, tiny_encoder, output_names)
    for text, selected, start, end, confidence in rows:
        assert selected.decode() == text[start:end] == text[start:end].strip()
        assert bool(selected) == bool(text.strip())
        assert 0 <= confidence <= 1
        for offset in {start, end} - {0}:
            pair = text[offset - 1 : offset + 1]
            assert not (len(pair) == 2 and pair.isascii() and pair.isalnum()), (text, start, end)


def test_whitespace_rule_changes_only_texts_with_extra_spaces(tiny_encoder):
    texts, task = generate_edge_case_texts(300), dataclasses.replace(TASK, whitespace_rule=True)
    unshifted, shifted = (decode_random_scores(x, texts, tiny_encoder) for x in (TASK, task))
    assert unshifted != shifted
    for reference, (text, selected, start, end, _) in zip(unshifted, shifted, strict=True):
        assert selected.decode() == text[start:end] and bool(selected) == bool(text.strip())
        assert selected == reference[1] or text != " ".join(text.split())


def test_disabling_whole_words_allows_subword_spans(tiny_encoder):
    task = dataclasses.replace(TASK, whole_words=False)
    assert len({row[1] for row in decode_random_scores(task, ["zqxjkv"] * 20, tiny_encoder)}) > 1


def test_whole_text_rule_is_learned_for_any_sentiment(tiny_encoder):
    texts = [f"some words {n}" for n in range(60)]
    table = create_table(
        text=texts,
        sentiment=["positive", "neutral"] * 30,
        selected_text=[text if n % 2 == 0 else "words" for n, text in enumerate(texts)],
    )
    task = SpanTask.from_data(SpanSchema.from_table(table, COLUMNS, {}), table, SpanSettings())
    assert task.whole_text_accuracies == {"positive": 1.0}
    examples = task.build_examples(table, Preprocessor(tiny_encoder.tokenizer), SpanSettings())
    assert set(table.cells.sentiment[examples["row"].numpy()]) == {"neutral"}
    (row,) = decode_random_scores(task, ["  all of it "], tiny_encoder)
    assert row[1:] == (b"all of it", 2, 11, 1)


@pytest.mark.parametrize(
    ("sentiment", "label", "message"),
    [
        ("positive", "great", "row 3: selected_text does not occur in text.*--skip_bad_rows"),
        ("positive", " ", "row 3: selected_text is empty"),
        ("happy", "good", "row 3: unknown sentiment 'happy'. Use one of negative, positive"),
    ],
)
def test_invalid_row_is_rejected_or_skipped(sentiment, label, message):
    table = create_table(
        text=["good"] * 2, sentiment=["positive", sentiment], selected_text=["good", label]
    )
    with pytest.raises(UserError, match=message):
        TASK.schema.filter_valid_rows(table)
    assert TASK.schema.filter_valid_rows(table, skip_bad_rows=True).cells.index.tolist() == [2]
