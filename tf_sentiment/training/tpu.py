"""Connects to a TPU, and keeps everything except the training step on the local CPU.

The servers of a TPU pod have neither tensorflow-text's ops nor this host's files, so they must not
become the default device, as they do after `TPUClusterResolver.connect`.
"""

import contextlib
import importlib
import os
from typing import Any

import tensorflow as tf

from tf_sentiment.core.errors import UserError, summarize_error

_LOCAL_JOB = "localhost"
_LOCAL_CPU = f"/job:{_LOCAL_JOB}/replica:0/task:0/device:CPU:0"
# TensorFlow's Cloud TPU client resolves a name through these modules.
_NAME_RESOLUTION_MODULES = ("googleapiclient.discovery", "oauth2client.client")
# OSError includes urllib's errors, which the client raises outside Google Cloud.
_CONNECTION_ERRORS = (ValueError, RuntimeError, ImportError, OSError, tf.errors.OpError)


def _check_prerequisites(tpu_name: str) -> None:
    """Raises UserError for failures that can be detected without a network request."""
    if tpu_name == "local":
        if not tf.config.list_logical_devices("TPU"):
            raise UserError(
                "TensorFlow finds no TPU on this host. Install tensorflow-tpu as BUILD.md "
                "describes, set TPU_NAME to the name of a TPU pod, or pass another --strategy."
            )
    elif not tpu_name.startswith("grpc://"):
        try:
            for module_name in _NAME_RESOLUTION_MODULES:
                importlib.import_module(module_name)
        except ImportError as error:
            raise UserError(
                f"Resolving TPU_NAME={tpu_name} requires Google's API client "
                f"({summarize_error(error)}). Run `pip install google-api-python-client "
                "oauth2client`, or set TPU_NAME=local on a single-host TPU VM."
            ) from error


def _create_resolver(tpu_name: str) -> tf.distribute.cluster_resolver.ClusterResolver:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu_name)
        resolver.master()  # Looks the name up.
    except Exception as error:  # The API and credential clients have separate exception types.
        raise UserError(
            f"TPU_NAME={tpu_name} could not be resolved ({summarize_error(error)}). Check the "
            "name, and run on a VM in the TPU's project and zone with access to the Cloud TPU API."
        ) from error
    return resolver


def connect_tpu() -> tf.distribute.Strategy:
    """Initializes the TPU that TPU_NAME names, by default this host's, and returns its strategy.

    Call it once per process, before any op runs and outside any `tf.device` scope. The local CPU
    then remains the calling thread's default device.
    """
    tpu_name = os.environ.get("TPU_NAME", "").strip() or "local"
    _check_prerequisites(tpu_name)
    resolver = _create_resolver(tpu_name)
    try:
        tf.config.experimental_connect_to_cluster(
            resolver, job_name=_LOCAL_JOB, make_master_device_default=False
        )
        tf.tpu.experimental.initialize_tpu_system(resolver)
        strategy = tf.distribute.TPUStrategy(resolver)
    except _CONNECTION_ERRORS as error:
        raise UserError(
            f"The TPU (TPU_NAME={tpu_name}) could not be initialized ({summarize_error(error)}). "
            "Check that no other process uses it and that its runtime matches TensorFlow "
            f"{tf.__version__}, or pass another --strategy."
        ) from error
    # Never exited. Without a scope, TensorFlow places each op on the highest-priority device.
    tf.device(_LOCAL_CPU).__enter__()
    return strategy


def get_step_scope(strategy: tf.distribute.Strategy) -> contextlib.AbstractContextManager[Any]:
    """Returns the device scope for calls of a `tf.function` that contains `strategy.run`.

    On a TPU it is the CPU of the first TPU host, where TensorFlow calls such functions by default.
    For other strategies it has no effect.
    """
    if not isinstance(strategy, tf.distribute.TPUStrategy):
        return contextlib.nullcontext()
    first_core = tf.DeviceSpec.from_string(strategy.extended.worker_devices[0])
    return tf.device(first_core.replace(device_type="CPU", device_index=0).to_string())


def get_checkpoint_options() -> tf.train.CheckpointOptions:
    """Returns options, valid under every strategy, that read and write files on the local host.

    By default, the host of each variable does its I/O, which on a pod is a remote server.
    """
    # The name must include the job: a partial name is merged with each variable's device.
    with tf.device(None), tf.device("CPU:0"):
        local_cpu = tf.constant(0).device
    return tf.train.CheckpointOptions(experimental_io_device=local_cpu)
