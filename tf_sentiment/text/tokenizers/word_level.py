"""Word-level tokenizers. Ids are indices into a vocabulary that starts `<unk> <sos> <eos>`."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_sentiment.text import unicode_ops
from tf_sentiment.text.segmentation import RESERVED_TOKENS
from tf_sentiment.text.tokenizers.base import FlatTokens, SpecialTokenIds, Tokenizer
from tf_sentiment.text.tokenizers.dictionary import DictionaryTokenizer
from tf_sentiment.text.unicode_ops import find_true_indices, get_row_ids, shift_values

_UNKNOWN_ID, _SPECIAL_IDS = 0, SpecialTokenIds(1, 2)


def _map_words_to_ids(vocabulary: Sequence[str]) -> dict[str, int]:
    """Maps each non-reserved word to the index of its first occurrence."""
    ids: dict[str, int] = {}
    for index, word in enumerate(vocabulary[len(RESERVED_TOKENS) :], len(RESERVED_TOKENS)):
        ids.setdefault(word, index)
    return ids


class WhitespaceTokenizer(Tokenizer):
    """Tokenizes pre-segmented text. An out-of-vocabulary word is split into characters."""

    unknown_id = _UNKNOWN_ID

    def __init__(self, vocabulary: Sequence[str]) -> None:
        super().__init__(_SPECIAL_IDS, len(vocabulary))
        ids = _map_words_to_ids(vocabulary)
        self._ids = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(list(ids), list(ids.values()), tf.string, tf.int32),
            _UNKNOWN_ID,
        )

    def tokenize_flat(self, code_points: tf.RaggedTensor) -> FlatTokens:
        in_word = ~unicode_ops.is_space(code_points.values)
        alignments = find_true_indices(in_word)
        is_word_start = ~shift_values(in_word, 1, False) | unicode_ops.find_row_starts(code_points)
        is_word_start = tf.gather(is_word_start, alignments)
        flat = tf.gather(code_points.values, alignments)

        def look_up_tokens(is_start: tf.Tensor) -> tuple[tf.Tensor, tf.RaggedTensor]:
            row_starts = find_true_indices(is_start)
            rows = tf.RaggedTensor.from_row_starts(flat, row_starts, validate=False)
            return self._ids.lookup(unicode_ops.encode_utf8(rows)), rows

        word_ids, words = look_up_tokens(is_word_start)
        in_unknown_word = tf.gather(word_ids, get_row_ids(words)) == _UNKNOWN_ID
        ids, tokens = look_up_tokens(is_word_start | in_unknown_word)
        starts = tf.gather(alignments, tokens.row_starts())
        row_ids = tf.gather(get_row_ids(code_points), starts)
        return FlatTokens(ids, starts, starts + tokens.row_lengths(), row_ids)


class SegmentingTokenizer(Tokenizer):
    """Segments raw text into `vocabulary` words. `entities` maps further words to its tokens."""

    unknown_id = _UNKNOWN_ID

    def __init__(self, vocabulary: Sequence[str], entities: Mapping[str, str]) -> None:
        super().__init__(_SPECIAL_IDS, len(vocabulary))
        ids = _map_words_to_ids(vocabulary)
        ids |= {word: ids[token] for word, token in entities.items() if token in ids}
        self._dictionary = DictionaryTokenizer(list(ids))
        word_indices = self._dictionary.word_indices
        self._ids = np.full(self._dictionary.vocabulary_size, _UNKNOWN_ID, np.int32)
        self._ids[list(word_indices)] = np.array(list(ids.values()))[list(word_indices.values())]

    def tokenize_flat(self, code_points: tf.RaggedTensor) -> FlatTokens:
        tokens = self._dictionary.tokenize_flat(code_points)
        return tokens._replace(ids=tf.gather(self._ids, tokens.ids))
