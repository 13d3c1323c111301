"""Language-independent tokens and n-grams, and masking by regular expression."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute

from tf_sentiment.core.errors import UserError, summarize_error

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_TOKEN = re.compile(rf"[^\W{_UNSPACED}]+|\S")


def split_tokens(text: str) -> list[str]:
    """Returns the lowercase words, ideographs and punctuation marks of `text`."""
    return _TOKEN.findall(text.lower())


def generate_ngrams(tokens: list[str], max_length: int) -> list[str]:
    """Returns the n-grams of 1 to `max_length` tokens, each joined with spaces."""
    ngrams = list(tokens)
    for length in range(2, max_length + 1):
        ngrams += map(" ".join, zip(*(tokens[start:] for start in range(length)), strict=False))
    return ngrams


def mask_pattern(texts: Sequence[str], pattern: str) -> list[str]:
    """Replaces each match of `pattern` with a space. Uses RE2, as the model's preprocessor does."""
    if not pattern:
        return list(texts)
    try:
        array = pa.array(texts, pa.large_string())
        return pyarrow.compute.replace_substring_regex(array, pattern, " ").to_pylist()
    except pa.ArrowInvalid as error:
        cause = summarize_error(error)
        raise UserError(f"--hide is not a valid pattern ({cause}). Use RE2 syntax.") from error
