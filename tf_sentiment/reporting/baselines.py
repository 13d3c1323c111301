"""Fits, saves and runs the trivial and linear baselines that a model is compared with."""

import dataclasses
import io
import itertools
import warnings
import zipfile
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction import FeatureHasher
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import UserError, summarize_error
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.serialization import deserialize, serialize, stored
from tf_sentiment.datasets.table import Table
from tf_sentiment.tasks.baselines import get_baseline
from tf_sentiment.tasks.schemas.base import Inputs
from tf_sentiment.tasks.task import Predictions, Task

_BUCKETS = 2**22
_MAX_WEIGHTS = 10_000_000


def _count_features(task: Task, inputs: Inputs, mask_pattern: str) -> Any:
    """Features are hashed, so the saved baseline contains no training text."""
    hasher = FeatureHasher(_BUCKETS, input_type="string", alternate_sign=False, dtype=np.float32)
    samples = get_baseline(task).extract_features(inputs, mask_pattern)
    return hasher.transform(itertools.chain(samples, [[]]))[:-1]  # It raises for zero samples.


def _compute_tf_idf(term_counts: Any, feature_ids: np.ndarray, idf: np.ndarray) -> Any:
    matrix = term_counts[:, feature_ids]
    matrix.data = (1 + np.log(matrix.data)) * idf[matrix.indices]
    return normalize(matrix) if matrix.nnz else matrix


def _count_classes(targets: np.ndarray, class_count: int) -> np.ndarray:
    return np.stack([np.bincount(x[x >= 0], minlength=class_count) for x in targets.T])


def predict_without_training(task: Task, table: Table) -> dict[str, Predictions]:
    """Returns the trivial baseline of a run that has no training rows, from the scored rows."""
    baseline = get_baseline(task)
    counts = _count_classes(*baseline.get_targets(table))
    return {"trivial": baseline.predict_trivially(task.schema.get_inputs(table), counts)}


@dataclasses.dataclass(frozen=True)
class Baselines:
    """The training class counts, and a linear SVM on TF-IDF features for each label column."""

    mask_pattern: np.ndarray = stored("hide")  # The regular expression that the model masks.
    class_counts: np.ndarray = stored("counts")  # [label column, class]
    feature_ids: np.ndarray = stored("features")  # The hash buckets in use.
    idf: np.ndarray = stored("rarity")
    weights: np.ndarray = stored("weights")  # [feature, label column, class]
    biases: np.ndarray = stored("biases")  # [label column, class]

    @classmethod
    def fit(cls, task: Task, train: Table, mask_pattern: str) -> Self:
        baseline = get_baseline(task)
        targets, class_count = baseline.get_targets(train)
        counts = _count_classes(targets, class_count)
        term_counts = _count_features(task, task.schema.get_inputs(train), mask_pattern)
        frequencies = np.bincount(term_counts.indices, minlength=_BUCKETS)  # In documents.
        ids = np.flatnonzero(frequencies >= min(int(frequencies.max()), 2))
        max_features = min(_MAX_WEIGHTS // counts.size, len(ids) if frequencies.max() > 1 else 1)
        ids = ids[np.argsort(-frequencies[ids], kind="stable")[:max_features]]
        ids = np.sort(ids).astype(np.int32)
        idf = (np.log((1 + len(targets)) / (1 + frequencies[ids])) + 1).astype(np.float32)
        features = _compute_tf_idf(term_counts, ids, idf)
        del term_counts

        weights = np.zeros((max_features, *counts.shape), np.float32)
        biases = np.where(counts > 0, 0.0, -np.inf)
        class_weight = baseline.CLASS_WEIGHT
        for column, class_ids in enumerate(targets.T):
            classes = np.flatnonzero(counts[column])
            if len(classes) < 2:
                continue
            svm = LinearSVC(C=0.5, class_weight=class_weight, dual=True, tol=1e-2, random_state=0)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                svm.fit(features[class_ids >= 0], class_ids[class_ids >= 0])
            classes = classes[-len(svm.coef_) :]  # A binary SVM scores only its second class.
            weights[:, column, classes], biases[column, classes] = svm.coef_.T, svm.intercept_
        return cls(np.array(mask_pattern), counts, ids, idf, weights, biases)

    def compute_margins(self, task: Task, inputs: Inputs) -> np.ndarray:
        """Returns the SVMs' `[sample, label column, class]` outputs."""
        term_counts = _count_features(task, inputs, str(self.mask_pattern))
        features = _compute_tf_idf(term_counts, self.feature_ids, self.idf)
        margins = features @ self.weights.reshape(len(self.idf), -1) + self.biases.ravel()
        return margins.reshape(-1, *self.biases.shape)

    def predict(self, task: Task, table: Table) -> dict[str, Predictions]:
        baseline, inputs = get_baseline(task), task.schema.get_inputs(table)
        return {
            "trivial": baseline.predict_trivially(inputs, self.class_counts),
            "linear": baseline.decode_margins(inputs, self.compute_margins(task, inputs)),
        }

    def save(self, path: StoragePath) -> None:
        with filesystem.atomic_file(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, **serialize(self))

    @classmethod
    def load(cls, path: StoragePath) -> Self | None:
        if not path.exists():
            return None
        try:
            return deserialize(cls, np.load(io.BytesIO(path.read_bytes())))
        except (zipfile.BadZipFile, EOFError, TypeError, ValueError) as error:
            raise UserError(
                f"{path} is truncated or corrupt ({summarize_error(error)}). Copy it again, or "
                "delete it to evaluate without baselines."
            ) from error
