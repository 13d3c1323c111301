"""Skip-gram word vectors, trained on the CPU with a sampled softmax.

The matrices are NumPy arrays and every random op is stateless. The result therefore depends on
neither a distribution strategy in scope nor TensorFlow's global seed. The intra-op thread count
changes only its float32 rounding.
"""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

_WINDOW_RADII = np.arange(1, 6)
_SUBSAMPLING_THRESHOLD = 1e-3
_UNIGRAM_POWER = 0.75
_CONTEXTS_PER_CENTER = 2
_NEGATIVES_PER_BATCH = 32
_BATCH_SIZE = 1024
_LEARNING_RATE = 0.05
_TARGET_TOKEN_COUNT = 2_000_000  # Over all epochs, so a small corpus gets more epochs.
_MIN_EPOCHS, _MAX_EPOCHS = 5, 30


class _AdagradMatrix:
    """An embedding matrix with one Adagrad accumulator per row.

    A row's gradient is a sum over its occurrences in a batch, so plain SGD diverges on very
    frequent tokens. Adagrad bounds each update by the learning rate.
    """

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self._accumulators = np.full(len(values), 1e-6, np.float32)

    def apply_gradient(self, rows: np.ndarray, gradient: np.ndarray, learning_rate: float) -> None:
        """`rows` must be unique."""
        self._accumulators[rows] += np.einsum("ij,ij->i", gradient, gradient) / gradient.shape[1]
        self.values[rows] -= gradient * (learning_rate / np.sqrt(self._accumulators[rows, None]))


@tf.function(
    input_signature=[
        tf.TensorSpec([None, None], tf.float32),
        tf.TensorSpec([None, None], tf.float32),
        tf.TensorSpec([None], tf.int64),
        tf.TensorSpec([None, None], tf.int64),
        tf.TensorSpec([None], tf.int64),
    ],
    autograph=False,
)
def _compute_gradients(
    input_vectors: tf.Tensor,
    output_vectors: tf.Tensor,
    centers: tf.Tensor,
    contexts: tf.Tensor,
    negatives: tf.Tensor,
) -> list[tf.Tensor]:
    """`centers` indexes `input_vectors`; `contexts` and `negatives` index `output_vectors`."""
    with tf.GradientTape() as tape:
        tape.watch([input_vectors, output_vectors])
        # Expected counts of 1 disable the log Q correction. As in word2vec's negative sampling, a
        # logit then estimates log(P(context | center) / Q(context)), and no bias is needed.
        losses = tf.nn.sampled_softmax_loss(
            weights=output_vectors,
            biases=tf.zeros(tf.shape(output_vectors)[:1]),
            labels=contexts,
            inputs=tf.gather(input_vectors, centers),
            num_sampled=_NEGATIVES_PER_BATCH,
            num_classes=tf.shape(output_vectors)[0],
            num_true=_CONTEXTS_PER_CENTER,
            sampled_values=(negatives, 1.0, 1.0),
            remove_accidental_hits=False,
        )
    return list(map(tf.convert_to_tensor, tape.gradient(losses, [input_vectors, output_vectors])))


def get_keep_probabilities(token_counts: np.ndarray) -> np.ndarray:
    """Returns each token's probability of being kept by word2vec's subsampling."""
    ratios = _SUBSAMPLING_THRESHOLD * token_counts.sum() / token_counts
    return np.minimum(np.sqrt(ratios) + ratios, 1)


def sample_batches(
    token_ids: np.ndarray, row_splits: np.ndarray, generator: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields center ids `[n]` and context ids `[n, _CONTEXTS_PER_CENTER]` for one epoch.

    Every token of a text with two or more tokens is a center once, in random order. Each context is
    drawn from the center's text, within a random radius, so nearer tokens are drawn more often.
    """
    text_lengths = np.diff(row_splits)
    order = np.flatnonzero(np.repeat(text_lengths > 1, text_lengths))
    generator.shuffle(order)
    for offset in range(0, len(order), _BATCH_SIZE):
        centers = order[offset : offset + _BATCH_SIZE, None]
        text_indices = np.searchsorted(row_splits, centers, side="right") - 1
        shape = len(centers), _CONTEXTS_PER_CENTER
        # Word2vec draws a uniform radius and uses every token inside it. With one context per draw,
        # the same distribution of distances needs P(radius) proportional to the radius.
        radii = generator.choice(_WINDOW_RADII, shape, p=_WINDOW_RADII / _WINDOW_RADII.sum())
        first = np.maximum(centers - radii, row_splits[text_indices])
        last = np.minimum(centers + radii, row_splits[text_indices + 1] - 1)
        contexts = generator.integers(first, last)
        contexts += contexts >= centers  # Skips the center's own position.
        yield token_ids[centers[:, 0]], token_ids[contexts]


def train_skip_gram(
    token_ids: np.ndarray, row_splits: np.ndarray, embedding_dim: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted distinct `token_ids`, and a float32 vector for each.

    Text `i` is `token_ids[row_splits[i] : row_splits[i + 1]]`.
    """
    counts_by_id = np.bincount(token_ids)
    distinct_ids = np.flatnonzero(counts_by_id)
    token_counts = counts_by_id[distinct_ids]
    token_rows = (np.cumsum(counts_by_id > 0, dtype=np.int32) - 1)[token_ids]
    keep_probabilities = get_keep_probabilities(token_counts).astype(np.float32)
    negative_logits = _UNIGRAM_POWER * np.log(token_counts[None], dtype=np.float32)

    generator = np.random.default_rng(seed)
    shape = len(distinct_ids), embedding_dim
    inputs = _AdagradMatrix((2 * generator.random(shape, np.float32) - 1) / embedding_dim)
    outputs = _AdagradMatrix(np.zeros(shape, np.float32))
    epochs = int(np.clip(_TARGET_TOKEN_COUNT / max(len(token_ids), 1), _MIN_EPOCHS, _MAX_EPOCHS))
    with tf.device("CPU"):
        for epoch in range(epochs):
            samples = generator.random(len(token_rows), np.float32)
            kept_positions = np.flatnonzero(samples < keep_probabilities[token_rows])
            if not len(kept_positions):
                continue
            batches = sample_batches(
                token_rows[kept_positions], np.searchsorted(kept_positions, row_splits), generator
            )
            batch_count = -(-len(kept_positions) // _BATCH_SIZE)  # An upper bound.
            all_negatives = tf.random.stateless_categorical(
                negative_logits, batch_count * _NEGATIVES_PER_BATCH, seed=[seed, epoch]
            ).numpy()
            for (centers, contexts), negatives in zip(
                batches, all_negatives.reshape(batch_count, -1), strict=False
            ):
                _train_step(inputs, outputs, centers, contexts, negatives)
    return distinct_ids, inputs.values


def _train_step(
    inputs: _AdagradMatrix,
    outputs: _AdagradMatrix,
    centers: np.ndarray,
    contexts: np.ndarray,
    negatives: np.ndarray,
) -> None:
    """Only the batch's rows go to TensorFlow, so the cost is independent of the vocabulary size."""
    input_rows, center_indices = np.unique(centers, return_inverse=True)
    output_rows, indices = np.unique(np.append(contexts, negatives), return_inverse=True)
    input_gradient, output_gradient = _compute_gradients(
        inputs.values[input_rows],
        outputs.values[output_rows],
        center_indices,
        indices[: contexts.size].reshape(contexts.shape),
        indices[contexts.size :],
    )
    inputs.apply_gradient(input_rows, np.asarray(input_gradient), _LEARNING_RATE)
    outputs.apply_gradient(output_rows, np.asarray(output_gradient), _LEARNING_RATE)
