"""Predicts one label for each aspect of a text, for any set of aspects."""

import dataclasses
import logging
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tf_sentiment.core.errors import format_list
from tf_sentiment.core.serialization import stored
from tf_sentiment.datasets.aspect_columns import MAX_ASPECT_LABELS, find_not_mentioned_label
from tf_sentiment.datasets.table import Table
from tf_sentiment.settings import AspectSettings
from tf_sentiment.tasks.calibration import fit_offsets
from tf_sentiment.tasks.classification import ClassificationTask
from tf_sentiment.tasks.losses import compute_focal_loss, parse_class_alphas
from tf_sentiment.tasks.metrics import compute_class_metrics, compute_masked_mean
from tf_sentiment.tasks.schemas.aspects import AspectsSchema
from tf_sentiment.tasks.task import Examples, Predictions, Scores
from tf_sentiment.text import segmentation
from tf_sentiment.text.preprocessor import Preprocessor, Tensors, map_in_chunks

_log = logging.getLogger(__name__)
_UNMENTIONED_FRACTION = 0.4  # Of the unmentioned aspects, that an entailment model trains on.
QUOTED_TEXT = '(?s)^"(.*)"$'  # The competition's files wrap every review in quotes.


def _remove_quotes(text: tf.Tensor) -> tf.Tensor:
    """Replaces the enclosing quotes by spaces, which preserves offsets."""
    return tf.strings.regex_replace(text, QUOTED_TEXT, r" \1 ")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AspectsTask(ClassificationTask):
    """A model outputs `logits[batch, aspect, class]` and `attention[batch, aspect, length]`."""

    NAME = "aspects"
    SCHEMA_TYPE = AspectsSchema
    OUTPUT_NAMES = ("labels", "probabilities")
    # The quotes of `QUOTED_TEXT`. `\G` is the end of the previous match.
    BLANKED_PATTERNS = (r'\A"(?=[\s\S]*"\z)|\G(?!\A)[\s\S]*\K"\z',)

    schema: AspectsSchema
    focal_gamma: float = stored("focal_gamma", default=0.0)
    logit_offsets: list[list[float]] | None = stored("offsets", default=None)
    fits_offsets: bool = True

    @classmethod
    def from_data(cls, schema: AspectsSchema, train: Table, settings: AspectSettings) -> Self:
        parse_class_alphas(settings.focal_alpha, schema.labels)  # Fails before any download.
        _log.info(f"Labels: {format_list(map(repr, schema.labels), MAX_ASPECT_LABELS)}")
        if unused := [repr(x[:40]) for x in train.cells if x not in schema.columns.values()]:
            _log.info(f"Not used as aspects: {format_list(unused, 25)}")
        if schema.missing_label_id is not None:
            meaning = "is ignored" if schema.missing_label_id < 0 else "means not mentioned"
            _log.info(f"A blank label {meaning}.")
        texts = schema.get_inputs(train)["text"]
        if settings.encoder == "bilstm" and segmentation.is_segmented(texts):
            _log.info("The texts are segmented, so the model will need spaces between words too.")
            schema = dataclasses.replace(schema, is_segmented=True)
        return cls(
            schema=schema, focal_gamma=settings.focal_gamma, fits_offsets=settings.decision_offsets
        )

    @property
    def aspects(self) -> list[str]:
        return self.schema.aspects

    def _count_labels(self, class_ids: np.ndarray) -> np.ndarray:
        """Returns `[aspect, class]`."""
        return (class_ids[:, :, None] == np.arange(len(self.labels))).sum(0)

    def _sample_unmentioned(
        self, ids: np.ndarray, alpha: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns which cells to train on, and weights that make up for the omitted ones."""
        label = "" if "" in self.labels else find_not_mentioned_label(self.labels)
        is_unmentioned = ids == (-2 if label is None else self.labels.index(label))
        probabilities = np.where(is_unmentioned, _UNMENTIONED_FRACTION, 1.0) * (ids >= 0)
        is_kept = np.random.default_rng(seed).random(ids.shape) < probabilities
        alpha = alpha * is_kept / np.maximum(probabilities, _UNMENTIONED_FRACTION)
        is_kept[:, 0] |= ~is_kept.any(1)  # The encoder needs some tokens in every micro-batch.
        return is_kept, alpha

    def build_examples(
        self, train: Table, preprocessor: Preprocessor, settings: AspectSettings
    ) -> Examples:
        ids, texts = self.schema.get_class_ids(train), self.schema.get_inputs(train)["text"]
        counts = self._count_labels(ids)
        # Each aspect's weights average 1 over its rows.
        weights = np.maximum(counts, 1) ** -float(settings.class_balance)
        weights *= (counts.sum(1) / np.maximum((weights * counts).sum(1), 1e-9))[:, None]
        weights *= parse_class_alphas(settings.focal_alpha, self.labels)
        alpha = weights[np.arange(len(self.aspects)), ids] * (ids >= 0)
        sampled = {}
        if getattr(settings, "head", None) == "entailment":  # Each aspect costs encoder passes.
            is_kept, alpha = self._sample_unmentioned(ids, alpha, settings.seed)
            sampled["column_mask"] = tf.constant(is_kept)
        return {
            **sampled,
            **map_in_chunks(lambda text: preprocessor(_remove_quotes(text)), texts),
            "labels": tf.constant(np.maximum(ids, 0), tf.int32),
            "alpha": tf.constant(alpha, tf.float32),
            "row": tf.constant(train.cells.index, tf.int32),
        }

    def compute_loss(self, outputs: Tensors, batch: Tensors) -> tf.Tensor:
        targets = self._build_targets(batch["labels"], batch)
        losses = compute_focal_loss(targets, outputs["logits"], batch["alpha"], self.focal_gamma)
        return tf.reduce_sum(losses, 1)

    def calibrate(self, train: Table, valid: Table, predictions: Predictions) -> Self:
        if not self.fits_offsets:
            return super().calibrate(train, valid, predictions)
        logits = self.get_log_probabilities(predictions)
        counts = self._count_labels(self.schema.get_class_ids(train))
        offsets = fit_offsets(logits, self.schema.get_class_ids(valid), counts).round(4)
        task = self._fit_temperature(logits + offsets, valid)
        return dataclasses.replace(task, logit_offsets=offsets.tolist())

    def preprocess_inputs(self, inputs: Tensors, preprocessor: Preprocessor) -> Tensors:
        return super().preprocess_inputs({"text": _remove_quotes(inputs["text"])}, preprocessor)

    def _calibrate_logits(self, logits: Any) -> Any:
        return super()._calibrate_logits(logits + np.array(self.logit_offsets or 0.0, np.float32))

    def describe_outputs(self) -> dict[str, Any]:
        return super().describe_outputs() | {"aspects": self.aspects}

    def compute_metrics(self, totals: np.ndarray) -> Scores:
        f1_scores = compute_class_metrics(totals, len(self.labels))["macro_f1"]
        return {
            "macro_f1": np.nan_to_num(compute_masked_mean(f1_scores, ~np.isnan(f1_scores))),
            "per_aspect": dict(zip(self.aspects, np.moveaxis(f1_scores, -1, 0), strict=True)),
        }
