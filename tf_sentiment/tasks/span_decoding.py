"""Finds the best start <= end pair, in time and memory nearly linear in the sequence length."""

import tensorflow as tf

from tf_sentiment.text import unicode_ops
from tf_sentiment.text.preprocessor import Tensors

MASKED_LOGIT = -1e9
MAX_CONFIDENCE = 1 - 1e-6  # Its log odds are finite.
_MAX_CANDIDATES = 8  # Starts, and ends, in minimum Bayes risk decoding.


def _pool_words(
    scores: tf.Tensor, word_starts: tf.Tensor, is_text: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Assigns each word's log-sum-exp score to its first token, and masks its other tokens.

    Also returns each token's word id, which is unique in the batch.
    """
    previous = tf.pad(tf.where(is_text, word_starts, -1), [[0, 0], [1, 0]], constant_values=-1)
    is_first = ~is_text | (word_starts != previous[:, :-1])
    ids = tf.cumsum(tf.cast(tf.reshape(is_first, [-1]), tf.int32))
    ids, count = tf.reshape(ids, tf.shape(is_first)) - 1, tf.size(ids)
    maximum = tf.gather(tf.math.unsorted_segment_max(scores, ids, count), ids)
    total = tf.gather(tf.math.unsorted_segment_sum(tf.exp(scores - maximum), ids, count), ids)
    return tf.where(is_first & is_text, maximum + tf.math.log(total), MASKED_LOGIT), ids


def _compute_cumulative_maximum(x: tf.Tensor) -> tf.Tensor:
    def double_window(size: tf.Tensor, maximum: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        shifted = tf.pad(maximum, [[0, 0], [size, 0]], constant_values=MASKED_LOGIT)[:, :-size]
        return 2 * size, tf.maximum(maximum, shifted)

    shapes = tf.TensorShape([]), tf.TensorShape([None, None])
    length = tf.shape(x)[1]
    return tf.while_loop(lambda n, _: n < length, double_window, (tf.constant(1), x), shapes)[1]


def _compute_probability(scores: list[tf.Tensor], first: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
    """Returns the probability of one pair, normalized over all start <= end pairs."""
    starts, ends = scores
    score = tf.gather(starts, first, batch_dims=1) + tf.gather(ends, last, batch_dims=1)
    log_partition = tf.reduce_logsumexp(tf.math.cumulative_logsumexp(starts, 1) + ends, 1)
    return tf.minimum(tf.exp(score - log_partition), 1.0)


def _decode_argmax(starts: tf.Tensor, ends: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the first and last position of the top pair, from `[batch, length]` scores."""
    last = tf.argmax(_compute_cumulative_maximum(starts) + ends, 1, tf.int32)
    is_allowed = tf.range(tf.shape(starts)[1]) <= last[:, None]
    return tf.argmax(tf.where(is_allowed, starts, MASKED_LOGIT), 1, tf.int32), last


def _compute_pairwise_jaccard(starts: tf.Tensor, ends: tf.Tensor, text: tf.Tensor) -> tf.Tensor:
    """Returns `[batch, span, span]`. Each occurrence of a repeated word counts separately."""
    code_points = unicode_ops.decode_utf8(text)
    is_space = unicode_ops.is_space(code_points.values)
    is_row_start = unicode_ops.find_row_starts(code_points)
    is_word_start = ~is_space & (unicode_ops.shift_values(is_space, 1, True) | is_row_start)
    is_word_end = unicode_ops.shift_values(is_space | is_row_start, -1, True)
    word_ids = tf.cumsum(tf.cast(is_word_start, tf.int32))

    def gather_padded(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.pad(values, [[1, 1]]), indices + 1)

    def count_words(first: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
        return gather_padded(word_ids, last) - gather_padded(word_ids, first) + 1

    origin = code_points.row_starts()[:, None]
    first, last = origin + starts, origin + ends - 1
    left = tf.maximum(first[:, :, None], first[:, None])
    right = tf.minimum(last[:, :, None], last[:, None])
    # A partial word is a different word: `good` does not match `good!`.
    splits_left = (first[:, :, None] != first[:, None]) & ~gather_padded(is_word_start, left)
    splits_right = (last[:, :, None] != last[:, None]) & ~gather_padded(is_word_end, right)
    partial_count = tf.cast(splits_left, tf.int32) + tf.cast(splits_right, tf.int32)
    intersection = tf.maximum(count_words(left, right) - partial_count, 0)
    sizes = count_words(first, last)
    union = tf.maximum(sizes[:, :, None] + sizes[:, None] - intersection, 1)
    return tf.cast(intersection, tf.float32) / tf.cast(union, tf.float32)


def decode_minimum_bayes_risk(
    scores: list[tf.Tensor], offsets: list[tf.Tensor], text: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the pair with the highest expected Jaccard, among the top starts and ends.

    `offsets` holds each position's start and end in `text`.
    """
    length = tf.shape(scores[0])[1]
    count = tf.minimum(_MAX_CANDIDATES, length)
    # Including the argmax pair guarantees a candidate with start <= end.
    top_starts, top_ends = (
        tf.math.top_k(tf.where(tf.range(length) == best[:, None], -MASKED_LOGIT, x), count)[1]
        for x, best in zip(scores, _decode_argmax(*scores), strict=True)
    )
    grid = tf.range(count * count)
    pairs = tf.gather(top_starts, grid // count, axis=1), tf.gather(top_ends, grid % count, axis=1)
    start_scores, end_scores, starts, ends = (
        tf.gather(x, indices, batch_dims=1)
        for x, indices in zip(scores + offsets, pairs * 2, strict=True)
    )
    logits = tf.where(pairs[0] <= pairs[1], start_scores + end_scores, MASKED_LOGIT)
    probabilities, jaccard = tf.nn.softmax(logits), _compute_pairwise_jaccard(starts, ends, text)
    expected = tf.reduce_sum(jaccard * probabilities[:, None], 2)
    best = tf.argmax(tf.where(probabilities > 0, expected, -1.0), 1, tf.int32)
    return tf.gather(pairs[0], best, batch_dims=1), tf.gather(pairs[1], best, batch_dims=1)


def get_boundary_scores(outputs: Tensors, is_text: tf.Tensor) -> list[tf.Tensor]:
    """Returns each token's start score and end score, with special tokens masked."""
    if "tag_logits" in outputs:  # A span's score is the sum of its tokens' logits.
        logits = tf.where(is_text, outputs["tag_logits"], 0.0)
        scores = [-tf.cumsum(logits, 1, exclusive=True), tf.cumsum(logits, 1)]
    else:
        scores = [outputs["start_scores"], outputs["end_scores"]]
    return [tf.where(is_text, x, MASKED_LOGIT) for x in scores]


def decode_span(
    scores: list[tf.Tensor],
    features: Tensors,
    text: tf.Tensor,
    *,
    whole_words: bool,
    minimize_risk: bool,
    platt: list[float] | None,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the predicted span's start and end in code points, and its confidence."""
    starts, ends = features["starts"], features["ends"]
    if whole_words:
        is_text, starts, ends = ends > starts, features["word_starts"], features["word_ends"]
        (start_scores, ids), (end_scores, _) = (_pool_words(x, starts, is_text) for x in scores)
        scores = [start_scores, end_scores]
        ends = tf.gather(tf.math.unsorted_segment_max(ends, ids, tf.size(ids)), ids)
    if minimize_risk:
        first, last = decode_minimum_bayes_risk(scores, [starts, ends], text)
    else:
        first, last = _decode_argmax(*scores)
    confidence = _compute_probability(scores, first, last)
    if platt:
        confidence = tf.minimum(confidence, MAX_CONFIDENCE)
        log_odds = tf.math.log(confidence) - tf.math.log1p(-confidence)
        confidence = tf.sigmoid(platt[0] * log_odds + platt[1])
    return tf.gather(starts, first, batch_dims=1), tf.gather(ends, last, batch_dims=1), confidence
