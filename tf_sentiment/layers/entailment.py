"""The layers before and after an encoder that classifies a text by what it entails.

Shapes: B rows, L tokens per row, H hypotheses, C label columns.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

PAIRS_LAYER_NAME = "hypotheses"


@keras.saving.register_keras_serializable("tf_sentiment")
class HypothesisPairs(keras.layers.Layer):
    """Appends each hypothesis to each row, as its second segment.

    Returns `token_ids`, `segment_ids` and `padding_mask`, each `[B * H, length]`. Where the
    optional `column_mask[B, C]` is false, that column's pairs are empty and cost no arithmetic.

    Args:
        hypotheses: The token ids of each second segment, with its special tokens.

    Example:
        token_ids, segment_ids, mask = HypothesisPairs([[7, 102], [8, 102]])(token_ids, mask)
    """

    def __init__(self, hypotheses: list[list[int]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hypothesis_count, lengths = len(hypotheses), list(map(len, hypotheses))
        self._lengths = np.array(lengths, np.int32)
        self._ids = np.array([[*x, *[0] * (max(lengths) - len(x))] for x in hypotheses], np.int32)

    def call(
        self, token_ids: tf.Tensor, padding_mask: tf.Tensor, column_mask: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        max_length = self._ids.shape[1]
        text_ids = tf.pad(token_ids, [[0, 0], [0, max_length]])[:, None]
        text_lengths = tf.reduce_sum(tf.cast(padding_mask, tf.int32), 1)[:, None, None]
        length = text_ids.shape[2] or tf.shape(text_ids)[2]
        offsets = tf.range(length) - text_lengths  # [B, 1, length]
        starts = max_length * np.arange(self.hypothesis_count, dtype=np.int32)[:, None]
        indices = starts + tf.minimum(tf.maximum(offsets, 0), max_length - 1)
        mask = offsets < self._lengths[:, None]
        if column_mask is not None:
            column_ids = (
                np.arange(self.hypothesis_count) * column_mask.shape[1] // self.hypothesis_count
            )
            mask &= tf.gather(column_mask, column_ids, axis=1)[:, :, None]
        is_hypothesis = mask & (offsets >= 0)
        ids = tf.where(is_hypothesis, tf.gather(self._ids.ravel(), indices), text_ids)
        return [tf.reshape(x, [-1, length]) for x in (ids, tf.cast(is_hypothesis, tf.int32), mask)]

    def compute_output_spec(self, *_: Any) -> list[keras.KerasTensor]:
        return [keras.KerasTensor((None, None), dtype) for dtype in ("int32", "int32", "bool")]

    def get_config(self) -> dict[str, Any]:
        rows = zip(self._ids.tolist(), self._lengths, strict=True)
        return super().get_config() | {"hypotheses": [ids[:length] for ids, length in rows]}


def count_encoder_passes(model: keras.Model) -> int:
    """Returns how many times `model` encodes each text."""
    layers = (x for x in model.layers if isinstance(x, HypothesisPairs))
    return next((x.hypothesis_count for x in layers), 1)


@keras.saving.register_keras_serializable("tf_sentiment")
class EntailmentLogits(keras.layers.Layer):
    """Maps an entailment model's `[B * H, class]` logits to `[B, C, label]`.

    A hypothesis has two features: the log odds of entailment and of contradiction. A column's
    logits are a fixed linear function of its features, plus a trained one that starts at zero.

    Args:
        class_ids: The entailment class and the contradiction class, which is -1 if there is none.
        num_columns: C.
        weights: The fixed `[feature, label]` matrix.
        biases: The fixed `[label]` vector.
        trained_indices: The hypotheses of a column that the trained function reads; -1 for none.

    Example:
        logits = EntailmentLogits([1, 0], 1, np.eye(4)[:, ::2], [0, 0], [0, 1])(pair_logits)
    """

    def __init__(
        self,
        class_ids: list[int],
        num_columns: int,
        weights: Any,
        biases: Any,
        trained_indices: list[int],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self._class_ids, self._num_columns = tuple(class_ids), num_columns
        self._matrix, self._biases = (np.array(x, np.float32) for x in (weights, biases))
        self._trained_indices = np.array(trained_indices)

    def build(self, input_shape: Any) -> None:
        shape = 2 * len(self._trained_indices), len(self._biases)
        self.kernel = self.add_weight(shape, "zeros", name="kernel")
        self.bias = self.add_weight(shape[1:], "zeros", name="bias")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        def compute_log_odds(class_id: int) -> tf.Tensor:
            if class_id < 0:
                return tf.zeros_like(inputs[:, 0])
            others = [x for x in range(inputs.shape[1]) if x != class_id]
            return inputs[:, class_id] - tf.reduce_logsumexp(tf.gather(inputs, others, axis=1), 1)

        feature_count, label_count = self._matrix.shape
        features = tf.stack(list(map(compute_log_odds, self._class_ids)), 1)
        is_trained = np.arange(feature_count // 2)[:, None] == self._trained_indices
        matrix = self._matrix + tf.matmul(np.float32(np.kron(is_trained, np.eye(2))), self.kernel)
        logits = tf.matmul(tf.reshape(features, [-1, feature_count]), matrix)
        return tf.reshape(logits + self._biases + self.bias, [-1, self._num_columns, label_count])

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return None, self._num_columns, len(self._biases)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "class_ids": list(self._class_ids),
            "num_columns": self._num_columns,
            "weights": self._matrix.tolist(),
            "biases": self._biases.tolist(),
            "trained_indices": self._trained_indices.tolist(),
        }
