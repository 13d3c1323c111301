"""Predicts which words of a text express a given sentiment."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse, special

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.core.serialization import stored
from tf_sentiment.datasets.table import Table
from tf_sentiment.layers.ops.uncached_ops import compute_softmax
from tf_sentiment.settings import SpanSettings
from tf_sentiment.tasks import calibration, losses, span_decoding, span_labels
from tf_sentiment.tasks.metrics import compute_jaccard
from tf_sentiment.tasks.schemas.span import SpanSchema
from tf_sentiment.tasks.span_labels import Offsets, apply_kaggle_shift
from tf_sentiment.tasks.task import Examples, Predictions, Scores, Task
from tf_sentiment.text import unicode_ops
from tf_sentiment.text.preprocessor import Preprocessor, Tensors, map_in_chunks, pad_features
from tf_sentiment.text.readability import BLANK_TEXT, NO_LABEL_REASON, find_no_label_reasons

_log = logging.getLogger(__name__)
_MIN_ROWS_FOR_WHOLE_TEXT_RULE = 20
_SHIFTED_OFFSETS = ("shifted_starts", "shifted_ends")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpanTask(Task):
    """A model outputs `start_scores` and `end_scores`, or else `tag_logits`: `[batch, length]`.

    Attributes:
        whole_text_accuracies: For each sentiment whose prediction is always the whole text, the
            fraction of its training rows for which that is exact.
        platt_parameters: A slope and an offset for the log odds of the confidence.
    """

    NAME = "span"
    SCHEMA_TYPE = SpanSchema
    OUTPUT_NAMES = ("selected_text", "start", "end", "confidence")
    MONITORED_METRIC = "jaccard"
    LOGIT_PROBABILITIES = {
        "start_logits": "token_start_probabilities",
        "end_logits": "token_end_probabilities",
    }

    schema: SpanSchema
    whole_words: bool = stored("whole_words", default=True)
    decoding: str = stored("decoding", default="likeliest")
    whitespace_rule: bool = stored("whitespace_rule", default=False)
    soft_target_weight: float = stored("soft_targets", default=0.0)
    whole_text_accuracies: dict[str, float] = stored("whole_text", default_factory=dict)
    platt_parameters: list[float] | None = stored("platt", default=None)

    @classmethod
    def from_data(cls, schema: SpanSchema, train: Table, settings: SpanSettings) -> Self:
        scores = itertools.starmap(compute_jaccard, schema.list_texts_and_spans(train))
        groups = pd.Series(list(scores), train.cells.index).groupby(schema.get_strata(train))
        accuracies = {
            str(sentiment): round(float((group == 1).mean()), 4)
            for sentiment, group in groups
            if len(group) >= _MIN_ROWS_FOR_WHOLE_TEXT_RULE
            and group.mean() >= settings.whole_text_threshold
        }
        if len(accuracies) == len(schema.sentiments):
            accuracies = {}  # The model needs some training rows.
        for sentiment, accuracy in accuracies.items():
            _log.info(
                f"{sentiment!r} selects the whole text in {accuracy:.1%} of its training rows, so "
                "that is its prediction, without the encoder."
            )
        return cls(
            schema=schema,
            whole_words=settings.whole_words,
            decoding=settings.decoding,
            whitespace_rule=settings.whitespace_rule,
            soft_target_weight=settings.soft_targets,
            whole_text_accuracies=accuracies,
        )

    def select_encoded_rows(self, table: Table) -> Table:
        """Returns the rows that pass through the encoder."""
        has_rule = self.schema.get_strata(table).isin(self.whole_text_accuracies)
        return table.select_rows(~has_rule & ~table.find_blank_rows(self.schema.columns["text"]))

    def _tokenize_pairs(
        self, text: tf.Tensor, sentiment_ids: tf.Tensor, preprocessor: Preprocessor
    ) -> Examples:
        sentiments = self.schema.sentiments
        with tf.init_scope():
            code_points = unicode_ops.decode_utf8(tf.constant(sentiments))
            token_ids = preprocessor.tokenizer.tokenize(code_points).ids.to_list()
        if len(set(map(tuple, token_ids))) < len(token_ids):
            raise UserError(
                f"The encoder cannot tell the sentiments {format_list(sentiments)} apart. "
                "Spell them as words of its language, or choose another --encoder."
            )
        segments = tf.ragged.constant(token_ids, tf.int32, 1, row_splits_dtype=tf.int32)
        return preprocessor(text, tf.gather(segments, sentiment_ids), whole_words=True)

    def build_examples(
        self, train: Table, preprocessor: Preprocessor, settings: SpanSettings
    ) -> Examples:
        train = self.select_encoded_rows(train)

        def tokenize_chunk(text: tf.Tensor, sentiment_ids: tf.Tensor) -> Examples:
            chunk = self._tokenize_pairs(text, sentiment_ids, preprocessor)
            starts, ends = chunk["word_starts"], chunk["word_ends"]
            row_ids = unicode_ops.get_row_ids(starts)
            shifted = apply_kaggle_shift(text, row_ids, starts.values, ends.values)
            chunk.update(zip(_SHIFTED_OFFSETS, map(starts.with_values, shifted), strict=True))
            return chunk

        texts, sentiment_ids = self.schema.get_inputs(train), self.schema.get_sentiment_ids(train)
        features = map_in_chunks(tokenize_chunk, texts["text"], sentiment_ids.tolist())
        splits = features["token_ids"].row_splits.numpy()[1:-1]

        def iterate_rows(names: tuple[str, ...]) -> Iterator[tuple[np.ndarray, ...]]:
            return zip(*(np.split(features[x].values.numpy(), splits) for x in names), strict=True)

        offsets = list(map(Offsets._make, iterate_rows(Offsets._fields)))
        pairs, starts = self.schema.list_texts_and_spans(train), self.schema.locate_spans(train)[0]
        rows = zip(pairs, offsets, starts.tolist(), strict=True)
        spans = [span_labels.find_label(*pair, x, start) for pair, x, start in rows]
        if settings.undo_shift:
            spans = span_labels.undo_kaggle_shift(spans, offsets, iterate_rows(_SHIFTED_OFFSETS))
        targets = {
            row: tokens
            for row, span in enumerate(spans)
            if (tokens := span_labels.find_label_tokens(*span, offsets[row], settings.label_repair))
        }
        if len(skipped := train.cells.index.delete(list(targets))):
            _log.info(
                f"{train.format_location(skipped)}: not trained on; the label touches no token."
            )
        first, last = np.array(list(targets.values()), np.int32).reshape(-1, 2).T
        indices = tf.constant(list(targets), tf.int32)
        return {
            **{k: tf.gather(v, indices) for k, v in features.items() if k not in _SHIFTED_OFFSETS},
            "first": tf.constant(first),
            "last": tf.constant(last),
            "row": tf.constant(train.cells.index[list(targets)], tf.int32),
        }

    def compute_loss(self, outputs: Tensors, batch: Tensors) -> tf.Tensor:
        if "tag_logits" in outputs:
            return losses.compute_tagging_loss(outputs["tag_logits"], batch)
        return losses.compute_boundary_loss(outputs, batch, self.soft_target_weight)

    def _get_log_odds(self, table: Table, predictions: Predictions) -> tuple[np.ndarray, ...]:
        """Returns which rows have a confidence from the model, and the log odds of those."""
        confidences = np.array(predictions["confidence"], float)
        is_encoded = table.cells.index.isin(self.select_encoded_rows(table).cells.index)
        mask = is_encoded & (confidences > 0)
        return mask, special.logit(confidences[mask].clip(max=span_decoding.MAX_CONFIDENCE))

    def calibrate(self, train: Table, valid: Table, predictions: Predictions) -> Self:
        mask, log_odds = self._get_log_odds(valid, predictions)
        is_exact = self.compute_jaccard_scores(valid, predictions)[mask] == 1
        return dataclasses.replace(self, platt_parameters=calibration.fit_platt(log_odds, is_exact))

    def apply_calibration(self, table: Table, predictions: Predictions) -> Predictions:
        mask, log_odds = self._get_log_odds(table, predictions)
        confidences = np.array(predictions["confidence"], float)
        confidences[mask] = special.expit(np.polyval(self.platt_parameters or [1, 0], log_odds))
        return predictions | {"confidence": confidences.tolist()}

    def _look_up_sentiments(self, sentiment: tf.Tensor, is_blank: tf.Tensor) -> tf.Tensor:
        def normalize_words(words: Any) -> tf.Tensor:
            return tf.strings.lower(tf.strings.strip(words), encoding="utf-8")

        matches = normalize_words(sentiment)[:, None] == normalize_words(self.schema.sentiments)
        is_known = tf.reduce_any(matches, 1) | is_blank
        message = f"Unknown sentiment. Use one of {format_list(self.schema.sentiments)}, not:"
        tf.Assert(tf.reduce_all(is_known), [message, tf.boolean_mask(sentiment, ~is_known)])
        return tf.argmax(tf.cast(matches, tf.int32), 1, tf.int32)

    def preprocess_inputs(self, inputs: Tensors, preprocessor: Preprocessor) -> Tensors:
        """The model gets only `encoded_rows`. Every row starts with the whole text as its span."""
        text = inputs["text"]
        code_points = unicode_ops.decode_utf8(text)
        origin = code_points.row_starts()
        stripped = unicode_ops.strip_spans(code_points.values, origin, code_points.row_limits())
        start, end = (offsets - origin for offsets in stripped)
        ids = self._look_up_sentiments(inputs["sentiment"], start == end)
        accuracies = [self.whole_text_accuracies.get(x, -1.0) for x in self.schema.sentiments]
        accuracy = tf.gather(accuracies, ids)

        rows = unicode_ops.find_true_indices((accuracy < 0) & (start < end))
        pairs = self._tokenize_pairs(tf.gather(text, rows), tf.gather(ids, rows), preprocessor)
        features = pad_features(pairs)
        return features | {
            "text": text,
            "encoded_rows": rows,
            "start": start,
            "end": end,
            "confidence": tf.where(start == end, 1.0, tf.maximum(accuracy, 0.0)),
            NO_LABEL_REASON: tf.tensor_scatter_nd_update(
                tf.where(start == end, BLANK_TEXT, ""),
                rows[:, None],
                find_no_label_reasons(features, preprocessor.tokenizer.unknown_id),
            ),
        }

    def decode_outputs(self, features: Tensors, outputs: Tensors) -> Tensors:
        text, rows = features["text"], features["encoded_rows"][:, None]
        scores = span_decoding.get_boundary_scores(outputs, features["ends"] > features["starts"])
        encoded_text = tf.gather(text, features["encoded_rows"])
        start, end, confidence = span_decoding.decode_span(
            scores,
            features,
            encoded_text,
            whole_words=self.whole_words,
            minimize_risk=self.decoding == "expected_jaccard",
            platt=self.platt_parameters,
        )
        if self.whitespace_rule:
            left, right = apply_kaggle_shift(encoded_text, tf.range(tf.size(start)), start, end)
            start, end = tf.where(left < right, left, start), tf.where(left < right, right, end)
        # A text without tokens keeps the whole text as its span, with zero confidence.
        decoded = unicode_ops.find_true_indices(end > start)
        spans = {
            name: tf.tensor_scatter_nd_update(
                features[name], tf.gather(rows, decoded), tf.gather(values, decoded)
            )
            for name, values in {"start": start, "end": end, "confidence": confidence}.items()
        }
        tokens = {
            "token_starts": features["starts"],
            "token_ends": features["ends"],
            "token_start_probabilities": compute_softmax(scores[0]),
            "token_end_probabilities": compute_softmax(scores[1]),
        }
        shape = [tf.size(text), tf.shape(features["starts"])[1]]
        return {
            **spans,
            **{name: tf.scatter_nd(rows, values, shape) for name, values in tokens.items()},
            "selected_text": unicode_ops.slice_by_code_points(text, spans["start"], spans["end"]),
            NO_LABEL_REASON: features[NO_LABEL_REASON],
        }

    def compute_logits(self, outputs: Tensors, is_text: tf.Tensor) -> Tensors:
        scores = span_decoding.get_boundary_scores(outputs, is_text)
        return dict(zip(self.LOGIT_PROBABILITIES, scores, strict=True))

    def describe_outputs(self) -> dict[str, Any]:
        slope, offset = self.platt_parameters or (1.0, 0.0)
        return {
            "id2label": {0: "start", 1: "end"},
            "sentiments": self.schema.sentiments,
            "whole_text_confidences": self.whole_text_accuracies,
            "confidence_calibration": {"slope": slope, "offset": offset},
            "whole_words": self.whole_words,
            "decoding": self.decoding,
            "whitespace_rule": self.whitespace_rule,
        }

    def compute_jaccard_scores(self, table: Table, predictions: Predictions) -> np.ndarray:
        labels = table.cells[self.schema.columns["selected_text"]]
        pairs = zip(labels, predictions["selected_text"], strict=True)
        return np.array(list(itertools.starmap(compute_jaccard, pairs)))

    def compute_sufficient_statistics(self, table: Table, predictions: Predictions) -> Any:
        scores = self.compute_jaccard_scores(table, predictions)
        return sparse.csr_array(np.column_stack([scores, np.ones(len(scores))]))

    def compute_metrics(self, totals: np.ndarray) -> Scores:
        return {"jaccard": totals[..., 0] / totals[..., 1]}

    def create_pseudo_rows(self, totals: np.ndarray) -> np.ndarray:
        return np.array([[0.0, 1.0], [1.0, 1.0]])
