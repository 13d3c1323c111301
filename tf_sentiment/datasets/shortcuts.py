"""Finds shortcuts: a few n-grams, called markers, whose presence nearly determines a label.

For each class, markers are selected greedily on one half of the rows. The rule "the text contains
one of the markers" is then evaluated on the other half.
"""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from tf_sentiment.core.serialization import stored
from tf_sentiment.datasets import ngrams

_MAX_SAMPLE_CHARACTERS, _MAX_SAMPLE_ROWS = 1_200_000, 20_000
_MAX_MARKERS, _MIN_CLASS_ROWS = 6, 20
_MIN_SCORE = 0.85  # For each of precision, recall and specificity.
_MAX_MASKING_ROUNDS = 10


@dataclasses.dataclass(frozen=True)
class Shortcut:
    """The rule "`column` is `label` if and only if the text contains one of `markers`"."""

    column: str = stored("column")
    label: str = stored("label")
    markers: list[str] = stored("markers")
    accuracy: float = stored("accuracy")  # On the rows that were not used for selection.
    baseline_accuracy: float = stored("guessing")  # Of the majority baseline, on the same rows.

    def __str__(self) -> str:
        return (
            f"Found a shortcut: {', '.join(map(repr, self.markers))} alone predict "
            f"{self.column} {self.label!r} with {self.accuracy:.1%} accuracy; the majority "
            f"baseline has {self.baseline_accuracy:.1%}."
        )


def _select_markers(occurrences: Any, is_positive: np.ndarray) -> list[int]:
    """Returns columns of the sparse `occurrences` that cover the positive rows and few others."""
    weights = np.where(is_positive, 1.0, -2 * max(1, is_positive.sum() / (~is_positive).sum()))
    selected: list[int] = []
    while len(selected) < _MAX_MARKERS:
        gains = weights @ occurrences
        if gains.max() < is_positive.sum() * (0.02 if selected else 0.1):
            break
        selected.append(int(gains.argmax()))
        weights[occurrences[:, selected[-1]].nonzero()[0]] = 0
    return selected


def _extend_marker(marker: list[str], tokenized: Sequence[list[str]]) -> list[str]:
    """Adds the tokens that nearly always surround `marker`, so that `泪]` becomes `[泪]`."""
    matches = [
        (tokens, i)
        for tokens in tokenized
        for i, token in enumerate(tokens)
        if token == marker[0] and tokens[i : i + len(marker)] == marker
    ]
    extended = collections.deque(marker)
    for add_token, offsets in (
        (extended.appendleft, range(-1, -7, -1)),
        (extended.append, range(len(marker), 9)),
    ):
        for offset in offsets:
            neighbors = (x[i + offset] if 0 <= i + offset < len(x) else "" for x, i in matches)
            ((token, count),) = collections.Counter(neighbors).most_common(1)
            if not token or count < 0.97 * len(matches):
                break
            add_token(token)
    return list(extended)


def _is_word(token: str) -> bool:
    return bool(re.fullmatch(r"\w+", token, re.ASCII))


def _join_tokens(tokens: list[str]) -> str:
    pairs = itertools.pairwise(tokens)
    return tokens[0] + "".join(" " * (_is_word(a[-1]) and _is_word(b[0])) + b for a, b in pairs)


def find_shortcuts(texts: Sequence[str], labels: pd.DataFrame) -> list[Shortcut]:
    """Searches a sample of `texts`. `labels` has one row per text, with NA for a missing label."""
    distinct = pd.Series(texts, dtype=object).drop_duplicates().sample(frac=1, random_state=0)
    sample = distinct[distinct.str.len().cumsum() <= _MAX_SAMPLE_CHARACTERS][:_MAX_SAMPLE_ROWS]
    tokenized = [ngrams.split_tokens(text) for text in sample]
    analyzer = functools.partial(ngrams.generate_ngrams, max_length=3)
    vectorizer = CountVectorizer(analyzer=analyzer, binary=True, min_df=5)
    try:
        occurrences = vectorizer.fit_transform(tokenized).tocsr()
    except ValueError:  # No n-gram reaches `min_df`.
        return []
    vocabulary, is_even = vectorizer.get_feature_names_out(), np.arange(len(sample)) % 2 == 0

    def search_column(column: str, cells: pd.Series) -> Iterator[Shortcut]:
        halves = [half & cells.notna().to_numpy() for half in (is_even, ~is_even)]
        x_train, x_test = (occurrences[half].tocsc() for half in halves)
        for label, count in cells.value_counts().items():
            y_train, y_test = ((cells == label).to_numpy(bool)[half] for half in halves)
            if count < _MIN_CLASS_ROWS or any(y.all() or not y.any() for y in (y_train, y_test)):
                continue
            selected = _select_markers(x_train, y_train)
            y_pred = x_test[:, selected].getnnz(1) > 0
            precision = (y_pred & y_test).sum() / max(y_pred.sum(), 1)
            if min(precision, y_pred[y_test].mean(), (~y_pred[~y_test]).mean()) >= _MIN_SCORE:
                markers = (_extend_marker(vocabulary[i].split(" "), tokenized) for i in selected)
                accuracy = float((y_pred == y_test).mean())
                baseline = float(max(y_test.mean(), 1 - y_test.mean()))
                yield Shortcut(column, label, list(map(_join_tokens, markers)), accuracy, baseline)

    columns = labels.iloc[sample.index].items()
    return [shortcut for column, cells in columns for shortcut in search_column(column, cells)]


def _escape_token(token: str) -> str:
    return re.sub(r"[!-/:-@\[-^`{-~]", r"\\\g<0>", token)


def _build_patterns(shortcuts: Sequence[Shortcut]) -> list[str]:
    """Generalizes markers with the same delimiters, such as `[a]` and `[b]`, to any `[...]`."""
    markers = dict.fromkeys(tuple(ngrams.split_tokens(y)) for x in shortcuts for y in x.markers)
    delimiter_counts = collections.Counter(
        (x[0], x[-1]) for x in markers if len(x) > 2 and not (x[0].isalnum() or x[-1].isalnum())
    )
    delimiters = [map(_escape_token, pair) for pair, count in delimiter_counts.items() if count > 1]
    patterns = [f"{left}[^{left}{right}]{{1,20}}{right}" for left, right in delimiters]
    for tokens in markers:
        if delimiter_counts[tokens[0], tokens[-1]] < 2:
            left, right = (r"\b" * _is_word(x) for x in (tokens[0][0], tokens[-1][-1]))
            patterns.append(left + r"\s*".join(map(_escape_token, tokens)) + right)
    return [f"(?i:{pattern})" for pattern in patterns]


def build_mask_pattern(
    texts: Sequence[str], labels: pd.DataFrame, shortcuts: list[Shortcut]
) -> str:
    """Returns an RE2 pattern for `shortcuts`, and for those that appear once they are masked."""
    patterns: list[str] = []
    for _ in range(_MAX_MASKING_ROUNDS):
        if not shortcuts:
            break
        patterns += _build_patterns(shortcuts)
        shortcuts = find_shortcuts(ngrams.mask_pattern(texts, "|".join(patterns)), labels)
    return "|".join(dict.fromkeys(patterns))
