"""Scores the validation rows during training, with each worker predicting one shard."""

from collections.abc import Callable

from tf_sentiment.datasets.table import Table
from tf_sentiment.tasks.schemas.base import Inputs
from tf_sentiment.tasks.task import Predictions, Scores, Task, score_predictions
from tf_sentiment.training.distributed import WorkerGroup


class Validator:
    """`predict` maps raw inputs to predictions, with the model's current weights."""

    def __init__(
        self,
        task: Task,
        table: Table,
        predict: Callable[[Inputs], Predictions],
        workers: WorkerGroup,
    ) -> None:
        self._task, self._table, self._predict, self._workers = task, table, predict, workers
        self._best_score: float | None = None
        self._best_predictions: Predictions = {}

    def predict_table(self, table: Table) -> Predictions:
        rank, world_size = self._workers.rank, self._workers.world_size
        inputs = self._task.schema.get_inputs(table)
        local = self._predict({name: values[rank::world_size] for name, values in inputs.items()})
        predictions: Predictions = {name: [None] * len(table.cells) for name in local}
        for shard_rank, shard in enumerate(self._workers.all_gather_json(local)):
            for name, values in predictions.items():
                values[shard_rank::world_size] = shard[name]
        return predictions

    def validate(self) -> Scores:
        predictions = self.predict_table(self._table)
        scores = score_predictions(self._task, self._table, predictions)
        score = scores[self._task.MONITORED_METRIC]
        if self._best_score is None or score >= self._best_score:
            self._best_score, self._best_predictions = score, predictions
        return scores

    def get_best_predictions(self, best_score: float | None) -> Predictions:
        """The model must hold its best weights, since a resumed run may have no cached result."""
        is_cached = self._best_predictions and self._best_score == best_score
        return self._best_predictions if is_cached else self.predict_table(self._table)
