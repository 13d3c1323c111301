"""The tokenizer interface: token ids, and offsets in code points of the original text."""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from tf_sentiment.text import unicode_ops


class Tokens(NamedTuple):
    """Each field is `int32[batch, None]`. Offsets exclude whitespace, so a span can be empty."""

    ids: tf.RaggedTensor
    starts: tf.RaggedTensor
    ends: tf.RaggedTensor


class FlatTokens(NamedTuple):
    """A batch's concatenated tokens. `starts` and `ends` are flat indices."""

    ids: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor
    row_ids: tf.Tensor


class SpecialTokenIds(NamedTuple):
    """The templates are `start A end` and, for a pair, `start A end *pair_prefix B end`."""

    start: int
    end: int
    pair_prefix: tuple[int, ...] = ()


def find_special_ids(vocabulary: Mapping[str, int], is_roberta: bool) -> SpecialTokenIds:
    """Returns the ids of RoBERTa's template, or else of BERT's."""
    if is_roberta:
        return SpecialTokenIds(vocabulary["<s>"], vocabulary["</s>"], (vocabulary["</s>"],))
    return SpecialTokenIds(vocabulary["[CLS]"], vocabulary["[SEP]"])


class Tokenizer(tf.Module):
    """An in-graph tokenizer. It adds no special tokens, and treats `[SEP]` in a text as text."""

    unknown_id = -1  # The id of the unknown token, or -1 if there is none.

    def __init__(self, special_ids: SpecialTokenIds, vocabulary_size: int) -> None:
        super().__init__()
        self.special_ids = special_ids
        self.vocabulary_size = vocabulary_size

    def tokenize_flat(self, code_points: tf.RaggedTensor) -> FlatTokens:
        raise NotImplementedError

    def tokenize(self, code_points: tf.RaggedTensor) -> Tokens:
        """Tokenizes the result of `unicode_ops.decode_utf8`. Offsets are relative to each row."""
        ids, starts, ends, row_ids = self.tokenize_flat(code_points)
        starts, ends = unicode_ops.strip_spans(code_points.values, starts, ends)
        row_starts = tf.gather(code_points.row_splits, row_ids)
        ids = tf.RaggedTensor.from_value_rowids(ids, row_ids, code_points.nrows(), validate=False)
        return Tokens(ids, ids.with_values(starts - row_starts), ids.with_values(ends - row_starts))
