"""Converts attention over tokens to spans of the original text."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf_sentiment.core.errors import UserError
from tf_sentiment.tasks.span_labels import Span
from tf_sentiment.tasks.task import Predictions

NO_ATTENTION_MESSAGE = (
    "This model has no attention to give as evidence. Omit --evidence, or train with a --head that "
    "has attention."
)
_MAX_SPANS, _TARGET_CUMULATIVE_WEIGHT, _MAX_WORD_FRACTION = 3, 0.6, 0.25

TextSpan = dict[str, Any]  # `text`, `start` and `end`.
WordWeights = dict[Span, float]  # Attention weights by word, in text order.


def compute_word_weights(
    weights: Sequence[float], starts: Sequence[int], ends: Sequence[int]
) -> WordWeights:
    """Sums the tokens' `weights` by word, and normalizes them.

    `starts` and `ends` locate each token's word. Overlapping words are merged, and special tokens,
    whose words are empty, are ignored.
    """
    words: list[list[Any]] = []
    for weight, start, end in zip(weights, starts, ends, strict=True):
        if end > start and words and start < words[-1][1]:
            words[-1][1:] = max(end, words[-1][1]), words[-1][2] + weight
        elif end > start:
            words.append([start, end, weight])
    total = sum(weight for *_, weight in words) or 1.0
    return {(start, end): weight / total for start, end, weight in words}


def _find_top_ranges(words: WordWeights) -> list[range]:
    """Groups the top words' indices into consecutive ranges, by descending total weight."""
    weights = np.asarray(list(words.values()))
    order = np.argsort(-weights, kind="stable")
    count = np.searchsorted(np.cumsum(weights[order]), _TARGET_CUMULATIVE_WEIGHT) + 1
    indices = np.sort(order[: max(1, min(count, int(_MAX_WORD_FRACTION * len(weights))))])
    groups = [x for x in np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1) if len(x)]
    groups.sort(key=lambda group: -weights[group].sum())
    return [range(group[0], group[-1] + 1) for group in groups[:_MAX_SPANS]]


def extract_evidence(text: str, words: WordWeights) -> list[TextSpan]:
    spans, weights, evidence = list(words), list(words.values()), []
    for indices in _find_top_ranges(words):
        start, end = spans[indices[0]][0], spans[indices[-1]][1]
        weight = round(sum(weights[index] for index in indices), 4)
        evidence.append({"text": text[start:end], "start": start, "end": end, "weight": weight})
    return evidence


def extract_highlights(text: str, columns: Sequence[WordWeights]) -> list[list[TextSpan]]:
    """Returns each label column's evidence among the words that are not stop words."""
    # Imported here, because scikit-learn and jieba are slow to load and only reports need them.
    from tf_sentiment.text.stop_words import find_content_words

    content_words, has_content, starts, ends = find_content_words(text), [], [], []
    for start, end in columns[0]:  # Every column has the same words.
        # An ideograph expands to its whole Chinese word.
        spans = list(filter(None, content_words[start:end]))
        has_content.append(bool(spans))
        starts.append(min(start, spans[0][0]) if spans else start)
        ends.append(max(end, spans[-1][1]) if spans else end)
    highlights = []
    for words in columns:
        weights = [x * y for x, y in zip(words.values(), has_content, strict=True)]
        merged = compute_word_weights(weights, starts, ends) if any(weights) else {}
        highlights.append(extract_evidence(text, merged))
    return highlights


def delete_evidence(text: str, words: WordWeights, generator: np.random.Generator) -> list[str]:
    """Returns `text` without its evidence, and without random spans of the same word counts."""
    spans, ranges = list(words), _find_top_ranges(words)
    # Shuffling the ranges as blocks among the other words keeps them from overlapping.
    block_sizes = [*map(len, ranges), *[0] * (len(spans) - sum(map(len, ranges)))]
    random_ranges, position = [], 0
    for size in generator.permutation(block_sizes).tolist():
        random_ranges += [range(position, position + size)] if size else []
        position += size or 1

    def delete_ranges(deleted: list[range]) -> str:
        result = text
        for indices in sorted(deleted, key=lambda x: -x.start):
            result = result[: spans[indices[0]][0]] + " " + result[spans[indices[-1]][1] :]
        return result

    return [delete_ranges(ranges), delete_ranges(random_ranges)]


def list_word_weights(predictions: Predictions) -> list[list[WordWeights]]:
    """Returns each word's attention weight, by row and label column."""
    if "attention" not in predictions:
        raise UserError(NO_ATTENTION_MESSAGE)
    rows = zip(*(predictions[x] for x in ("attention", "word_starts", "word_ends")), strict=True)
    return [
        [compute_word_weights(x, starts, ends) for x in np.atleast_2d(attention).tolist()]
        for attention, starts, ends in rows
    ]


def score_evidence(
    texts: list[str], predictions: Predictions, predict: Callable[[list[str]], Predictions]
) -> dict[str, float]:
    """Measures how deleting the evidence changes polarity predictions, against random deletion."""
    generator = np.random.default_rng(0)
    rows = zip(texts, list_word_weights(predictions), strict=True)
    pairs = [delete_evidence(text, weights, generator) for text, (weights,) in rows]
    before = np.array(predictions["probabilities"])
    predicted_ids, scores, drops = before.argmax(1), {}, []
    for name, edited_texts in zip(("evidence", "random"), zip(*pairs, strict=True), strict=True):
        after = np.array(predict(list(edited_texts))["probabilities"])
        drops.append((before - after)[np.arange(len(texts)), predicted_ids])
        scores[f"probability_drop_{name}"] = float(drops[-1].mean())
        scores[f"labels_changed_{name}"] = float(np.mean(after.argmax(1) != predicted_ids))
    standard_error = float(np.std(drops[0] - drops[1]) / len(texts) ** 0.5)
    return scores | {"drop_difference_standard_error": standard_error}
