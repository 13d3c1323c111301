"""Finds the words of a text that are neither punctuation nor English or Chinese stop words."""

import re
import unicodedata

import rjieba
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from tf_sentiment.text.unicode_ops import is_ideograph

# Negations, and the entries of scikit-learn's list that can carry an opinion or name its subject.
_ENGLISH_CONTENT_WORDS = (
    "no not nor never none nothing nobody noone nowhere neither cannot cant couldnt hasnt without "
    "against too enough less least well top full empty thin thick cry alone serious sincere "
    "interest bill fire system call"
)
_ENGLISH_ADDITIONS = "s m d re ve ll im did does just"  # The first six are from contractions.
_CHINESE_ADDITIONS = (
    "是 有 也 都 就 还 又 再 会 要 去 来 说 个 一 一个 一下 就是 还是 还有 也是 已 已经 "
    "啊 呀 哦 嘛 啦 您"
)
_STOP_WORDS = (ENGLISH_STOP_WORDS - set(_ENGLISH_CONTENT_WORDS.split())).union(
    _ENGLISH_ADDITIONS.split(), _CHINESE_ADDITIONS.split()
)
# Initials of jieba's tags for particles, prepositions, conjunctions, pronouns and modal particles.
_FUNCTION_TAGS = tuple("upcry")
_CHINESE_NEGATIONS = "不没"


def find_content_words(text: str) -> list[tuple[int, int] | None]:
    """Returns the start and end of each character's word, or `None` if it has no content.

    An emoji, a digit or a letter of another script counts as a word.
    """
    spans = [
        (index, index + 1) if x.isalnum() or unicodedata.category(x) == "So" else None
        for index, x in enumerate(text)
    ]
    for match in re.finditer(r"[A-Za-zÀ-ɏ]+|[\u4e00-\u9fff]+", text):
        start, is_chinese = match.start(), is_ideograph(match[0][0])
        for word, tag in rjieba.tag(match[0]) if is_chinese else [(match[0], "")]:
            end = start + len(word)
            is_function_word = tag.startswith(_FUNCTION_TAGS) and word[0] not in _CHINESE_NEGATIONS
            is_stop_word = is_function_word or word.lower() in _STOP_WORDS
            spans[start:end], start = [None if is_stop_word else (start, end)] * len(word), end
    return spans
