"""SentencePiece's unigram model: Viterbi segmentation of each word into scored pieces.

tensorflow-text's op sums scores in float32, so it segments about 1% of tweets, such as `whyyyy`,
differently from Hugging Face. This implementation sums them in float64.

Shapes: N is the number of code points in the batch, and K is the maximum piece length.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_sentiment.text import unicode_ops
from tf_sentiment.text.tokenizers.base import FlatTokens, find_special_ids
from tf_sentiment.text.tokenizers.precompiled_normalizer import PrecompiledNormalizer
from tf_sentiment.text.tokenizers.subword import SubwordTokenizer, contains_arrays
from tf_sentiment.text.unicode_ops import find_true_indices, shift_values

SPECIAL_PIECES = ("<s>", "<pad>", "</s>", "<unk>", "<mask>")
_DEBERTA_SPECIAL_PIECES = ("[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]")
METASPACE = "▁"  # The prefix of every word.
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # Pieces are looked up by a 64-bit polynomial hash.
_UNKNOWN_PENALTY = 10.0


def _hash_pieces(pieces: list[str]) -> np.ndarray:
    code_points = np.array(pieces).view(np.int32).reshape(len(pieces), -1)
    hashes = np.zeros(len(pieces), np.int64)
    for column in code_points.T:
        hashes = np.where(column > 0, hashes * _HASH_MULTIPLIER + column + 1, hashes)
    return hashes


class Unigram(SubwordTokenizer):
    """The `Metaspace` pre-tokenizer and `Unigram` model. `pieces[id]` is `(piece, score)`."""

    def __init__(self, pieces: Sequence[tuple[str, float]], precompiled_charsmap: bytes) -> None:
        ids = {piece: index for index, (piece, _) in enumerate(pieces)}
        is_roberta = "<s>" in ids
        super().__init__(find_special_ids(ids, is_roberta), len(pieces))
        self._normalizer = PrecompiledNormalizer(precompiled_charsmap)
        self.unknown_id = ids["<unk>" if is_roberta else "[UNK]"]
        self.special_pieces = SPECIAL_PIECES if is_roberta else _DEBERTA_SPECIAL_PIECES
        normal_pieces = [piece for piece in ids if piece not in self.special_pieces]
        self._max_piece_length = max(map(len, normal_pieces))
        self._piece_hashes = _hash_pieces(normal_pieces)
        normal_ids = np.array([ids[piece] for piece in normal_pieces], np.int32)
        initializer = tf.lookup.KeyValueTensorInitializer(self._piece_hashes, normal_ids)
        self._ids = tf.lookup.StaticHashTable(initializer, self.unknown_id)
        self._scores = np.array([score for _, score in pieces], np.float64)
        self._scores[self.unknown_id] = self._scores.min() - _UNKNOWN_PENALTY

    def matches_graph(self, constants: Sequence[np.ndarray]) -> bool:
        return contains_arrays(constants, self._piece_hashes, self._scores)

    def _build_lattice(self, code_points: tf.Tensor) -> tf.Tensor:
        """Returns `[N, K]` ids: `[n, k]` is the piece of length K - k that ends at index n."""
        hashes = [tf.cast(code_points, tf.int64) + 1]
        for _ in range(self._max_piece_length - 1):
            hashes.append(shift_values(hashes[-1], 1, 0) * _HASH_MULTIPLIER + hashes[0])
        return self._ids.lookup(tf.stack(hashes[::-1], 1))

    def _compute_backpointers(self, lattice: tf.Tensor, word_offsets: tf.Tensor) -> tf.Tensor:
        """Returns `[N]`: the k of the last piece on the best path to each index.

        Step t processes offset t of all words in parallel. Ties go to the longest piece.
        """
        lengths = tf.range(self._max_piece_length, 0, -1)
        is_masked = (lattice == self.unknown_id) & (lengths > 1)
        is_masked |= lengths > word_offsets[:, None] + 1
        scores = tf.where(is_masked, np.float64("-inf"), tf.gather(self._scores, lattice))
        order = tf.argsort(word_offsets)
        splits = tf.pad(tf.cumsum(tf.math.bincount(word_offsets)), [[1, 0]])

        def forward_step(step: tf.Tensor, best_scores: tf.Tensor, backpointers: tf.Tensor) -> Any:
            indices = order[splits[step] : splits[step + 1], None]
            predecessors = tf.where(lengths > step, 0, indices + 1 - lengths)  # Index 0 scores 0.
            totals = tf.gather(best_scores, predecessors) + tf.gather_nd(scores, indices)
            return (
                step + 1,
                tf.tensor_scatter_nd_update(best_scores, indices + 1, tf.reduce_max(totals, 1)),
                tf.tensor_scatter_nd_update(backpointers, indices, tf.argmax(totals, 1, tf.int32)),
            )

        state = 0, tf.zeros([tf.size(word_offsets) + 1], tf.float64), tf.zeros_like(word_offsets)
        return tf.while_loop(lambda step, *_: step + 1 < tf.size(splits), forward_step, state)[2]

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)], autograph=False)
    def _decode_viterbi(self, code_points: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the best path's piece ids, and the index of each piece's last code point."""
        is_word_start = code_points == ord(METASPACE)
        word_ids = unicode_ops.compute_segment_ids(is_word_start)
        word_starts = tf.gather(find_true_indices(is_word_start), word_ids)
        word_offsets = tf.range(tf.size(code_points)) - word_starts
        lattice = self._build_lattice(code_points)
        backpointers = self._compute_backpointers(lattice, word_offsets)

        def backtrack_step(indices: tf.Tensor, is_last: tf.Tensor) -> Any:
            is_last = tf.tensor_scatter_nd_update(is_last, indices[:, None], tf.ones_like(indices))
            lengths = self._max_piece_length - tf.gather(backpointers, indices)
            active = find_true_indices(lengths <= tf.gather(word_offsets, indices))
            return tf.gather(indices - lengths, active), is_last

        state = find_true_indices(shift_values(is_word_start, -1, True)), tf.zeros_like(code_points)
        _, is_last = tf.while_loop(lambda indices, _: tf.size(indices) > 0, backtrack_step, state)
        indices = find_true_indices(is_last > 0)
        ids = tf.gather_nd(lattice, tf.stack([indices, tf.gather(backpointers, indices)], 1))
        is_unknown = ids == self.unknown_id  # Consecutive ones are fused, as by `fuse_unk`.
        retained = find_true_indices(~(is_unknown & shift_values(is_unknown, -1, False)))
        return tf.gather(ids, retained), tf.gather(indices, retained)

    def normalize(self, code_points: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        return (super().normalize if self.composes_characters else self._normalizer)(code_points)

    def tokenize_normalized(self, code_points: tf.RaggedTensor) -> FlatTokens:
        flat, row_ids = code_points.values, unicode_ops.get_row_ids(code_points)
        is_space = unicode_ops.is_space(flat) | (flat == ord(METASPACE))
        is_word_start = shift_values(is_space, 1, True) | (row_ids != shift_values(row_ids, 1, -1))

        # Drop whitespace, and repeat each word's first code point: the first copy is the metaspace.
        repeats = tf.where(is_space, 0, 1 + tf.cast(is_word_start, tf.int32))
        copy_indices = tf.ragged.range(repeats, row_splits_dtype=tf.int32)
        alignments = unicode_ops.get_row_ids(copy_indices)
        is_metaspace = tf.gather(is_word_start, alignments) & (copy_indices.values == 0)
        words = tf.where(is_metaspace, ord(METASPACE), tf.gather(flat, alignments))
        ids, last_indices = self._decode_viterbi(words)

        starts = tf.gather(alignments, shift_values(last_indices + 1, 1, 0))
        ends = tf.gather(alignments + tf.cast(~is_metaspace, tf.int32), last_indices)
        return FlatTokens(ids, starts, ends, tf.gather(row_ids, starts))
