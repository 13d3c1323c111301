"""Predicts any number of rows in length-sorted batches, and restores their order."""

import concurrent.futures
import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_sentiment.core.devices import count_cores
from tf_sentiment.core.errors import UserError
from tf_sentiment.tasks.task import Predictions
from tf_sentiment.text.preprocessor import Tensors

# About 1,000 tokens of English or 1,500 of Chinese, counting padding.
BYTES_PER_BATCH = 4500
INT8_BYTES_PER_BATCH = 1200  # Its faster multiplications gain more from staying in the cache.
SPECIAL_TOKEN_BYTES = 16
_MIN_BYTES_PER_BATCH = 300  # A request is divided among the cores down to this size.
# Several batches run at once on an accelerator, so that it does not wait for the tokenizer.
_ACCELERATED_BYTES_PER_BATCH, _ACCELERATED_THREADS = 64_000, 4
_THREAD_NAME = "prediction_batch"
_decode_strings = np.frompyfunc(bytes.decode, 1, 1)


@functools.cache
def _get_thread_pool(thread_count: int) -> concurrent.futures.ThreadPoolExecutor:
    """The threads persist, since oneDNN caches its primitives in each."""
    return concurrent.futures.ThreadPoolExecutor(thread_count, _THREAD_NAME)


def _map_in_threads(function: Callable[..., Any], items: list[Any], thread_count: int) -> list[Any]:
    """No call is still running when this returns or raises."""
    if not threading.main_thread().is_alive():  # Python has shut down every pool.
        return list(map(function, items))
    futures = [_get_thread_pool(thread_count).submit(function, x) for x in items]
    try:
        return [future.result() for future in futures]
    finally:
        concurrent.futures.wait([future for future in futures if not future.cancel()])


def is_one_of_several_batches() -> bool:
    """Returns whether other threads are predicting batches of the caller's request."""
    return threading.current_thread().name.startswith(_THREAD_NAME)


def bind_signature(signature: Any) -> Callable[..., Tensors]:
    """Returns `signature` without its argument checks, which take a tenth of a short prediction."""
    names, captures = sorted(signature.structured_input_signature[1]), signature.captured_inputs
    return lambda **inputs: signature._call_flat([inputs[name] for name in names], captures)


def _generate_batches(
    sizes: Sequence[int], max_bytes: int, range_count: int
) -> Iterator[list[int]]:
    """Yields rows by ascending size. No batch spans two of `range_count` equal ranges of bytes."""
    order = np.argsort(sizes, kind="stable").tolist()
    costs = np.add(sizes, SPECIAL_TOKEN_BYTES)[order]
    range_size = max(costs.sum() / range_count, _MIN_BYTES_PER_BATCH)
    range_ids = (costs.cumsum() - costs / 2) // range_size
    batch: list[int] = []
    for index, row in enumerate(order):
        if batch and (
            (len(batch) + 1) * costs[index] > max_bytes or range_ids[index] != range_ids[index - 1]
        ):
            yield batch
            batch = []
        batch.append(row)
    yield batch


def predict_in_batches(
    function: Callable[..., Tensors],
    inputs: Mapping[str, Sequence[str]],
    outputs: Sequence[str] | None = None,
    accelerated: bool = False,
    bytes_per_batch: int = BYTES_PER_BATCH,
) -> Predictions:
    """Returns the named `outputs` of `function`, by default all."""
    # A lone surrogate, which JSON allows, becomes one `?`, which preserves offsets.
    encoded = {key: [x.encode(errors="replace") for x in texts] for key, texts in inputs.items()}
    sizes = [len(text) for text in encoded["text"]]

    def predict_batch(rows: list[int]) -> Predictions:
        with tf.device("CPU"):
            batch = {n: tf.constant([x[r] for r in rows], tf.string) for n, x in encoded.items()}
        tensors = function(**batch)
        arrays = {name: tensors[name].numpy() for name in outputs or tensors}
        return {
            name: (_decode_strings(x) if x.dtype == object else x).tolist()
            for name, x in arrays.items()
        }

    def predict_all(max_bytes: int, thread_count: int) -> Predictions:
        batches = list(_generate_batches(sizes, max_bytes, 1 if accelerated else thread_count))
        # A text over the batch size runs alone, or each thread could need gigabytes.
        limit = max(max_bytes, BYTES_PER_BATCH)
        parallel = [rows for rows in batches if rows and sizes[rows[-1]] < limit]
        if len(parallel) < max(thread_count / 2, 2):  # Each op is then faster on all cores.
            parallel = []
        chunks = _map_in_threads(predict_batch, parallel, thread_count)
        chunks += map(predict_batch, batches[len(parallel) :])
        predictions = concatenate_predictions(chunks)
        indices = np.argsort([row for rows in batches for row in rows]).tolist()
        return {name: [column[i] for i in indices] for name, column in predictions.items()}

    if accelerated:  # Falls back to sequential small batches if the device runs out of memory.
        with contextlib.suppress(tf.errors.ResourceExhaustedError):
            return predict_all(_ACCELERATED_BYTES_PER_BATCH, _ACCELERATED_THREADS)
    # A batch on each core is faster than each op on all cores.
    thread_count = 1 if accelerated or tf.config.get_visible_devices("GPU") else count_cores()
    try:
        return predict_all(bytes_per_batch, thread_count)
    except tf.errors.ResourceExhaustedError as error:
        raise UserError(
            "The device ran out of memory while predicting. Free its memory, or set "
            "CUDA_VISIBLE_DEVICES=-1 to use the CPU."
        ) from error


def concatenate_predictions(chunks: Iterable[Predictions]) -> Predictions:
    predictions: Predictions = {}
    for chunk in chunks:
        for name, column in chunk.items():
            predictions.setdefault(name, []).extend(column)
    return predictions
