"""Runs `connect_tpu` against the CPU server at TPU_NAME, and prints where each operation ran.

The cluster connection is real. The resolver, the TPU initializer and the strategy are substitutes.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import tensorflow as tf
import tensorflow_text

from tf_sentiment.training import tpu

REMOTE_CPU = "/job:worker/replica:0/task:0/device:CPU:0"


class RemoteCpuStrategy(tf.distribute.OneDeviceStrategy):
    def __init__(self, resolver):
        super().__init__(REMOTE_CPU)


def create_resolver(tpu_name):
    address = tpu_name.removeprefix("grpc://")
    cluster = tf.train.ClusterSpec({"worker": [address]})
    return tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, address, rpc_layer="grpc")


def get_job(tensor):
    return tf.DeviceSpec.from_string(tensor.device).job


def tokenize_text():
    return tensorflow_text.WhitespaceTokenizer().tokenize(tf.constant(["good day"])).flat_values


def run_operations():
    strategy = tpu.connect_tpu()
    with strategy.scope():
        weight = tf.Variable(1.0)
    train_step = tf.function(
        lambda batch: strategy.run(lambda rows: weight.assign_add(tf.reduce_sum(rows)), (batch,))
    )
    batch = strategy.experimental_distribute_values_from_function(
        lambda context: np.ones(3, np.float32)
    )
    with tpu.get_step_scope(strategy):
        jobs = {"step": get_job(train_step(batch))}

    jobs["eager"] = get_job(tokenize_text())
    jobs["function"] = get_job(tf.function(tokenize_text)())
    tokens = next(iter(tf.data.Dataset.range(1).map(lambda index: tokenize_text())))
    jobs["dataset"] = get_job(tokens)
    with tf.device("CPU"):
        jobs["bare_cpu"] = get_job(tokenize_text())
        exported = tf.Module()
        exported.weight = tf.Variable(weight.numpy())
    jobs["variable"] = get_job(exported.weight)
    tf.saved_model.save(exported, "saved_model")
    tf.io.write_file("text.txt", "text")

    checkpoint = tf.train.Checkpoint(weight=weight)
    with ThreadPoolExecutor() as executor:  # Device scopes are thread-local.
        jobs["thread"] = get_job(executor.submit(tokenize_text).result())
        executor.submit(checkpoint.write, "checkpoint/state", tpu.get_checkpoint_options()).result()
    weight.assign(0.0)
    checkpoint.read("checkpoint/state", tpu.get_checkpoint_options()).assert_consumed()
    results = {
        "jobs": jobs,
        "tokens": [token.decode() for token in tokens.numpy()],
        "restored_weight": float(weight.numpy()),
        "exported_weight": float(tf.saved_model.load("saved_model").weight.numpy()),
        "remote_tokenizer_error": "",
    }
    try:
        with tf.device(REMOTE_CPU):
            tokenize_text().numpy()
    except tf.errors.OpError as error:
        results["remote_tokenizer_error"] = error.message
    return results


if __name__ == "__main__":
    with (
        mock.patch.object(tf.distribute.cluster_resolver, "TPUClusterResolver", create_resolver),
        mock.patch.object(tf.tpu.experimental, "initialize_tpu_system"),
        mock.patch.object(tf.distribute, "TPUStrategy", RemoteCpuStrategy),
    ):
        print(json.dumps(run_operations()), flush=True)
    os._exit(0)  # Skips the shutdown of the remote context, which the test does not check.
