"""The base class of tasks that predict one of a fixed set of labels for each label column."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import special

from tf_sentiment.core.serialization import stored
from tf_sentiment.datasets.table import Table
from tf_sentiment.tasks import calibration, metrics
from tf_sentiment.tasks.losses import DISTILLATION_ALPHA
from tf_sentiment.tasks.schemas.base import ClassificationSchema
from tf_sentiment.tasks.task import Predictions, Task
from tf_sentiment.text.preprocessor import Preprocessor, Tensors, pad_features
from tf_sentiment.text.readability import NO_LABEL_REASON, find_no_label_reasons


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassificationTask(Task):
    """`OUTPUT_NAMES` names the labels, then the probabilities.

    Arrays are `[row, label column, ...]`. Predictions for one label column omit that axis.
    """

    MONITORED_METRIC = "macro_f1"
    LOGIT_PROBABILITIES = {"logits": "probabilities"}

    schema: ClassificationSchema
    temperature: float = stored("temperature", default=1.0)  # Divides the logits.

    @property
    def labels(self) -> list[str]:
        return self.schema.labels

    def get_predicted_ids(self, predictions: Predictions) -> np.ndarray:
        labels = np.array(predictions[self.OUTPUT_NAMES[0]], object).ravel()
        ids = pd.Index(self.labels, object).get_indexer(labels)
        return ids.reshape(-1, len(self.schema.label_columns))

    def get_log_probabilities(self, predictions: Predictions) -> np.ndarray:
        shape = -1, len(self.schema.label_columns), len(self.labels)
        return np.log(np.maximum(np.reshape(predictions["probabilities"], shape), 1e-37))

    def _build_targets(self, label_ids: tf.Tensor, batch: Tensors) -> tf.Tensor:
        one_hot = tf.one_hot(label_ids, len(self.labels))
        return one_hot + DISTILLATION_ALPHA * (batch.get("soft_targets", one_hot) - one_hot)

    def _fit_temperature(self, logits: np.ndarray, valid: Table) -> Self:
        ids = self.schema.get_class_ids(valid)
        temperature = calibration.fit_temperature(logits[ids >= 0], ids[ids >= 0])
        return dataclasses.replace(self, temperature=temperature)

    def calibrate(self, train: Table, valid: Table, predictions: Predictions) -> Self:
        return self._fit_temperature(self.get_log_probabilities(predictions), valid)

    def _calibrate_logits(self, logits: Any) -> Any:
        """`logits` is an array or a tensor."""
        return logits / self.temperature

    def apply_calibration(self, table: Table, predictions: Predictions) -> Predictions:
        logits = self._calibrate_logits(self.get_log_probabilities(predictions))
        logits = logits.reshape(np.shape(predictions["probabilities"]))
        return predictions | {
            self.OUTPUT_NAMES[0]: np.array(self.labels, object)[logits.argmax(-1)].tolist(),
            "probabilities": special.softmax(logits, -1).tolist(),
        }

    def preprocess_inputs(self, inputs: Tensors, preprocessor: Preprocessor) -> Tensors:
        features = pad_features(preprocessor(inputs["text"], whole_words=True))
        reasons = find_no_label_reasons(features, preprocessor.tokenizer.unknown_id)
        return features | {NO_LABEL_REASON: reasons}

    def decode_outputs(self, features: Tensors, outputs: Tensors) -> Tensors:
        logits = self._calibrate_logits(outputs["logits"])
        predictions = {
            self.OUTPUT_NAMES[0]: tf.gather(self.labels, tf.argmax(logits, -1)),
            "probabilities": tf.nn.softmax(logits),
            NO_LABEL_REASON: features[NO_LABEL_REASON],
        }
        if "attention" in outputs:
            predictions["attention"] = outputs["attention"]
            predictions |= {name: features[name] for name in ("word_starts", "word_ends")}
        return predictions

    def compute_logits(self, outputs: Tensors, is_text: tf.Tensor) -> Tensors:
        return {"logits": self._calibrate_logits(outputs["logits"])}

    def describe_outputs(self) -> dict[str, Any]:
        label_ids = {label: index for index, label in enumerate(self.labels)}
        return {"id2label": dict(enumerate(self.labels)), "label2id": label_ids}

    def _count_outcomes(self, true_ids: np.ndarray, predicted_ids: np.ndarray) -> Any:
        return metrics.count_class_outcomes(true_ids, predicted_ids, len(self.labels))

    def compute_sufficient_statistics(self, table: Table, predictions: Predictions) -> Any:
        true_ids = self.schema.get_class_ids(table)
        return self._count_outcomes(true_ids, self.get_predicted_ids(predictions))

    def _select_class_totals(self, totals: np.ndarray) -> np.ndarray:
        return totals[..., : 3 * len(self.labels) * len(self.schema.label_columns)]

    def create_pseudo_rows(self, totals: np.ndarray) -> np.ndarray:
        """Each row is spread over the classes. The third adds errors in classes with no rows.

        The correct row omits classes that are never predicted, or a constant model would gain.
        """
        class_count = len(self.labels)
        true, predicted, _ = metrics.split_class_counts(
            self._select_class_totals(totals), class_count
        )
        occurs, ids = true + predicted > 0, np.tile(np.arange(class_count), (len(true), 1))
        is_possible = metrics.find_possible_classes(true) & true.any(1, keepdims=True)

        def create_row(mask: np.ndarray, is_correct: bool) -> np.ndarray:
            predicted_ids = ids if is_correct else (ids + 1) % class_count
            for column_id in np.flatnonzero((mask.sum(1) > 1) & (not is_correct)):
                selected = mask[column_id]  # An error stays within the selected classes.
                predicted_ids[column_id, selected] = np.roll(ids[column_id, selected], -1)
            counts = self._count_outcomes(np.where(mask, ids, -1).T, predicted_ids.T)
            return counts.sum(0) / class_count

        masks = (occurs, False), (predicted > 0, True), (occurs | is_possible, False)
        return np.stack([create_row(*x) for x in masks])
