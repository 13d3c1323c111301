"""Chooses the distribution strategy, the precision and the micro-batch size."""

import functools
import logging

import keras
import tensorflow as tf

from tf_sentiment.core import devices
from tf_sentiment.core.errors import UserError, summarize_error
from tf_sentiment.encoders.encoder import LAYER_NAME
from tf_sentiment.layers.entailment import count_encoder_passes
from tf_sentiment.training.tpu import connect_tpu

_log = logging.getLogger(__name__)
_CPU_TOKEN_BUDGET, _MIN_TOKEN_BUDGET = 4096, 512
_TPU_MEMORY_BYTES = 8 * 2**30  # The minimum over all generations. TensorFlow does not report it.
_USABLE_MEMORY_FRACTION = 0.9
# A weight and two moments, their snapshot for a checkpoint, a stacked copy of the weight, a
# gradient and its accumulator.
_BYTES_PER_PARAMETER = 36
_DEFAULT_BYTES_PER_TOKEN = 250_000


def _count_workers() -> int:
    try:
        cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec()
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(
            f"TF_CONFIG does not describe a cluster ({summarize_error(error)}). Fix or unset it."
        ) from error
    return sum(map(cluster.num_tasks, {"chief", "worker"} & set(cluster.jobs)))


def _create_multi_worker_strategy() -> tf.distribute.Strategy:
    if not _count_workers():
        raise UserError("--strategy=multi_worker needs the cluster's workers in TF_CONFIG. Set it.")
    _log.info(f"Waiting until all {_count_workers()} workers have started.")
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, RuntimeError, tf.errors.OpError) as error:
        raise UserError(
            f"This worker could not join the cluster ({summarize_error(error)}). Check "
            "TF_CONFIG's task and ports, and train before any other use of TensorFlow in this "
            "process."
        ) from error


@functools.cache
def create_strategy(name: str) -> tf.distribute.Strategy:
    """Cached, since a process can join a cluster only once, before TensorFlow runs any op."""
    if name == "multi_worker" or (name == "auto" and _count_workers() > 1):
        return _create_multi_worker_strategy()
    if name == "tpu" or (name == "auto" and tf.config.list_physical_devices("TPU")):
        return connect_tpu()
    gpus = tf.config.list_logical_devices("GPU")
    if name == "mirrored" or (name == "auto" and len(gpus) > 1):
        return tf.distribute.MirroredStrategy(gpus or tf.config.list_logical_devices("CPU"))
    return tf.distribute.get_strategy()  # One replica, on the best device.


def is_tpu(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.TPUStrategy)


def is_accelerated(strategy: tf.distribute.Strategy) -> bool:
    return is_tpu(strategy) or devices.has_gpu()


def _get_device_memory(strategy: tf.distribute.Strategy) -> int | None:
    """Returns the bytes that TensorFlow may use on the smallest accelerator, if there is one."""
    if is_tpu(strategy):
        return _TPU_MEMORY_BYTES
    if not is_accelerated(strategy):
        return None
    # Only a session reports the limit, which excludes what other processes held at start-up.
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        return min(x.memory_limit_bytes for x in session.list_devices() if x.device_type == "GPU")


def estimate_token_budget(model: keras.Model, strategy: tf.distribute.Strategy) -> int:
    """Returns the tokens of one replica's micro-batch whose activations fit the device's memory."""
    memory_bytes, pass_count = _get_device_memory(strategy), count_encoder_passes(model)
    if memory_bytes is None:
        return _CPU_TOKEN_BUDGET // pass_count
    free_bytes = (
        _USABLE_MEMORY_FRACTION * memory_bytes - _BYTES_PER_PARAMETER * model.count_params()
    )
    estimate = getattr(model.get_layer(LAYER_NAME), "estimate_bytes_per_token", None)
    bytes_per_token = estimate() if estimate else _DEFAULT_BYTES_PER_TOKEN
    return max(int(free_bytes / bytes_per_token), _MIN_TOKEN_BUDGET) // pass_count


def choose_training_precision(strategy: tf.distribute.Strategy) -> str:
    return "bfloat16" if is_tpu(strategy) else devices.choose_precision()
