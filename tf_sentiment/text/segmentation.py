"""Segments raw text into words with jieba, and replaces location and organization names."""

import collections
from collections.abc import Collection, Iterable, Sequence

import rjieba

from tf_sentiment.text.unicode_ops import is_ideograph

RESERVED_TOKENS = ("<unk>", "<sos>", "<eos>")  # The first three tokens of a vocabulary.
_ENTITY_TOKENS = {"ns": "<place>", "nt": "<org>"}  # Keyed by jieba's part-of-speech tag.


def is_segmented(texts: Sequence[str]) -> bool:
    """Returns whether a sample of `texts` is Chinese with spaces between its words."""
    sample = "".join(text[:200] for text in texts[:: len(texts) // 500 + 1])
    ideograph_count = sum(map(is_ideograph, sample))
    return ideograph_count > 0.2 * len(sample) and sample.count(" ") > 0.3 * ideograph_count


def is_unsegmented(text: str) -> bool:
    return text.count(" ") < 0.1 * len(text) and sum(map(is_ideograph, text[:200])) >= 12


def build_vocabulary(words: Iterable[str], size: int) -> list[str]:
    """Returns the reserved tokens, then the most frequent `words`, up to `size` in total."""
    ranked = (
        word for word, _ in collections.Counter(words).most_common() if word not in RESERVED_TOKENS
    )
    return [*RESERVED_TOKENS, *ranked][:size]


class SegmentedTexts:
    """`texts` holds each text's tokens, and `names` maps each replaced word to its entity token.

    jieba also tags common words such as 新鲜 (fresh) as locations. So a word is kept if it is in
    `vocabulary` or, if that is None, if it occurs at least 20 times and once per 200 texts.
    """

    def __init__(self, texts: Sequence[str], vocabulary: Collection[str] | None = None) -> None:
        interned: dict[str, str] = {}  # One string object per distinct word saves memory.
        counts: collections.Counter[tuple[str, str]] = collections.Counter()  # By (entity, tag).
        self.texts = []
        for text in texts:
            pairs = [pair for pair in rjieba.tag(text) if not pair[0].isspace()]
            counts.update(pair for pair in pairs if pair[1] in _ENTITY_TOKENS and len(pair[0]) > 1)
            self.texts.append([interned.setdefault(word, word) for word, _ in pairs])
        if vocabulary is None:
            vocabulary = [word for (word, _), n in counts.items() if n >= max(20, len(texts) / 200)]
        known_words = set(vocabulary)
        self.names = {word: _ENTITY_TOKENS[tag] for word, tag in counts if word not in known_words}
        for words in self.texts:
            words[:] = [self.names.get(word, word) for word in words]
