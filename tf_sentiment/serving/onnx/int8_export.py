"""Exports the network to int8 ONNX graphs, and the preprocessing and decoding to a SavedModel."""

import logging
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_sentiment.core import filesystem
from tf_sentiment.core.errors import summarize_error
from tf_sentiment.core.filesystem import StoragePath
from tf_sentiment.core.run_format import DETAILED_SIGNATURE
from tf_sentiment.encoders.encoder import LAYER_NAME
from tf_sentiment.serving.export import get_input_specs, save_module
from tf_sentiment.serving.onnx import int8_model
from tf_sentiment.serving.onnx.conversion import convert_encoder
from tf_sentiment.serving.onnx.head_conversion import (
    HeadFunction,
    add_encoder_inputs,
    convert_head,
    create_head_function,
    list_encoder_layers,
)
from tf_sentiment.serving.onnx.session import open_session
from tf_sentiment.tasks.task import Task
from tf_sentiment.text.preprocessor import Preprocessor, Tensors

_log = logging.getLogger(__name__)


def _trace_function(function: Callable[..., Tensors], specs: dict[str, tf.TensorSpec]) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(**specs)


def _convert_head_if_supported(head: HeadFunction) -> bytes | None:
    try:
        graph = convert_head(head, int8=True).SerializeToString()
        open_session(graph)
    except Exception as error:  # tf2onnx and ONNX Runtime each have their own error types.
        _log.info(f"The head stays in float32, since ONNX cannot run it: {summarize_error(error)}")
        return None
    return graph


def export_int8(
    task: Task, preprocessor: Preprocessor, model: keras.Model, path: StoragePath
) -> None:
    """Writes the directory that `Int8Model` loads. The encoder must be a `TransformerEncoder`."""
    layer, head = model.get_layer(LAYER_NAME), create_head_function(model)
    head_graph = _convert_head_if_supported(head)

    def preprocess(**inputs: tf.Tensor) -> Tensors:
        features = add_encoder_inputs(model, task.preprocess_inputs(inputs, preprocessor))
        marker = {int8_model.FIRST_TOKEN_MARKER: tf.constant(True)}
        return features | (marker if layer.first_token_only else {})

    def decode(**tensors: tf.Tensor) -> Tensors:
        if head_graph:
            return task.decode_outputs(tensors, {name: tensors[name] for name in model.output})
        return task.decode_outputs(tensors, head.function(*(tensors[x.name] for x in head.specs)))

    first_stage = _trace_function(preprocess, get_input_specs(task))
    tensors = model.output if head_graph else {x.name: x for x in head.specs}
    tensors = tensors | first_stage.structured_outputs
    specs = {name: tf.TensorSpec(x.shape, x.dtype, name) for name, x in tensors.items()}
    signatures = {
        int8_model.FEATURES_SIGNATURE: first_stage,
        DETAILED_SIGNATURE: _trace_function(decode, specs),
    }
    with filesystem.atomic_directory(path) as partial:
        save_module([] if head_graph else head.weights, preprocessor, signatures, partial)
        encoder_graph = convert_encoder(layer, list_encoder_layers(model), int8=True)
        filesystem.write_bytes(partial / int8_model.ENCODER_FILE, encoder_graph.SerializeToString())
        if head_graph:
            filesystem.write_bytes(partial / int8_model.HEAD_FILE, head_graph)
