"""The step counts and the learning rate schedule of a run."""

import math

from tf_sentiment.settings import TrainerSettings


class Schedule:
    """Converts settings to step counts, for a training set of `row_count` rows."""

    def __init__(self, settings: TrainerSettings, row_count: int) -> None:
        self._settings, self.batch_size, self.seed = settings, settings.batch_size, settings.seed
        self.steps_per_epoch = math.ceil(row_count / settings.batch_size)
        self.total_steps = settings.max_steps or (settings.epochs or 1) * self.steps_per_epoch
        self.validation_steps = settings.validation_steps or math.ceil(
            settings.validation_epochs * self.steps_per_epoch
        )
        checkpoint_steps = settings.checkpoint_steps or self.total_steps
        # A call to the device ends at each multiple of these.
        self.intervals = self.total_steps, self.validation_steps, checkpoint_steps

    def compute_learning_rate_multiplier(self, step: int) -> float:
        """Returns the fraction of the peak learning rate at `step`, from 1. It is never zero."""
        warmup_steps = round(self._settings.warmup * self.total_steps)
        if step <= warmup_steps:
            return step / warmup_steps
        if self._settings.schedule == "linear":
            return (self.total_steps - step + 1) / (self.total_steps - warmup_steps)
        return 1.0
