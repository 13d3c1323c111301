"""Expands a checkpoint's bucketed relative positions to one row for each offset i - j."""

import numpy as np

_MPNET_BUCKET_COUNT, _MPNET_MAX_DISTANCE = 32, 128  # Hugging Face's code ignores the config's.


def expand_mpnet_biases(biases: np.ndarray, max_offset: int) -> np.ndarray:
    """Each direction has half of the buckets, of which half are exact and half logarithmic."""
    offsets, exact_count = np.arange(-max_offset, max_offset + 1), _MPNET_BUCKET_COUNT // 4
    distances = np.abs(offsets)
    fractions = np.log2(np.maximum(distances, 1) / exact_count)
    fractions /= np.log2(_MPNET_MAX_DISTANCE / exact_count)
    log_buckets = exact_count + np.minimum((fractions * exact_count).astype(int), exact_count - 1)
    buckets = np.where(distances < exact_count, distances, log_buckets)
    return biases[buckets + 2 * exact_count * (offsets < 0)]


def expand_deberta_embeddings(embeddings: np.ndarray, max_offset: int) -> np.ndarray:
    """The first half of `embeddings` has the negative offsets. Far buckets are logarithmic."""
    offsets, bucket_count = np.arange(-max_offset, max_offset + 1), len(embeddings) // 2
    distances, exact_count = np.abs(offsets), bucket_count // 2
    fractions = np.log(np.maximum(distances, 1) / exact_count)
    fractions /= np.log((max_offset - 1) / exact_count)
    log_buckets = exact_count + np.ceil(fractions * (exact_count - 1)).astype(int)
    buckets = np.sign(offsets) * np.where(distances <= exact_count, distances, log_buckets)
    return embeddings[np.clip(buckets + bucket_count, 0, len(embeddings) - 1)]
