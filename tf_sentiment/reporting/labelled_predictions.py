"""One system's predictions for labelled rows, and what is derived from them."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd

from tf_sentiment.datasets.near_duplicates import hash_canonical_texts
from tf_sentiment.datasets.table import Table
from tf_sentiment.reporting import bootstrap
from tf_sentiment.tasks.formatters import get_formatter
from tf_sentiment.tasks.task import Predictions, Scores, Task, score_statistics


@dataclasses.dataclass(frozen=True)
class LabelledPredictions:
    task: Task
    table: Table
    predictions: Predictions
    has_teacher_labels: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def texts(self) -> pd.Series:
        return self.table.cells[self.task.schema.columns["text"]]

    @functools.cached_property
    def _statistics(self) -> Any:
        return self.task.compute_sufficient_statistics(self.table, self.predictions)

    @functools.cached_property
    def scores(self) -> Scores:
        return self.compute_scores()

    @functools.cached_property
    def scored_frame(self) -> pd.DataFrame:
        return get_formatter(self.task).to_scored_frame(self.table, self.predictions)

    def compute_scores(self, mask: np.ndarray | None = None) -> Scores:
        """Returns the metrics of the rows that `mask` selects, by default all."""
        statistics = self._statistics if mask is None else self._statistics[mask]
        return score_statistics(self.task, statistics)

    def bootstrap_metrics(self, group_ids: pd.Series | None = None) -> Scores:
        """Returns each metric's bootstrap samples. `group_ids` defaults to the texts' hashes."""
        group_ids = hash_canonical_texts(self.texts) if group_ids is None else group_ids
        return bootstrap.bootstrap_metrics(self.task, self._statistics, group_ids)


@dataclasses.dataclass(frozen=True)
class OutOfFoldPredictions(LabelledPredictions):
    """Each row's prediction comes from a model, and `baselines`, that did not train on it."""

    fold_count: int
    baselines: dict[str, Predictions]
