"""Opens a run for prediction.

A SavedModel holds a float32 graph that runs anywhere. On a GPU, its tokenizer and decoder run on
the host, around a Keras model that is rebuilt from the run directory in the GPU's fast precision.
"""

import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_sentiment.core import devices
from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.serving.export import Stages, create_predict_function
from tf_sentiment.serving.predictor import Predictor
from tf_sentiment.text.preprocessor import Tensors
from tf_sentiment.workflows.saved_run import SavedRun


def load_accelerated_function(
    run_directory: StoragePath, load_saved_model: Callable[[], Any]
) -> Callable[..., Tensors] | None:
    """Returns an equivalent of the `detailed` signature, or `None` if only that can run.

    That is the case without a GPU, for a SavedModel outside its run directory, for a TF Hub
    encoder, and for a model whose module is not installed.
    """
    if not devices.has_gpu():
        return None
    try:
        run = SavedRun(run_directory)
        if "hub_module" in run.encoder_config:
            return None
        with tf.device("CPU"):
            encoder = run.create_encoder(run.settings)
            saved_model = load_saved_model()
    except (UserError, OSError):
        return None
    precision = devices.choose_precision()
    if precision == "float16" and run.settings.precision != "float16":
        precision = "float32"  # Only training in float16 shows that the activations fit its range.
    stages = Stages(saved_model.preprocess, saved_model.decode)
    model = run.load_model(encoder, precision)
    return create_predict_function(run.task, stages, model, accelerated=True)


def load_predictor(directory: str | os.PathLike[str]) -> Predictor:
    """Returns a predictor that uses a run's int8 model if it has one, or else any GPU."""
    return Predictor(directory, load_accelerated_function=load_accelerated_function)
