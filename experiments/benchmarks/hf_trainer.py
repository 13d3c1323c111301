"""The reference for training: Hugging Face's Trainer, in equal precision and batched by length.

Its time excludes loading, tokenization and checkpoints.
"""

import contextlib
import math
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
import transformers
from scipy import stats
from transformers.trainer_pt_utils import LengthGroupedSampler
from transformers.trainer_utils import get_last_checkpoint

from experiments.benchmarks.processes import Result, summarize_timing

_CHECKPOINT_STEPS = 50
_PADDING_MULTIPLES = {None: None, "default": 8, "reduce-overhead": 32}  # By compile mode.
_SPIN_WAIT_SECONDS = 0.05  # Idle threads busy-wait for about this long.
_MAX_SMALL_ENCODER_SIZE, _SMALL_ENCODER_LEARNING_RATE = 3e6, 1e-4  # Layers times hidden size².


def _sample_batches(rows: list[Any], steps: int, size: int) -> list[Any]:
    """Returns the rows of `steps` of the Trainer's batches, at evenly spaced length quantiles.

    Its first steps are not representative, since it starts with its longest rows.
    """
    lengths = [len(row["input_ids"]) for row in rows]
    order = list(LengthGroupedSampler(size, lengths=lengths))
    starts = range(0, max(len(order) - size, 0) + 1, size)
    batches = [order[start : start + size] for start in starts]
    batches.sort(key=lambda batch: max(lengths[row] for row in batch))
    sampled = [batches[int((step + 0.5) * len(batches) / steps)] for step in range(steps)]
    return [rows[row] for batch in reversed(sampled) for row in batch]


class _Clock(transformers.TrainerCallback, transformers.trainer_callback.ExportableState):
    """Counts the seconds of the steps. A checkpoint holds them, for a resumed run."""

    def __init__(self, seconds: float = 0.0) -> None:
        self.seconds, self._start = seconds, time.perf_counter()

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._start = time.perf_counter()

    on_save = on_train_begin

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds += time.perf_counter() - self._start
        self._start = time.perf_counter()

    def state(self) -> dict[str, Any]:
        return {"args": {"seconds": self.seconds}, "attributes": {}}


class _EpochTimer(transformers.TrainerCallback):
    """Times the last epoch, by which `torch.compile` has seen every shape."""

    seconds = 0.0  # A finished run that is resumed has no epoch left.

    def _read_clock(self) -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self._start = self._read_clock()

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        self.seconds = self._read_clock() - self._start


class _SampledStepClock(_Clock):
    """Excludes the first step, whose warm-up a full run amortizes. See `Interleaving`."""

    def __init__(self, pipe: Connection | None = None) -> None:
        super().__init__()
        self._pipe = pipe
        self.step_seconds: list[float] = []

    def on_step_end(self, arguments: Any, state: Any, *_: Any, **__: Any) -> None:
        if state.global_step > 1:
            previous_seconds = self.seconds
            super().on_step_end()
            self.step_seconds.append(self.seconds - previous_seconds)
        if self._pipe:
            time.sleep(_SPIN_WAIT_SECONDS)
            self._pipe.send(None)
            if state.global_step < state.max_steps:
                self._pipe.recv()
        self.on_train_begin()


def compute_projection_interval(projection: float, step_seconds: list[float]) -> list[float]:
    """Returns the 95% interval of a time that is proportional to the mean of `step_seconds`.

    The steps are a systematic sample in order of length, so their variance is estimated from
    successive differences. Their plain variance would count the trend in length as noise.
    """
    count = len(step_seconds)
    standard_error = math.sqrt(np.mean(np.diff(step_seconds) ** 2) / 2 / count)
    margin = stats.t.ppf(0.975, count - 1) * standard_error / np.mean(step_seconds)
    return [round(float(projection * x), 2) for x in (max(1 - margin, 0), 1 + margin)]


def run_trainer(
    model: Any,
    tokenizer: Any,
    rows: list[Any],
    *,
    epochs: int,
    steps: int | None,
    precision: str,
    batch_size: int = 32,
    micro_batch_count: int = 1,
    learning_rate: float | None = None,
    base_learning_rate: float = 3e-5,
    seed: int = 1,
    loss: Any = None,
    output_directory: str = "",
    pipe: Connection | None = None,
    compile_mode: str | None = None,
) -> Result:
    """With `steps`, trains for only that many, and projects the seconds from their throughput.

    With `output_directory`, writes checkpoints there and resumes from them. `learning_rate`
    defaults to `base_learning_rate`, or to a higher one for a small encoder.
    """
    if learning_rate is None:
        size = model.config.num_hidden_layers * model.config.hidden_size**2
        is_small = size <= _MAX_SMALL_ENCODER_SIZE
        learning_rate = _SMALL_ENCODER_LEARNING_RATE if is_small else base_learning_rate
    timed_rows, passes, micro_batch_size = rows, epochs, batch_size // micro_batch_count
    if steps:
        timed_rows, passes = _sample_batches(rows, steps * micro_batch_count, micro_batch_size), 1
    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            output_directory or scratch,
            num_train_epochs=passes,
            per_device_train_batch_size=micro_batch_size,
            gradient_accumulation_steps=micro_batch_count,
            learning_rate=learning_rate,
            warmup_steps=0.1,
            seed=seed,
            bf16=precision == "bfloat16",
            fp16=precision == "float16",
            use_cpu=not torch.cuda.is_available(),
            train_sampling_strategy="sequential" if steps else "group_by_length",
            save_strategy="steps" if output_directory else "no",
            save_steps=_CHECKPOINT_STEPS,
            save_total_limit=1,
            restore_callback_states_from_checkpoint=True,
            logging_strategy="no",
            logging_nan_inf_filter=False,  # It waits for the device at every step.
            torch_compile_mode=compile_mode,
            report_to="none",
        )
        trainer = transformers.Trainer(
            model,
            arguments,
            train_dataset=timed_rows[:batch_size] + timed_rows if steps else timed_rows,
            processing_class=tokenizer,
            compute_loss_func=loss,
            data_collator=transformers.DataCollatorWithPadding(
                tokenizer, pad_to_multiple_of=_PADDING_MULTIPLES.get(compile_mode)
            ),
            callbacks=[_SampledStepClock(pipe) if steps else _Clock(), _EpochTimer()],
        )
        with contextlib.redirect_stdout(sys.stderr):
            trainer.train(resume_from_checkpoint=get_last_checkpoint(arguments.output_dir))
    clock, epoch_seconds = trainer.pop_callback(_Clock), trainer.pop_callback(_EpochTimer).seconds
    result = summarize_timing(len(rows), epochs, len(timed_rows) * passes / clock.seconds, steps)
    if steps:
        interval = compute_projection_interval(result["train_seconds"], clock.step_seconds)
        result["train_seconds_interval"] = interval
    elif epoch_seconds:
        result["steady_rows_per_second"] = len(rows) / epoch_seconds
    return result | {"epochs": epochs, "learning_rate": learning_rate, "precision": precision}
