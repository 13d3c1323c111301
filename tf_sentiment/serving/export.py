"""Writes a SavedModel that takes raw text, and needs only tensorflow and tensorflow_text."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_sentiment.core import filesystem
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.run_format import (
    DEFAULT_SIGNATURE,
    DETAILED_SIGNATURE,
    FORMAT_VERSION,
    MANIFEST_FILE,
)
from tf_sentiment.datasets.table import MAX_TEXT_LENGTH, TOO_LONG_MESSAGE
from tf_sentiment.encoders.encoder import LAYER_NAME, Encoder, run_model
from tf_sentiment.encoders.transformer import TransformerEncoder
from tf_sentiment.layers.entailment import EntailmentLogits, HypothesisPairs
from tf_sentiment.layers.ops.custom_gradients import omit_custom_gradients
from tf_sentiment.layers.ops.jit import align_function_names
from tf_sentiment.layers.ops.length_bucketing import argsort_by_length, map_length_buckets
from tf_sentiment.layers.weight_names import get_weight_names
from tf_sentiment.serving import warmup
from tf_sentiment.serving.batching import BYTES_PER_BATCH, SPECIAL_TOKEN_BYTES
from tf_sentiment.tasks.task import Task, serialize_task
from tf_sentiment.text.preprocessor import Preprocessor, Tensors


def get_input_specs(task: Task) -> dict[str, tf.TensorSpec]:
    return {spec.name: tf.TensorSpec([None], tf.string, spec.name) for spec in task.schema.INPUTS}


def _trace_function(function: Callable[..., Tensors], task: Task) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(**get_input_specs(task))


class Stages(NamedTuple):
    """The graph functions before and after the model, which run on the host."""

    preprocess: Any  # From raw inputs to features.
    decode: Any  # From features and the model's outputs to predictions.


def create_stages(task: Task, preprocessor: Preprocessor) -> Stages:
    def preprocess(inputs: Tensors) -> Tensors:
        return task.preprocess_inputs(inputs, preprocessor)

    def decode(features: Tensors, outputs: Tensors) -> Tensors:
        return task.decode_outputs(features, outputs)

    return Stages(*(tf.function(x, autograph=False) for x in (preprocess, decode)))


def create_predict_function(
    task: Task, stages: Stages, model: keras.Model, accelerated: bool = False
) -> Any:
    """Returns a graph function from validated raw strings, by keyword, to all the outputs.

    If `accelerated`, the stages are placed on the CPU and XLA compiles a transformer's layers.
    """
    encoder_layer = model.get_layer(LAYER_NAME)
    if isinstance(encoder_layer, TransformerEncoder):
        encoder_layer.compiles_inference = accelerated
    host = "CPU" if accelerated else None
    if accelerated:
        align_function_names()

    def predict(**inputs: tf.Tensor) -> Tensors:
        with tf.device(host):
            features = stages.preprocess(inputs)
        outputs = run_model(model, features)
        with tf.device(host):
            return stages.decode(features, outputs)

    return _trace_function(predict, task)


def _assert_valid_inputs(inputs: Tensors) -> list[tf.Operation]:
    text = inputs["text"]
    is_aligned = tf.reduce_all([tf.size(x) == tf.size(text) for x in inputs.values()])
    is_short = tf.reduce_all(tf.strings.length(text, unit="UTF8_CHAR") <= MAX_TEXT_LENGTH)
    return [
        tf.raw_ops.Assert(condition=is_aligned, data=["Each input needs as many values as text."]),
        tf.raw_ops.Assert(condition=is_short, data=[f"A text {TOO_LONG_MESSAGE}"]),
    ]


def _create_signatures(task: Task, predict: Any) -> dict[str, Any]:
    """Each signature validates its request once, then calls `predict`."""
    names = task.OUTPUT_NAMES

    def predict_detailed(**inputs: tf.Tensor) -> Tensors:
        with tf.control_dependencies(_assert_valid_inputs(inputs)):
            return predict(**inputs)

    def predict_in_buckets(**inputs: tf.Tensor) -> Tensors:
        def predict_bucket(rows: tf.Tensor, _: tf.Tensor) -> list[tf.Tensor]:
            predictions = predict(**{name: tf.gather(x, rows) for name, x in inputs.items()})
            return [predictions[name] for name in names]

        specs = [tf.TensorSpec.from_tensor(predict.structured_outputs[name]) for name in names]
        with tf.control_dependencies(_assert_valid_inputs(inputs)):
            sizes = tf.strings.length(inputs["text"]) + SPECIAL_TOKEN_BYTES
        outputs = map_length_buckets(predict_bucket, sizes, BYTES_PER_BATCH, specs)
        indices = tf.math.invert_permutation(argsort_by_length(sizes))
        return {name: tf.gather(x, indices) for name, x in zip(names, outputs, strict=True)}

    return {
        DEFAULT_SIGNATURE: _trace_function(predict_in_buckets, task),
        DETAILED_SIGNATURE: _trace_function(predict_detailed, task),
    }


def save_module(
    weights: list[keras.Variable],
    preprocessor: Preprocessor,
    signatures: dict[str, Any],
    path: StoragePath,
    **attributes: Any,
) -> None:
    module = tf.Module()
    # Tracking the Keras model itself would store every weight twice.
    module.weights = [weight.value for weight in weights]
    for name, value in {"preprocessor": preprocessor, **attributes}.items():
        setattr(module, name, value)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(path), signatures, options)


def export_saved_model(
    task: Task, preprocessor: Preprocessor, model: keras.Model, encoder: Encoder, path: StoragePath
) -> None:
    stages = create_stages(task, preprocessor)
    with omit_custom_gradients():
        predict = create_predict_function(task, stages, model)
    attributes = {"preprocess": stages.preprocess, "decode": stages.decode}
    attributes["other_state"] = encoder.get_extra_variables(model.get_layer(LAYER_NAME))
    with filesystem.atomic_directory(path) as directory:
        signatures = _create_signatures(task, predict)
        save_module(model.weights, preprocessor, signatures, directory, **attributes)
        warmup.write_warmup_requests(task.schema, directory)
        manifest = {
            "format_version": FORMAT_VERSION,
            "task": serialize_task(task),
            "weight_names": get_weight_names(model),
            "has_stages": True,
            "detailed_outputs": sorted(predict.structured_outputs),
        }
        # A zero-shot model differs from another only in these, so `hash_saved_model` needs them.
        layers = (x for x in model.layers if isinstance(x, HypothesisPairs | EntailmentLogits))
        if configs := [x.get_config() for x in layers]:
            manifest["hypotheses_sha256"] = hashlib.sha256(repr(configs).encode()).hexdigest()
        filesystem.write_json(directory / MANIFEST_FILE, manifest)
