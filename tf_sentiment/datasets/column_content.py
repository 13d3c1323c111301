"""Classifies a column by its cells: prose, words, labels, or values such as dates and IDs."""

import re
import statistics
from collections.abc import Iterable

_MAX_SAMPLE_CELLS, _MAX_SAMPLE_CHARACTERS = 1000, 200
_MIN_PROSE_WORDS, _MAX_SMALL_LABEL_SET = 3, 20

_DATE_WORDS = (
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|"
    r"oct(ober)?|nov(ember)?|dec(ember)?|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|"
    r"[ap]\.?m|at|st|nd|rd|th|utc|gmt|(?-i:[A-Z]{2,3}T|T|Z)|(minute|hour|day|week|month|year)s? ago"
)
_VALUE = re.compile(
    # A number, date or time.
    rf"(?=.*\d)(?:[\d\s.,:/+%$€£()年月日时分秒上下午-]|(?<![a-z])(?:{_DATE_WORDS})(?![a-z]))++"
    r"|(?:https?://|www\.)[!-~]+|[\w.+-]+@[\w-]+\.[\w.]+"  # A URL or email address.
    r"|(?=.*\d)[\da-f-]{8,}|true|false",  # A hexadecimal ID, or a Boolean.
    re.IGNORECASE,
)
_ID_OR_JSON = re.compile(r"""(?=.*\d)(?a:[\w.#-]+)$|\[\s*["'{\[]|\{\s*["']|\[[\d, ]*\]$|\{\}$""")
# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces: two characters count as one word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]{{1,2}}|[^\\s{_UNSPACED}]+")


def is_value(cell: str) -> bool:
    """Returns whether `cell` is a number, date, URL or similar: neither a text nor a name."""
    return bool(_VALUE.fullmatch(cell.strip()[:_MAX_SAMPLE_CHARACTERS]))


def count_words(cell: str) -> int:
    """Counts the words in the start of `cell`. Values, IDs and JSON have none."""
    prefix = cell.strip()[:_MAX_SAMPLE_CHARACTERS]
    return 0 if is_value(prefix) or _ID_OR_JSON.match(prefix) else len(_WORD.findall(prefix))


def _sample_word_counts(cells: Iterable[str]) -> list[int]:
    nonblank = [cell for cell in cells if cell.strip()]
    return [count_words(cell) for cell in nonblank[:: len(nonblank) // _MAX_SAMPLE_CELLS + 1]]


def compute_mean_word_count(cells: Iterable[str]) -> float:
    return statistics.fmean(_sample_word_counts(cells) or [0])


def can_be_text(cells: Iterable[str]) -> bool:
    """Returns False if most non-blank cells have no words."""
    word_counts = _sample_word_counts(cells)
    return 2 * word_counts.count(0) <= len(word_counts)


def looks_like_text(cells: Iterable[str]) -> bool:
    return compute_mean_word_count(cells) >= _MIN_PROSE_WORDS


def looks_like_labels(cells: Iterable[str]) -> bool:
    """Returns whether the non-blank cells repeat a set of two or more values."""
    nonblank = [cell for cell in cells if cell.strip()]
    max_distinct = max(len(nonblank) // 2, min(len(nonblank) - 1, _MAX_SMALL_LABEL_SET))
    return 2 <= len(set(nonblank)) <= max_distinct
