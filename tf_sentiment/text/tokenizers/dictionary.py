"""Segments text into the entries of a word list, for encoders with one embedding per word.

The unigram model selects the most probable segmentation, so text without spaces is segmented too.
An out-of-vocabulary word falls back to shorter entries, down to single characters.
"""

import io
import math
import re
from collections.abc import Sequence

import sentencepiece
import tensorflow as tf
from sentencepiece import sentencepiece_model_pb2

from tf_sentiment.text import unicode_ops
from tf_sentiment.text.tokenizers.base import FlatTokens
from tf_sentiment.text.tokenizers.unigram import METASPACE, SPECIAL_PIECES, Unigram

_RESERVED_PIECES = (*SPECIAL_PIECES, METASPACE)
_METASPACE_ID = _RESERVED_PIECES.index(METASPACE)
_WORD_PATTERN = re.compile(rf"[^\s\0{METASPACE}]{{1,24}}")
_NORMALIZATION_RULE = "nmt_nfkc_cf"  # NFKC with case folding.


class DictionaryTokenizer(Unigram):
    """`words` is sorted by descending frequency. `sources` maps token ids to indices into it."""

    def __init__(self, words: Sequence[str]) -> None:
        normalizer = sentencepiece.SentencePieceNormalizer(rule_name=_NORMALIZATION_RULE)
        word_indices: dict[str, int] = {}
        for index, normalized in enumerate(normalizer.normalize(list(words))):
            word = normalized.removeprefix(METASPACE)
            if _WORD_PATTERN.fullmatch(word) and word not in SPECIAL_PIECES:
                word_indices.setdefault(word, index)
        self.word_indices = dict(enumerate(word_indices.values(), len(_RESERVED_PIECES)))
        # Zipf's law gives each rank's log probability.
        pieces = [(word, math.log(0.1 / rank)) for rank, word in enumerate(word_indices, 10)]
        model = sentencepiece_model_pb2.ModelProto.FromString(normalizer.serialized_model_proto())
        reserved = [(piece, 0.0) for piece in _RESERVED_PIECES]
        super().__init__(reserved + pieces, model.normalizer_spec.precompiled_charsmap)

    def tokenize_flat(self, code_points: tf.RaggedTensor) -> FlatTokens:
        tokens = super().tokenize_flat(code_points)
        indices = unicode_ops.find_true_indices(tokens.ids != _METASPACE_ID)
        return FlatTokens(*(tf.gather(x, indices) for x in tokens))


def train_vocabulary(texts: Sequence[str], size: int = 16_000) -> list[str]:
    """Returns up to `size` words and subwords of `texts`, by descending frequency."""
    lines = [text[start : start + 1000] for text in texts for start in range(0, len(text), 1000)]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        vocab_size=size,
        hard_vocab_limit=False,
        normalization_rule_name=_NORMALIZATION_RULE,
        num_threads=1,  # Resuming a run requires a deterministic vocabulary.
        minloglevel=2,
    )
    pieces = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue()).pieces
    return [entry.piece.removeprefix(METASPACE) for entry in pieces if entry.type == entry.NORMAL]
