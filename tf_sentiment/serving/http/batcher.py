"""Runs concurrent requests in shared batches, on one worker thread.

There is no waiting window: the requests that arrive while one batch runs form the next. Only the
event loop's thread reads or writes the queue, so it needs no lock.
"""

import asyncio
import collections
import concurrent.futures
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from tf_sentiment.serving.batching import SPECIAL_TOKEN_BYTES
from tf_sentiment.tasks.schemas.base import Inputs
from tf_sentiment.tasks.task import Predictions

PredictFunction = Callable[[Inputs, bool], Predictions]  # The second argument is `detailed`.


@dataclasses.dataclass(eq=False)
class _Job:
    """One request. The rows before `next_row` have been assigned to batches."""

    predict: PredictFunction
    inputs: Inputs
    detailed: bool
    future: asyncio.Future[Predictions]
    predictions: Predictions = dataclasses.field(default_factory=dict)
    next_row: int = 0


class _Chunk(NamedTuple):
    job: _Job
    start: int
    stop: int


def _predict_chunks(chunks: list[_Chunk]) -> list[Predictions | Exception]:
    """Returns each chunk's result. If the batch fails, each chunk runs alone."""
    first = chunks[0].job
    inputs = {
        name: [x for job, start, stop in chunks for x in job.inputs[name][start:stop]]
        for name in first.inputs
    }
    try:
        predictions = first.predict(inputs, first.detailed)
    except Exception as error:
        return [error] if len(chunks) == 1 else [_predict_chunks([x])[0] for x in chunks]
    results: list[Predictions | Exception] = []
    offset = 0
    for _, start, stop in chunks:
        rows = slice(offset, offset := offset + stop - start)
        results.append({name: column[rows] for name, column in predictions.items()})
    return results


class Batcher:
    """Serves jobs round-robin, in batches of up to `max_batch_bytes` or else of one row."""

    def __init__(self, max_batch_bytes: int) -> None:
        self._max_batch_bytes = max_batch_bytes
        self._jobs: collections.OrderedDict[_Job, None] = collections.OrderedDict()
        self._executor = concurrent.futures.ThreadPoolExecutor(1, "predict")
        self._task: asyncio.Task[None] | None = None

    def submit(
        self, predict: PredictFunction, inputs: Inputs, detailed: bool
    ) -> asyncio.Future[Predictions]:
        """Queues one or more rows. Cancelling the result drops those that have not started."""
        job = _Job(predict, inputs, detailed, asyncio.get_running_loop().create_future())
        job.future.add_done_callback(lambda _: self._jobs.pop(job, None))
        self._jobs[job] = None
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._run_batches())
        return job.future

    def _take_batch(self) -> list[_Chunk]:
        first, capacity = next(iter(self._jobs)), self._max_batch_bytes
        chunks: list[_Chunk] = []
        # A `detailed` output is padded, so in a shared batch it would depend on other requests.
        for job in [first] if first.detailed else self._jobs:
            if (job.predict, job.detailed) != (first.predict, first.detailed):
                continue
            texts, start = job.inputs["text"], job.next_row
            while job.next_row < len(texts):
                size = len(texts[job.next_row].encode()) + SPECIAL_TOKEN_BYTES
                if size > capacity and capacity < self._max_batch_bytes:
                    break
                capacity -= size
                job.next_row += 1
            if job.next_row > start:
                chunks.append(_Chunk(job, start, job.next_row))
            if job.next_row < len(texts):
                break
        return chunks

    def _record_result(self, chunk: _Chunk, result: Predictions | Exception) -> None:
        job = chunk.job
        self._jobs.pop(job, None)
        if job.future.done():
            return
        if isinstance(result, Exception):
            job.future.set_exception(result)
            return
        for name, column in result.items():
            job.predictions.setdefault(name, []).extend(column)
        if chunk.stop == len(job.inputs["text"]):
            job.future.set_result(job.predictions)
        else:
            self._jobs[job] = None  # Behind the jobs that arrived while its batch ran.

    async def _run_batches(self) -> None:
        loop = asyncio.get_running_loop()
        while self._jobs:
            chunks = self._take_batch()
            results = await loop.run_in_executor(self._executor, _predict_chunks, chunks)
            for chunk, result in zip(chunks, results, strict=True):
                self._record_result(chunk, result)
