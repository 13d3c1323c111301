"""RoBERTa's byte-level BPE. It operates on integer ids, so no character needs escaping."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tokenizers import pre_tokenizers

from tf_sentiment.text import unicode_ops
from tf_sentiment.text.tokenizers.base import FlatTokens, find_special_ids
from tf_sentiment.text.tokenizers.subword import SubwordTokenizer, contains_arrays
from tf_sentiment.text.unicode_ops import compute_segment_ids, find_true_indices, shift_values

_WHITESPACE, _LETTER, _NUMBER, _OTHER = range(4)
_CONTRACTIONS = ("s", "t", "m", "d", "re", "ve", "ll")
_INVALID_BYTES = (0xC0, 0xC1, *range(0xF5, 0x100))  # UTF-8 has none, so a vocabulary may omit them.


@functools.cache
def _build_class_table() -> unicode_ops.CharacterClassTable:
    """Derives the character classes of GPT-2's regex from the `ByteLevel` pre-tokenizer."""
    characters = unicode_ops.get_representative_code_points()
    pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    classes = np.full(len(characters), _WHITESPACE)
    for character_class, member in ((_LETTER, "a"), (_NUMBER, "1"), (_OTHER, "!")):
        # A character between two members of its class is not split from them.
        probe = member + member.join(characters) + member
        for _, (start, end) in pre_tokenizer.pre_tokenize_str(probe):
            classes[(start + 1) // 2 : (end - 1) // 2] = character_class
    return unicode_ops.CharacterClassTable(classes)


def _build_byte_alphabet() -> list[str]:
    """GPT-2's `bytes_to_unicode`: a printable byte maps to itself, the others to U+0100 onward."""
    substitutes = iter(range(256, 512))
    return [chr(x if chr(x).isprintable() and x != 32 else next(substitutes)) for x in range(256)]


def _find_word_starts(code_points: tf.RaggedTensor) -> tf.Tensor:
    """Returns a flat mask of the splits of GPT-2's regex, whose lookahead RE2 does not support."""
    flat, is_row_start = code_points.values, unicode_ops.find_row_starts(code_points)
    is_row_end = shift_values(is_row_start, -1, True)
    classes = _build_class_table()[flat]
    is_space = classes == _WHITESPACE
    previous = tf.where(is_row_start, _WHITESPACE, shift_values(classes, 1, _WHITESPACE))
    has_prefix_space = (shift_values(flat, 1, 0) == ord(" ")) & ~is_row_start & ~is_space
    is_start = is_row_start | ((classes != previous) & ~has_prefix_space)
    is_start |= is_space & ~shift_values(is_space, -1, True) & ~is_row_end  # `\s+(?!\S)`

    is_apostrophe = (flat == ord("'")) & is_start
    for letters in _CONTRACTIONS:
        is_match = is_apostrophe
        for distance, letter in enumerate(letters, 1):
            is_match &= shift_values((flat == ord(letter)) & ~is_row_start, -distance, False)
        is_start &= ~shift_values(is_match, 1, False)
        is_start |= shift_values(is_match, len(letters) + 1, False)
    return is_start


class ByteBPE(SubwordTokenizer):
    """The `ByteLevel` pre-tokenizer and the `BPE` model. `merges` is in rank order."""

    def __init__(self, vocabulary: dict[str, int], merges: list[tuple[str, str]]) -> None:
        size, alphabet = max(vocabulary.values()) + 1, _build_byte_alphabet()
        super().__init__(find_special_ids(vocabulary, "<s>" in vocabulary), size)
        byte_ids = {alphabet[x]: 0 for x in _INVALID_BYTES} | vocabulary
        self._byte_ids = np.array([byte_ids[x] for x in alphabet], np.int32)
        self._byte_counts = np.zeros(size, np.int32)
        self._byte_counts[list(vocabulary.values())] = [len(token) for token in vocabulary]
        self._merged_ids = np.array([*(vocabulary[a + b] for a, b in merges), 0], np.int32)
        self._radix = size  # Of the pair keys. `self.vocabulary_size` grows with added tokens.
        keys = np.array([vocabulary[a] * size + vocabulary[b] for a, b in merges], np.int64)
        self._pair_keys, self._no_merge_rank = keys, len(merges)
        self._ranks = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(keys, np.arange(len(merges), dtype=np.int32)),
            self._no_merge_rank,
        )

    def matches_graph(self, constants: Sequence[np.ndarray]) -> bool:
        return contains_arrays(constants, self._byte_ids, self._pair_keys, self._merged_ids)

    def _merge_best_pairs(
        self, ids: tf.Tensor, word_ids: tf.Tensor, starts: tf.Tensor, output: tf.TensorArray
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.TensorArray]:
        """Merges each word's lowest-rank pair. Moves finished words' `(start, id)` to `output`."""
        left_ids = tf.cast(ids, tf.int64)
        ranks = self._ranks.lookup(left_ids * self._radix + shift_values(left_ids, -1, 0))
        ranks = tf.where(word_ids == shift_values(word_ids, -1, -1), ranks, self._no_merge_rank)
        word_ids = compute_segment_ids(word_ids != shift_values(word_ids, 1, -1))
        best_ranks = tf.gather(tf.math.segment_min(ranks, word_ids), word_ids)
        is_finished = best_ranks == self._no_merge_rank
        finished = tf.gather(tf.stack([starts, ids], 1), find_true_indices(is_finished))
        output = output.write(output.size(), finished)

        # Occurrences overlap in `aaa`, so merge only those at even offsets within a run.
        is_merged = ranks == best_ranks
        is_run_start = ~is_merged | ~shift_values(is_merged, 1, False)
        is_run_start |= word_ids != shift_values(word_ids, 1, -1)
        run_starts = tf.gather(find_true_indices(is_run_start), compute_segment_ids(is_run_start))
        is_merged &= ~is_finished & ((tf.range(tf.size(ids)) - run_starts) % 2 == 0)
        ids = tf.where(is_merged, tf.gather(self._merged_ids, ranks), ids)
        active = find_true_indices(~is_finished & ~shift_values(is_merged, 1, False))
        ids, word_ids, starts = (tf.gather(x, active) for x in (ids, word_ids, starts))
        return ids, word_ids, starts, output

    def tokenize_normalized(self, code_points: tf.RaggedTensor) -> FlatTokens:
        # Encode as UTF-8, with one initial token per byte.
        flat = code_points.values
        utf8_lengths = unicode_ops.get_utf8_lengths(flat)
        byte_ranges = tf.ragged.range(utf8_lengths, row_splits_dtype=tf.int32)
        alignments, byte_indices = unicode_ops.get_row_ids(byte_ranges), byte_ranges.values
        lengths = tf.gather(utf8_lengths, alignments)
        bits = tf.bitwise.right_shift(tf.gather(flat, alignments), 6 * (lengths - 1 - byte_indices))
        prefix = tf.gather([0, 0, 0xC0, 0xE0, 0xF0], lengths)
        byte_values = tf.where(byte_indices == 0, prefix + bits, 0x80 + bits % 64)
        ids = tf.gather(self._byte_ids, byte_values)
        word_ids = tf.cumsum(tf.cast(_find_word_starts(code_points), tf.int32))

        output = tf.TensorArray(
            tf.int32, 0, dynamic_size=True, infer_shape=False, element_shape=[None, 2]
        ).write(0, tf.zeros([0, 2], tf.int32))
        *_, output = tf.while_loop(
            lambda ids, *_: tf.size(ids) > 0,
            self._merge_best_pairs,
            (ids, tf.gather(word_ids, alignments), tf.range(tf.size(ids)), output),
            shape_invariants=(*[tf.TensorShape([None])] * 3, tf.TensorShape(None)),
        )
        # Restore text order by scattering `id + 1` to each token's first byte.
        finished = output.concat()
        scattered = tf.scatter_nd(finished[:, :1], finished[:, 1] + 1, tf.shape(ids))
        byte_starts = find_true_indices(scattered > 0)
        ids = tf.gather(scattered, byte_starts) - 1
        starts = tf.gather(alignments, byte_starts)
        ends = tf.gather(alignments, byte_starts + tf.gather(self._byte_counts, ids) - 1) + 1
        row_ids = tf.gather(unicode_ops.get_row_ids(code_points), starts)
        return FlatTokens(ids, starts, ends, row_ids)
