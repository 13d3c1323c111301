"""Predicts one label for each text, from any set of labels."""

import dataclasses
import functools
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

from tf_sentiment.datasets.table import Table
from tf_sentiment.settings import ClassifierSettings
from tf_sentiment.tasks.classification import ClassificationTask
from tf_sentiment.tasks.metrics import compute_class_metrics, split_class_counts
from tf_sentiment.tasks.ratings import compute_rating_errors, compute_rating_metrics, parse_ratings
from tf_sentiment.tasks.schemas.polarity import PolaritySchema
from tf_sentiment.tasks.task import Examples, Scores
from tf_sentiment.text.preprocessor import Preprocessor, Tensors, map_in_chunks


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolarityTask(ClassificationTask):
    """A model outputs `logits[batch, label]`, and optionally `attention[batch, length]`."""

    NAME = "polarity"
    SCHEMA_TYPE = PolaritySchema
    OUTPUT_NAMES = ("label", "probabilities")

    @functools.cached_property
    def ratings(self) -> np.ndarray | None:
        """Each label's value, if the labels are ordered numbers."""
        return parse_ratings(self.labels)

    def build_examples(
        self, train: Table, preprocessor: Preprocessor, settings: ClassifierSettings
    ) -> Examples:
        ids = self.schema.get_class_ids(train)[:, 0].astype(np.int32)
        weights = np.bincount(ids)[ids] ** -float(settings.class_balance)
        return {
            **map_in_chunks(preprocessor, self.schema.get_inputs(train)["text"]),
            "label": tf.constant(ids),
            "class_weight": tf.constant(weights / weights.mean(), tf.float32),
            "row": tf.constant(train.cells.index, tf.int32),
        }

    def compute_loss(self, outputs: Tensors, batch: Tensors) -> tf.Tensor:
        targets = self._build_targets(batch["label"], batch)
        losses = -tf.reduce_sum(targets * tf.nn.log_softmax(outputs["logits"]), -1)
        return losses * batch["class_weight"]

    def _count_outcomes(self, true_ids: np.ndarray, predicted_ids: np.ndarray) -> Any:
        counts = super()._count_outcomes(true_ids, predicted_ids)
        if self.ratings is None:
            return counts
        errors = compute_rating_errors(*(self.ratings[x[:, 0]] for x in (true_ids, predicted_ids)))
        return sparse.hstack([counts, sparse.csr_array(errors * (true_ids >= 0))], "csr")

    def compute_metrics(self, totals: np.ndarray) -> Scores:
        class_totals, class_count = self._select_class_totals(totals), len(self.labels)
        metrics = compute_class_metrics(class_totals, class_count)
        scores = {name: values[..., 0] for name, values in metrics.items()}
        if self.ratings is not None:
            true, predicted, _ = split_class_counts(class_totals, class_count)[..., 0, :]
            scores |= compute_rating_metrics(self.ratings, true, predicted, totals[..., -2:])
        return scores
