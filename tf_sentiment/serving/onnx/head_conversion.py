"""Converts the layers above a transformer to ONNX, with the merging of its windows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import onnx
import tensorflow as tf
from onnx import TensorProto, numpy_helper

from tf_sentiment.encoders.encoder import FEATURE_NAMES, LAYER_NAME, find_consumed_states
from tf_sentiment.encoders.sliding_window import merge_windows, select_first_tokens, split_windows
from tf_sentiment.layers.entailment import PAIRS_LAYER_NAME
from tf_sentiment.layers.ops.custom_gradients import omit_custom_gradients
from tf_sentiment.serving.onnx.conversion import convert_function
from tf_sentiment.serving.onnx.quantization import quantize_model
from tf_sentiment.serving.onnx.session import ENCODER_INPUTS, name_encoder_output
from tf_sentiment.text.preprocessor import Tensors

_MIN_QUANTIZED_SIZE = 2**16  # A smaller matrix costs little, and may be the one that makes logits.


def list_encoder_layers(model: keras.Model) -> list[int]:
    """Returns the layers whose hidden states the head reads. The embeddings are layer 0."""
    layer = model.get_layer(LAYER_NAME)
    if layer.first_token_only:
        return [layer.architecture.num_layers]
    return list(find_consumed_states(model))


def add_encoder_inputs(model: keras.Model, features: Tensors) -> Tensors:
    """Adds `ENCODER_INPUTS`. An entailment model's features become those of its pairs."""
    for pairing in (x for x in model.layers if x.name == PAIRS_LAYER_NAME):
        pairs = pairing(features["token_ids"], features["padding_mask"])
        features = features | dict(zip(FEATURE_NAMES, pairs, strict=True))
    max_length = model.get_layer(LAYER_NAME).max_length
    windows = split_windows(features["padding_mask"], features["segment_ids"], max_length)
    return features | dict(zip(ENCODER_INPUTS, windows, strict=False))


def _extract_head(model: keras.Model) -> tuple[keras.Model, list[str]]:
    """Returns the model above the encoder, and its inputs that follow the hidden states."""
    operations = (x for x in model.operations if x.name not in (LAYER_NAME, PAIRS_LAYER_NAME))
    nodes = (node for operation in operations for node in operation._inbound_nodes)
    consumed_ids = {id(x) for node in nodes for x in node.input_tensors}
    names = [name for name, x in model.input.items() if id(x) in consumed_ids]
    states = keras.tree.flatten(model.get_layer(LAYER_NAME).output)
    inputs = [states[index] for index in find_consumed_states(model)]
    return keras.Model(inputs + [model.input[name] for name in names], model.output), names


def _convert_segment_sum(graph: Any, node: Any, name: str, _: Any) -> None:
    """Emits a scatter, where tf2onnx builds a dense `[segment, value]` array."""
    values, ids, count = node.input

    def add_node(op: str, *inputs: Any, **attributes: Any) -> str:
        names = [
            x if isinstance(x, str) else graph.make_const(f"{name}/{op}_{id(x)}", x).output[0]
            for x in inputs
        ]
        return graph.make_node(op, names, attributes).output[0]

    zero, one = np.array([0]), np.array([1])
    ids, count = (add_node("Cast", x, to=TensorProto.INT64) for x in (ids, count))
    count = add_node("Reshape", count, one)
    # The id -1 selects an extra last segment, which is dropped.
    shape = add_node("Add", count, one.copy()), add_node("Shape", values, start=1)
    zeros = add_node("ConstantOfShape", add_node("Concat", *shape, axis=0))
    sums = add_node("ScatterND", zeros, add_node("Unsqueeze", ids, one), values, reduction="add")
    graph.replace_all_inputs(node.output[0], add_node("Slice", sums, zero, count))
    graph.remove_node(name)


def _convert_erfc(graph: Any, node: Any, name: str, _: Any) -> None:
    """ONNX has only `Erf`. TensorFlow's GELU uses its complement."""
    one = graph.make_const(f"{name}/one", np.array(1, np.float32)).output[0]
    graph.replace_inputs(node, [one, graph.make_node("Erf", list(node.input)).output[0]])
    node.type = "Sub"


class HeadFunction(NamedTuple):
    """Maps `FEATURE_NAMES` and the encoder's outputs, as in `specs`, to the model's outputs."""

    function: Callable[..., Tensors]
    specs: list[tf.TensorSpec]
    weights: list[keras.Variable]


def create_head_function(model: keras.Model) -> HeadFunction:
    layer, (head, input_names) = model.get_layer(LAYER_NAME), _extract_head(model)
    state_shape = [None, layer.architecture.hidden_dim]
    specs = [tf.TensorSpec([None, None], model.input[x].dtype, x) for x in FEATURE_NAMES]
    specs.append(tf.TensorSpec([None], tf.int32, name_encoder_output(0)))
    for index, _ in enumerate(list_encoder_layers(model), 1):
        specs.append(tf.TensorSpec(state_shape, name=name_encoder_output(index)))

    def run_head(*arguments: tf.Tensor) -> Tensors:
        features = dict(zip(FEATURE_NAMES, arguments, strict=False))
        slots, *states = arguments[len(FEATURE_NAMES) :]
        token_ids = features["token_ids"]
        if layer.first_token_only:
            slots, *states = select_first_tokens(slots, states[0], token_ids)
            token_ids = token_ids[:, :1]
        states = merge_windows(states, slots, token_ids)
        with omit_custom_gradients():
            return head([*states, *map(features.get, input_names)], training=False)

    return HeadFunction(run_head, specs, head.weights)


def convert_head(head: HeadFunction, int8: bool) -> onnx.ModelProto:
    """Returns a graph that must run on one thread, since it scatters to repeated indices."""
    handlers: Any = {"UnsortedSegmentSum": (_convert_segment_sum, []), "Erfc": (_convert_erfc, [])}
    converted = convert_function(head.function, head.specs, custom_op_handlers=handlers)
    if int8:
        constants = {x.name: numpy_helper.to_array(x) for x in converted.graph.initializer}
        quantize_model(
            converted,
            {k: x for k, x in constants.items() if x.ndim == 2 and x.size >= _MIN_QUANTIZED_SIZE},
        )
    return converted
