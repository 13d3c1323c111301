"""Hugging Face's pipeline: added tokens, normalizer, pre-tokenizer, then a subword model."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_sentiment.text import unicode_ops
from tf_sentiment.text.tokenizers.added_tokens import AddedToken, AddedTokenMatcher, map_offsets
from tf_sentiment.text.tokenizers.base import FlatTokens, Tokenizer
from tf_sentiment.text.tokenizers.nfc_normalizer import normalize_nfc


def contains_arrays(constants: Sequence[np.ndarray], *arrays: np.ndarray) -> bool:
    return all(any(np.array_equal(array, x) for x in constants) for array in arrays)


class SubwordTokenizer(Tokenizer):
    composes_characters = False  # Whether the normalizer is NFC.
    _raw_matcher: AddedTokenMatcher | None = None
    _normalized_matcher: AddedTokenMatcher | None = None

    def normalize(self, code_points: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Applies the normalizer. Returns the flat code points and their alignments."""
        if self.composes_characters:
            return normalize_nfc(code_points)
        return code_points.values, tf.range(tf.size(code_points.values))

    def tokenize_normalized(self, code_points: tf.RaggedTensor) -> FlatTokens:
        """Applies the pre-tokenizer and the subword model."""
        raise NotImplementedError

    def matches_graph(self, constants: Sequence[np.ndarray]) -> bool:
        """Returns whether a graph with these `constants` was traced with the same vocabulary."""
        raise NotImplementedError

    def set_added_tokens(self, tokens: Sequence[AddedToken]) -> None:
        self.vocabulary_size = max([self.vocabulary_size, *(token.id + 1 for token in tokens)])
        if raw := {token.content: token for token in tokens if not token.normalized}:
            self._raw_matcher = AddedTokenMatcher(raw)
        if tokens := [token for token in tokens if token.normalized]:
            code_points = unicode_ops.decode_utf8(tf.constant([token.content for token in tokens]))
            contents = unicode_ops.encode_utf8(self._normalize_rows(code_points)[0]).numpy()
            # If two tokens normalize to the same string, the first takes precedence.
            pairs = reversed([*zip(contents, tokens, strict=True)])
            if normalized := {content.decode(): token for content, token in pairs if content}:
                self._normalized_matcher = AddedTokenMatcher(normalized)

    def _normalize_rows(self, code_points: tf.RaggedTensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        normalized, alignments = self.normalize(code_points)
        row_splits = tf.searchsorted(alignments, code_points.row_splits)
        return tf.RaggedTensor.from_row_splits(normalized, row_splits, validate=False), alignments

    def _normalize_and_tokenize(self, code_points: tf.RaggedTensor) -> FlatTokens:
        normalized, alignments = self._normalize_rows(code_points)
        if self._normalized_matcher is None:
            return map_offsets(self.tokenize_normalized(normalized), alignments)
        tokens = self._normalized_matcher.tokenize_flat(normalized, self.tokenize_normalized)
        return map_offsets(tokens, alignments)

    def tokenize_flat(self, code_points: tf.RaggedTensor) -> FlatTokens:
        if self._raw_matcher is None:
            return self._normalize_and_tokenize(code_points)
        return self._raw_matcher.tokenize_flat(code_points, self._normalize_and_tokenize)
