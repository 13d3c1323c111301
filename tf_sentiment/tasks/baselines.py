"""Each task's trivial baseline, and the features and targets of its linear baseline.

Feature strings are hashed into `baselines.npz`, so they are part of the stored format.
"""

import abc
import functools
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from tf_sentiment.datasets import ngrams
from tf_sentiment.datasets.table import Table
from tf_sentiment.tasks.classification import ClassificationTask
from tf_sentiment.tasks.schemas.base import Inputs
from tf_sentiment.tasks.span import SpanTask
from tf_sentiment.tasks.task import Predictions, Task


class TaskBaseline(abc.ABC):
    """Casts a task as classification of samples, which are rows or their words."""

    TRIVIAL_NAME: ClassVar[str]  # Completes "the ... baseline".
    CLASS_WEIGHT: ClassVar[str | None] = None  # As in scikit-learn.

    def __init__(self, task: Any) -> None:
        self._task = task

    @abc.abstractmethod
    def extract_features(self, inputs: Inputs, mask_pattern: str) -> Iterable[list[str]]:
        """Returns each sample's features. The model does not see `mask_pattern`."""

    @abc.abstractmethod
    def get_targets(self, table: Table) -> tuple[np.ndarray, int]:
        """Returns class ids as `[sample, label column]`, with -1 for none, and the class count."""

    @abc.abstractmethod
    def decode_margins(self, inputs: Inputs, margins: np.ndarray) -> Predictions:
        """Converts `[sample, label column, class]` to the predictions that scoring needs."""

    @abc.abstractmethod
    def predict_trivially(self, inputs: Inputs, class_counts: np.ndarray) -> Predictions:
        """`class_counts` is the training split's `[label column, class]`."""


@functools.singledispatch
def get_baseline(task: Task) -> TaskBaseline:
    raise TypeError(f"Register a TaskBaseline for {type(task).__name__} with get_baseline.")


@get_baseline.register(ClassificationTask)
class ClassificationBaseline(TaskBaseline):
    TRIVIAL_NAME = "majority-class"
    CLASS_WEIGHT = "balanced"  # Macro F1 weights a rare class as much as a frequent one.

    def extract_features(self, inputs: Inputs, mask_pattern: str) -> Iterable[list[str]]:
        texts = ngrams.mask_pattern(inputs["text"], mask_pattern)
        return (ngrams.generate_ngrams(ngrams.split_tokens(text), 2) for text in texts)

    def get_targets(self, table: Table) -> tuple[np.ndarray, int]:
        return self._task.schema.get_class_ids(table), len(self._task.labels)

    def decode_margins(self, inputs: Inputs, margins: np.ndarray) -> Predictions:
        labels = np.array(self._task.labels, object)[margins.argmax(-1)]
        return {self._task.OUTPUT_NAMES[0]: labels.tolist()}

    def predict_trivially(self, inputs: Inputs, class_counts: np.ndarray) -> Predictions:
        return self.decode_margins(inputs, np.tile(class_counts, (len(inputs["text"]), 1, 1)))


@get_baseline.register(SpanTask)
class SpanBaseline(TaskBaseline):
    """Classifies each word as inside or outside, and predicts the span with the largest margin."""

    TRIVIAL_NAME = "whole-text"

    def extract_features(self, inputs: Inputs, mask_pattern: str) -> Iterator[list[str]]:
        for text, sentiment in zip(inputs["text"], inputs["sentiment"], strict=True):
            words = ["", *text.lower().split(), ""]
            for index in range(1, len(words) - 1):
                context = f"<{words[index - 1]}", f">{words[index + 1]}"
                position = f"at {min(index, 6)}", f"of {min(len(words), 24) // 3}", "any word"
                features = *ngrams.split_tokens(words[index]), *context, *position
                yield [f"{sentiment} {feature}" for feature in features]

    def get_targets(self, table: Table) -> tuple[np.ndarray, int]:
        targets: list[bool] = []
        for text, span in self._task.schema.list_texts_and_spans(table):
            first = len(f"{text[: text.find(span.strip())]}x".split()) - 1
            inside = range(first, first + len(span.split()))
            targets += (index in inside for index in range(len(text.split())))
        return np.array(targets, int)[:, None], 2

    def decode_margins(self, inputs: Inputs, margins: np.ndarray) -> Predictions:
        splits = np.cumsum([len(text.split()) for text in inputs["text"]])[:-1]
        rows = np.split(margins[:, 0, 1] - margins[:, 0, 0], splits)
        return {"selected_text": list(map(find_max_sum_span, inputs["text"], rows))}

    def predict_trivially(self, inputs: Inputs, class_counts: np.ndarray) -> Predictions:
        return {"selected_text": inputs["text"]}


def find_max_sum_span(text: str, margins: np.ndarray) -> str:
    """Returns the consecutive words of `text` whose `margins` have the largest sum."""
    if not len(margins):
        return ""
    prefix_sums = np.cumsum(margins) - margins
    last = int((prefix_sums + margins - np.minimum.accumulate(prefix_sums)).argmax())
    return " ".join(text.split()[int(prefix_sums[: last + 1].argmin()) : last + 1])
