"""Focal loss, and the losses of span models, whose batches hold `first` and `last` tokens."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.datasets.labels import normalize_label
from tf_sentiment.tasks.span_decoding import MASKED_LOGIT
from tf_sentiment.text.preprocessor import Tensors

DISTILLATION_ALPHA = 0.7  # The weight of the teacher's probabilities in a student's target.


def compute_focal_loss(
    targets: tf.Tensor, logits: tf.Tensor, alpha: tf.Tensor, gamma: float
) -> tf.Tensor:
    """Returns -alpha (1 - p)^gamma log p (Lin et al. 2017), weighted by `targets`."""
    losses = -tf.nn.log_softmax(logits)
    if gamma:  # For gamma < 1, the power's gradient at zero is infinite.
        losses *= tf.maximum(-tf.math.expm1(-losses), 1e-12) ** gamma
    return alpha * tf.reduce_sum(targets * losses, -1)


def parse_class_alphas(flag_value: str, labels: Sequence[str]) -> np.ndarray:
    """Parses one number for all classes, or pairs such as `0=2,-2=0.5`. The default is 1."""
    keys = list(map(normalize_label, labels))
    alphas = np.ones(len(labels))
    try:
        for pair in flag_value.split(","):
            label, equals, number = pair.rpartition("=")
            alphas[keys.index(normalize_label(label)) if equals else slice(None)] = float(number)
            if not (equals or pair == flag_value) or not 0 < float(number) < np.inf:
                raise ValueError(pair)
    except ValueError as error:
        raise UserError(
            f"--focal_alpha={flag_value} must be one positive number, or pairs of LABEL=NUMBER "
            f"for the labels {format_list(map(repr, labels))}."
        ) from error
    return alphas


def compute_tagging_loss(logits: tf.Tensor, batch: Tensors) -> tf.Tensor:
    positions = tf.range(tf.shape(logits)[1])
    is_inside = (positions >= batch["first"][:, None]) & (positions <= batch["last"][:, None])
    losses = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(is_inside, tf.float32), logits)
    weights = tf.cast(batch["ends"] > batch["starts"], tf.float32)
    return tf.reduce_sum(losses * weights, 1) / tf.reduce_sum(weights, 1)


def _compute_jaccard_soft_targets(
    lengths: tf.Tensor, true_length: tf.Tensor, is_text: tf.Tensor
) -> tf.Tensor:
    """Returns probabilities proportional to J + J^2 for each token as one boundary of the span.

    With the label's other boundary, the tokens give spans of `lengths`. J is such a span's Jaccard
    index with the label, in tokens.
    """
    lengths, true_length = tf.cast(lengths, tf.float32), tf.cast(true_length, tf.float32)
    jaccard = tf.nn.relu(tf.minimum(lengths, true_length)) / tf.maximum(lengths, true_length)
    weights = tf.where(is_text, jaccard + jaccard**2, 0.0)
    return weights / tf.reduce_sum(weights, 1, keepdims=True)


def compute_boundary_loss(outputs: Tensors, batch: Tensors, soft_weight: float) -> tf.Tensor:
    """Sums the start and end cross-entropies. `soft_weight` mixes in the Jaccard soft targets."""
    is_text = batch["ends"] > batch["starts"]
    positions = tf.range(tf.shape(is_text)[1])
    first, last = batch["first"][:, None], batch["last"][:, None]
    loss = 0.0
    for target_name, output_name, lengths in (
        ("first", "start_scores", last - positions + 1),
        ("last", "end_scores", positions - first + 1),
    ):
        targets = tf.one_hot(batch[target_name], tf.size(positions))
        if soft_weight:
            soft_targets = _compute_jaccard_soft_targets(lengths, last - first + 1, is_text)
            targets += soft_weight * (soft_targets - targets)
        if (teacher := batch.get(f"{target_name}_soft_targets")) is not None:
            targets += DISTILLATION_ALPHA * (teacher - targets * tf.reduce_sum(teacher, 1, True))
        log_probabilities = tf.nn.log_softmax(tf.where(is_text, outputs[output_name], MASKED_LOGIT))
        loss -= tf.reduce_sum(targets * log_probabilities, 1)
    return loss
