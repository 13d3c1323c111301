"""Converts a teacher's `detailed` predictions to a student's soft targets, for each task."""

import functools

import numpy as np
import tensorflow as tf

from tf_sentiment.tasks.span import SpanTask
from tf_sentiment.tasks.task import Examples, Predictions, Task

_MIN_PROBABILITY = 1e-3


@functools.singledispatch
def extract_soft_targets(task: Task, predictions: Predictions) -> Predictions:
    """Returns what is cached of the teacher's predictions, which includes `OUTPUT_NAMES`."""
    return {name: predictions[name] for name in task.OUTPUT_NAMES}


@functools.singledispatch
def add_soft_targets(task: Task, examples: Examples, soft_targets: Predictions) -> Examples:
    """Adds the targets that `compute_loss` mixes in. `soft_targets` has one row per example."""
    return examples | {"soft_targets": tf.constant(soft_targets["probabilities"], tf.float32)}


@extract_soft_targets.register
def _extract_boundaries(task: SpanTask, predictions: Predictions) -> Predictions:
    """Keeps each row's probable starts and ends, as pairs of an offset and a probability."""
    soft_targets = {name: predictions[name] for name in task.OUTPUT_NAMES}
    for key in ("token_start", "token_end"):
        rows = zip(predictions[f"{key}s"], predictions[f"{key}_probabilities"], strict=True)
        soft_targets[key] = [
            [(x, round(p, 4)) for x, p in zip(*row, strict=True) if p > _MIN_PROBABILITY]
            for row in rows
        ]
    return soft_targets


@add_soft_targets.register
def _add_boundaries(task: SpanTask, examples: Examples, soft_targets: Predictions) -> Examples:
    """Assigns each probability to the student's nearest token, since tokenizers differ."""
    starts, ends = examples["starts"].to_list(), examples["ends"].to_list()
    examples = dict(examples)
    for key, target, offsets in (("token_start", "first", starts), ("token_end", "last", ends)):
        rows = [np.zeros(len(row)) for row in offsets]
        for index, pairs in enumerate(soft_targets[key]):
            is_text = np.greater(ends[index], starts[index])
            for offset, probability in pairs:
                distances = np.abs(np.subtract(offsets[index], offset))
                rows[index][np.where(is_text, distances, np.inf).argmin()] += probability
        values = tf.constant(np.concatenate(rows), tf.float32)
        examples[f"{target}_soft_targets"] = examples["starts"].with_values(values)
    return examples
