"""Seeded property tests of the plan that compiled training follows."""

import numpy as np
import pytest
import tensorflow as tf

from tf_sentiment.encoders import sliding_window
from tf_sentiment.settings import TrainerSettings
from tf_sentiment.training.batching import FixedShapeBatchLoader
from tf_sentiment.training.schedule import Schedule


def create_batches(lengths, batch_size, replicas=1, token_budget=10**6, max_length=512):
    token_ids = tf.RaggedTensor.from_row_lengths(
        np.ones(lengths.sum(), np.int32), lengths.astype(np.int32)
    )
    examples = {"token_ids": token_ids, "segment_ids": 0 * token_ids, "row": range(len(lengths))}
    schedule = Schedule(TrainerSettings(batch_size=batch_size), len(lengths))
    return FixedShapeBatchLoader(examples, schedule, replicas, token_budget, max_length)


def get_epoch(batches, epoch):
    step_count = batches._schedule.steps_per_epoch
    return [batches.get_batch(epoch * step_count + index) for index in range(step_count)]


def get_rows(batch):
    return sorted(row for shards in batch.micro_batches for shard in shards for row in shard)


def count_computed_tokens(batches):
    return sum(x.shape.token_count * len(x.micro_batches) for x in get_epoch(batches, 0))


@pytest.mark.parametrize("seed", range(25))
def test_every_row_is_loaded_once_with_every_token(seed):
    random = np.random.default_rng(seed)
    lengths = 2 + random.lognormal(2.5, 1, random.integers(1, 60)).astype(int)
    replicas, max_length = random.integers(1, 4), int(random.integers(8, 64))
    batch_size, token_budget = int(random.integers(1, 20)), random.integers(1, 400)
    batches = create_batches(lengths, batch_size, replicas, token_budget, max_length)
    assert len(batches.groups) <= 2

    loaded_rows = []
    for batch in get_epoch(batches, 1):
        iterations, total_weight = len(batch.micro_batches) + 1, 0
        for replica in range(replicas):
            arrays = batches.load_batches([batch], iterations, replica)
            total_weight += arrays["weight"].sum()
            loaded_rows += list(arrays["row"][arrays["weight"] > 0])
            for index in range(iterations):
                shard = {name: x[index] for name, x in arrays.items()}
                mask = shard["padding_mask"]
                source, occupied = sliding_window.split_windows(
                    mask, shard["segment_ids"], max_length, shard["window_layout"]
                )
                expected = np.flatnonzero(mask & (shard["weight"] > 0)[:, None])
                assert set(source[occupied].numpy()) == set(expected)
                assert occupied.numpy().sum() <= batch.shape.token_count <= occupied.numpy().size
        assert total_weight == pytest.approx(1) and batch.row_count <= batch_size
    assert sorted(loaded_rows) == list(range(len(lengths)))


def test_batches_depend_on_epoch_but_not_on_replicas_or_budget():
    lengths = np.random.default_rng(0).integers(5, 60, 500)
    single, sharded = create_batches(lengths, 30), create_batches(lengths, 30, 8, token_budget=70)
    first_epoch = list(map(get_rows, get_epoch(single, 0)))
    assert first_epoch == list(map(get_rows, get_epoch(sharded, 0)))
    assert not any(get_rows(batch) in first_epoch for batch in get_epoch(single, 1))


@pytest.mark.parametrize(
    ("median", "sigma", "batch_size"), [(20, 0.4, 32), (70, 0.7, 32), (270, 0.4, 8)]
)
def test_single_shape_has_little_padding(median, sigma, batch_size):
    lengths = 2 + np.random.default_rng(0).lognormal(np.log(median), sigma, 3000).astype(int)
    batches = create_batches(lengths, batch_size)
    assert len(batches.groups) == 1
    assert count_computed_tokens(batches) < 1.15 * lengths.sum()


def test_length_outlier_gets_second_shape():
    lengths = np.append(np.random.default_rng(0).integers(10, 40, 5000), 8000)
    batches = create_batches(lengths, 32)
    assert [(x.shape.length, len(x.steps)) for x in batches.groups] == [(8000, 1), (48, 156)]
    assert count_computed_tokens(batches) < 1.1 * lengths.sum()


def test_unpacked_encoder_gets_two_lengths():
    lengths = 2 + np.random.default_rng(0).lognormal(5, 0.5, 3000).astype(int)
    batches = create_batches(lengths, 32, max_length=None)
    assert len(batches.groups) == 2
    assert count_computed_tokens(batches) < 0.5 * len(lengths) * lengths.max()
