"""BERT's tokenizer: `BertNormalizer`, `BertPreTokenizer` and the `WordPiece` model.

tensorflow-text's BERT normalizer folds `½` and full-width forms, and BERT's does not. So the graph
uses lookup tables that are precomputed by running `tokenizers` on every character.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_text
from tokenizers import normalizers, pre_tokenizers

from tf_sentiment.text import unicode_ops
from tf_sentiment.text.character_map import CharacterMap
from tf_sentiment.text.tokenizers.base import FlatTokens, find_special_ids
from tf_sentiment.text.tokenizers.subword import SubwordTokenizer
from tf_sentiment.text.unicode_ops import CharacterClassTable, find_true_indices, shift_values

_MAX_CHARACTERS_PER_WORD = 100  # A longer word becomes `[UNK]`, as in BERT.
_WHITESPACE, _ISOLATED, _WORD, _REMOVED = range(4)


class NormalizerOptions(NamedTuple):
    """The arguments of `tokenizers.normalizers.BertNormalizer`."""

    lowercase: bool
    strip_accents: bool | None = None  # None follows `lowercase`.
    handle_chinese_chars: bool = True
    clean_text: bool = True


@functools.cache
def _build_tables(options: NormalizerOptions) -> tuple[CharacterClassTable, CharacterMap]:
    """Returns the pre-tokenizer's character classes and the normalizer's replacements."""
    characters = unicode_ops.get_representative_code_points()
    normalizer = normalizers.BertNormalizer(**options._asdict())

    # Between two letters, punctuation becomes a separate word and whitespace is dropped.
    classes = np.full(len(characters), _WHITESPACE)
    probe = "a" + "a".join(characters) + "a"
    for _, (start, end) in pre_tokenizers.BertPreTokenizer().pre_tokenize_str(probe):
        classes[start // 2 : end // 2] = _ISOLATED if start % 2 else _WORD

    replacements = {}
    for index, character in enumerate(characters):
        normalized = normalizer.normalize_str(character)
        if not normalized:
            classes[index] = _REMOVED
        elif normalized == f" {character} ":
            classes[index] = _ISOLATED
        elif normalized != character:
            replacements[character] = normalized
    return CharacterClassTable(classes), CharacterMap(replacements)


class WordPiece(SubwordTokenizer):
    """With `is_roberta`, the special tokens are RoBERTa's, as in MPNet."""

    def __init__(
        self, vocabulary: dict[str, int], options: NormalizerOptions, is_roberta: bool = False
    ) -> None:
        size = max(vocabulary.values()) + 1
        super().__init__(find_special_ids(vocabulary, is_roberta), size)
        # Placeholders for unused ids. They contain spaces, so they match no word.
        pieces = [f"[ {index} ]" for index in range(size)]
        for piece, index in vocabulary.items():
            if piece.removeprefix("##"):
                pieces[index] = piece
        self.unknown_id = vocabulary["[UNK]"]
        self._options = options
        self._vocabulary = np.array(pieces, object)
        self._lengths = np.array([len(x.removeprefix("##")) for x in pieces], np.int32)
        self._model = tensorflow_text.FastWordpieceTokenizer(
            pieces,
            max_bytes_per_word=4 * _MAX_CHARACTERS_PER_WORD,
            token_out_type=tf.int32,
            no_pretokenization=True,
        )

    def matches_graph(self, constants: Sequence[np.ndarray]) -> bool:
        # The op's serialized model may vary with tensorflow-text's version, so compare its output.
        words = tf.constant([x.replace("##", "a", 1) for x in self._vocabulary])
        expected = self._model.tokenize(words).to_list()
        buffers = (x.tobytes() for x in constants if x.dtype == np.uint8)
        models = (
            tensorflow_text.FastWordpieceTokenizer(model_buffer=x, token_out_type=tf.int32)
            for x in buffers
        )
        return any(model.tokenize(words).to_list() == expected for model in models)

    def normalize(self, code_points: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        (class_table, replacements), flat = _build_tables(self._options), code_points.values
        return replacements.replace_code_points(flat, flat, class_table[flat] == _REMOVED)

    def tokenize_normalized(self, code_points: tf.RaggedTensor) -> FlatTokens:
        flat, row_ids = code_points.values, unicode_ops.get_row_ids(code_points)
        classes = _build_tables(self._options)[0][flat]
        is_inner = (classes == _WORD) & (shift_values(classes, 1, _WHITESPACE) == _WORD)
        is_inner &= row_ids == shift_values(row_ids, 1, -1)
        alignments = find_true_indices(classes != _WHITESPACE)
        flat, row_ids, is_inner = (tf.gather(x, alignments) for x in (flat, row_ids, is_inner))

        word_starts = find_true_indices(~is_inner)
        words = tf.RaggedTensor.from_row_starts(flat, word_starts, validate=False)
        word_lengths, strings = words.row_lengths(), unicode_ops.encode_utf8(words)
        strings = tf.where(word_lengths > _MAX_CHARACTERS_PER_WORD, "[UNK]", strings)
        pieces = self._model.tokenize(strings)

        # The pieces partition the words, so their cumulative lengths are their offsets.
        ids = pieces.values
        unknown_lengths = tf.gather(word_lengths, unicode_ops.get_row_ids(pieces))
        lengths = tf.where(ids == self.unknown_id, unknown_lengths, tf.gather(self._lengths, ids))
        limits = tf.cumsum(lengths)
        offsets = limits - lengths
        starts, ends = tf.gather(alignments, offsets), tf.gather(alignments, limits - 1) + 1
        return FlatTokens(ids, starts, ends, tf.gather(row_ids, offsets))
