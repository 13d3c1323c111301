"""Converts raw strings to model inputs, for training, validation and the SavedModel."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_sentiment.text import cleaning, unicode_ops
from tf_sentiment.text.emoji_names import EmojiNamer
from tf_sentiment.text.tokenizers.base import Tokenizer, Tokens

Tensors = dict[str, tf.Tensor]
_CHARACTERS_PER_CHUNK = 500_000


class Preprocessor(tf.Module):
    """Masks a pattern, replaces emoji with names, tokenizes, truncates and adds special tokens.

    Args:
        tokenizer: Provides token ids, offsets and special token ids.
        mask_pattern: An RE2 pattern whose matches produce no tokens.
        max_length: Maximum sequence length, including special tokens and the second segment.
        emoji_namer: If None, emoji reach `tokenizer` unchanged.

    Example:
        token_ids = Preprocessor(encoder.tokenizer)(tf.constant(["so happy"]))["token_ids"]
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        mask_pattern: str = "",
        max_length: int | None = None,
        emoji_namer: EmojiNamer | None = None,
    ) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self.mask_pattern = mask_pattern
        self.max_length = max_length
        self.emoji_namer = emoji_namer

    def _tokenize(self, code_points: tf.RaggedTensor) -> tuple[Tokens, tf.Tensor | bool]:
        """Returns the tokens, and a flat mask of the word boundaries around emoji."""
        if self.mask_pattern:
            code_points = cleaning.mask_matches(code_points, self.mask_pattern)
        if self.emoji_namer is None:
            tokens, is_emoji_boundary = self.tokenizer.tokenize(code_points), False
        else:
            expanded = self.emoji_namer.expand_emoji(code_points)
            tokens = expanded.restore_offsets(self.tokenizer.tokenize(expanded.code_points))
            is_emoji_boundary = expanded.is_emoji_boundary
        return _drop_empty_tokens(tokens) if self.mask_pattern else tokens, is_emoji_boundary

    def __call__(
        self, texts: tf.Tensor, pair_ids: tf.RaggedTensor | None = None, whole_words: bool = False
    ) -> dict[str, tf.RaggedTensor]:
        """Returns `token_ids`, `segment_ids`, `starts` and `ends`, each `int32[batch, None]`.

        `pair_ids` is a second segment. Its tokens and special tokens have the offsets (0, 0).
        `whole_words` adds `word_starts` and `word_ends`, the offsets of each token's word.
        """
        code_points = unicode_ops.decode_utf8(texts)
        tokens, is_emoji_boundary = self._tokenize(code_points)
        special, row_splits = self.tokenizer.special_ids, tokens.ids.row_splits

        # Each output row concatenates index ranges of one buffer: text ids, special ids, pair ids.
        special_ids = [special.start, special.end, *special.pair_prefix]
        buffer, token_count = [tokens.ids.values, special_ids], row_splits[-1]
        end_range, pair_ranges = (token_count + 1, token_count + 2), []
        if pair_ids is not None:
            pair_splits = pair_ids.row_splits + token_count + len(special_ids)
            buffer.append(pair_ids.values)
            prefix_range = token_count + 2, token_count + len(special_ids)
            pair_ranges = [prefix_range, (pair_splits[:-1], pair_splits[1:]), end_range]
        limits = row_splits[1:]
        if self.max_length is not None:
            capacity = self.max_length - 2 - sum(limit - start for start, limit in pair_ranges)
            limits = tf.minimum(limits, row_splits[:-1] + capacity)
        text_ranges = [(token_count, token_count + 1), (row_splits[:-1], limits), end_range]
        indices, range_ids = _concatenate_ranges(text_ranges + pair_ranges, tf.size(texts))

        offsets = {"starts": tokens.starts, "ends": tokens.ends}
        if whole_words:
            offsets["word_starts"], offsets["word_ends"] = unicode_ops.expand_to_words(
                code_points, tokens.starts, tokens.ends, is_emoji_boundary
            )
        clipped = tf.minimum(indices.values, token_count)  # Index `token_count` is zero padding.
        features = {
            "token_ids": tf.gather(tf.concat(buffer, 0), indices.values),
            "segment_ids": tf.cast(range_ids > 2, tf.int32),
            **{name: tf.gather(tf.pad(x.values, [[0, 1]]), clipped) for name, x in offsets.items()},
        }
        return {name: indices.with_values(x) for name, x in features.items()}


def _concatenate_ranges(ranges: list[Any], row_count: Any) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """Returns each row's `(start, limit)` ranges concatenated, and each value's index in `ranges`.

    A ragged `tf.concat` needs many more ops, which slows tracing and loading.
    """
    starts, limits = (
        tf.reshape(tf.stack([tf.broadcast_to(x, [row_count]) for x in bounds], 1), [-1])
        for bounds in zip(*ranges, strict=True)
    )
    indices = tf.ragged.range(starts, limits, row_splits_dtype=tf.int32)
    row_splits = indices.row_splits[:: len(ranges)]
    rows = tf.RaggedTensor.from_row_splits(indices.values, row_splits, validate=False)
    return rows, unicode_ops.get_row_ids(indices) % len(ranges)


def _drop_empty_tokens(tokens: Tokens) -> Tokens:
    indices = unicode_ops.find_true_indices(tokens.ends.values > tokens.starts.values)
    row_splits = tf.searchsorted(indices, tokens.ids.row_splits)
    fields = (tf.gather(x.values, indices) for x in tokens)
    return Tokens(*(tf.RaggedTensor.from_row_splits(x, row_splits, validate=False) for x in fields))


def map_in_chunks(
    function: Callable[..., dict[str, tf.RaggedTensor]],
    texts: Sequence[str],
    *columns: Sequence[int],
) -> dict[str, tf.RaggedTensor]:
    """Returns `function(texts, *columns)`, computed in chunks of rows to bound peak memory."""
    chunk_ids = np.cumsum([len(text) + 1 for text in texts]) // _CHARACTERS_PER_CHUNK
    boundaries = [0, *np.flatnonzero(np.diff(chunk_ids)) + 1, len(texts)]
    chunks = [
        function(
            tf.constant(texts[start:end], tf.string),
            *(tf.constant(column[start:end], tf.int32) for column in columns),
        )
        for start, end in itertools.pairwise(boundaries)
    ]
    return {name: tf.concat([chunk[name] for chunk in chunks], 0) for name in chunks[0]}


def pad_features(features: Mapping[str, Any]) -> Tensors:
    """Pads the ragged features with zeros, and adds `padding_mask`."""
    lengths = features["token_ids"].row_lengths()
    length = tf.maximum(tf.reduce_max(lengths), 1)
    shape = tf.stack([tf.size(lengths), length])
    padded = {
        name: x.to_tensor(shape=shape) if isinstance(x, tf.RaggedTensor) else x
        for name, x in features.items()
    }
    return {**padded, "padding_mask": tf.sequence_mask(lengths, length)}
