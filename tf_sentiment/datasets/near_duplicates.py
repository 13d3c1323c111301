"""Identifies variants of one text, such as retweets, in time and memory linear in the texts."""

import hashlib
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd
import rensa

from tf_sentiment.datasets import ngrams

# In RE2: a URL, a mention with any retweet marker, and a punctuation mark.
_DECORATION = r"(https?://|www\.)[!-~]+|(\b(rt|via) *)?@[\pL\pN_-]{1,30}|\pP"
_MIN_JACCARD = 0.8  # Of two texts' sets of unigrams and bigrams.
_PERMUTATION_COUNT, _BAND_COUNT = 96, 16  # The recall at `_MIN_JACCARD` is 99%.
_MAX_CANDIDATES = 16  # Bounds the size of a bucket, and so the time of a query.
# A larger group is a template, such as a form letter, that no split could hold out.
_TEMPLATE_FRACTION, _MIN_TEMPLATE_SIZE = 0.1, 10


def _normalize_case(texts: pd.Series) -> list[str]:
    return [unicodedata.normalize("NFKC", x).casefold() for x in texts.tolist()]


def _strip_decorations(texts: pd.Series) -> list[str]:
    """A text that consists only of decorations keeps them."""
    normalized = _normalize_case(texts)
    stripped = ngrams.mask_pattern(normalized, _DECORATION)
    return [x if x.strip() else text for x, text in zip(stripped, normalized, strict=True)]


def _hash_strings(strings: Iterable[str], index: pd.Index) -> pd.Series:
    keys = ("".join(x.split()).encode(errors="replace") for x in strings)
    hashes = (hashlib.blake2b(x, digest_size=8).digest() for x in keys)
    return pd.Series(np.frombuffer(b"".join(hashes), "<u8"), index)


def hash_texts(texts: pd.Series) -> pd.Series:
    """Returns a 64-bit hash of each text, ignoring case, character width and whitespace."""
    return _hash_strings(_normalize_case(texts), texts.index)


def hash_canonical_texts(texts: pd.Series) -> pd.Series:
    """As `hash_texts`, but also ignores punctuation, mentions, retweet markers and URLs."""
    return _hash_strings(_strip_decorations(texts), texts.index)


def find_seen_texts(texts: pd.Series, stored_hashes: np.ndarray) -> pd.Series:
    """Returns whether each text is in a run's hashes. Format version 1 stores `hash_texts`."""
    if not len(stored_hashes):
        return pd.Series(False, texts.index)
    return hash_canonical_texts(texts).isin(stored_hashes) | hash_texts(texts).isin(stored_hashes)


def _extract_shingles(text: str) -> list[str]:
    return ngrams.generate_ngrams(ngrams.split_tokens(text), 2)


def _find_representatives(texts: list[str]) -> np.ndarray:
    """Returns for each text the index of a similar earlier text that represents it, or its own.

    Only representatives are indexed, so a chain of small edits cannot merge unrelated texts.
    """
    index = rensa.RMinHashLSH(_MIN_JACCARD, _PERMUTATION_COUNT, _BAND_COUNT)
    signatures = np.zeros((len(texts), _PERMUTATION_COUNT), np.uint32)
    representatives = np.arange(len(texts))
    for position, shingles in enumerate(map(_extract_shingles, texts)):
        minhash = rensa.RMinHash(_PERMUTATION_COUNT, 0)
        minhash.update(shingles)
        signatures[position] = minhash.digest()
        if candidates := sorted(index.query(minhash)):
            nearest = candidates[(signatures[candidates] == signatures[position]).sum(1).argmax()]
            left, right = set(shingles), set(_extract_shingles(texts[nearest]))
            if len(left & right) >= _MIN_JACCARD * len(left | right):
                representatives[position] = nearest
        if representatives[position] == position and len(candidates) < _MAX_CANDIDATES:
            index.insert(position, minhash)
    return representatives


def find_text_groups(texts: pd.Series) -> pd.Series:
    """Returns an id that each text shares with its duplicates and near-duplicates."""
    stripped = _strip_decorations(texts)
    canonical_ids = pd.factorize(_hash_strings(stripped, texts.index))[0]
    first_positions = np.unique(canonical_ids, return_index=True)[1]
    groups = _find_representatives([stripped[x] for x in first_positions])
    max_size = max(_TEMPLATE_FRACTION * len(groups), _MIN_TEMPLATE_SIZE)
    groups = np.where(np.bincount(groups)[groups] > max_size, np.arange(len(groups)), groups)
    return pd.Series(groups[canonical_ids], texts.index)
