"""Converts a transformer to ONNX. Conversion is slow, so one layer is converted and then copied."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from onnx import helper, numpy_helper
from onnxruntime.transformers.fusion_gelu import FusionGelu
from onnxruntime.transformers.fusion_layernorm import FusionLayerNormalization
from onnxruntime.transformers.onnx_model import OnnxModel

from tf_sentiment.encoders.sliding_window import Windows
from tf_sentiment.encoders.transformer import TransformerEncoder
from tf_sentiment.layers.ops.custom_gradients import omit_custom_gradients
from tf_sentiment.serving.onnx.quantization import quantize_model
from tf_sentiment.serving.onnx.session import ENCODER_INPUTS, name_encoder_output

_BLOCK_INPUT, _LAYER_INDEX = "state", "layer_index"


def convert_function(
    function: Callable[..., Any], specs: Sequence[tf.TensorSpec], **options: Any
) -> onnx.ModelProto:
    """The inputs are named by `specs`, and the outputs by the keys that `function` returns."""
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "FALSE")  # Avoids a graph copy per pass.
    with omit_custom_gradients():
        traced = tf.function(function, input_signature=specs, autograph=False)
        return tf2onnx.convert.from_function(traced, specs, opset=17, **options)[0]


def _create_constants(weights: Mapping[str, keras.Variable], rank: int) -> list[onnx.TensorProto]:
    return [numpy_helper.from_array(x.numpy(), n) for n, x in weights.items() if x.ndim == rank]


def _convert_first_block(
    layer: TransformerEncoder, weights: Mapping[str, keras.Variable]
) -> onnx.ModelProto:
    """Outputs the tokens' slots and embeddings, and the first block applied to `_BLOCK_INPUT`.

    With `pre_norm`, a fourth output is that block's result after the final normalization.
    """
    dtypes = tf.int32, tf.bool, tf.int32, tf.int32
    specs = [tf.TensorSpec([None, None], *x) for x in zip(dtypes, ENCODER_INPUTS, strict=True)]
    specs.append(tf.TensorSpec([None, layer.architecture.hidden_dim], name=_BLOCK_INPUT))
    specs.append(tf.TensorSpec([], tf.int32, _LAYER_INDEX))
    # The weights are inputs, because the converter keeps dozens of copies of a constant.
    specs += [tf.TensorSpec(x.shape, name=name) for name, x in weights.items()]

    def encode(source: tf.Tensor, mask: tf.Tensor, *others: tf.Tensor) -> list[tf.Tensor]:
        ids, (state, index), seed = others[:2], others[2:4], tf.zeros([1], tf.int32)
        with keras.StatelessScope(list(zip(weights.values(), others[4:], strict=True))):
            slots, layout, embedded = layer.embed_tokens(Windows(source, mask), ids, seed, False)
            states = [embedded, layer.blocks[0].apply(state, layout, seed, index, 0.0, False)]
            normalized = layer.normalize_states(states)[1:] if layer.architecture.pre_norm else []
            return [slots, *states, *normalized]

    model = convert_function(encode, specs)
    model.graph.initializer.extend(_create_constants(weights, rank=1))  # For the fusions.
    fused = OnnxModel(model)
    for fusion in (FusionLayerNormalization, FusionGelu):
        fusion(fused).apply()
    fused.topological_sort(is_deterministic=True)
    return fused.model


def _rename_tensors(node: onnx.NodeProto, names: Mapping[str, str]) -> onnx.NodeProto:
    inputs, outputs = ([names.get(x, x) for x in side] for side in (node.input, node.output))
    copy = helper.make_node(node.op_type, inputs, outputs, outputs[0], domain=node.domain)
    copy.attribute.extend(node.attribute)
    return copy


def convert_encoder(
    layer: TransformerEncoder, layer_indices: Sequence[int], int8: bool, normalize: bool = True
) -> onnx.ModelProto:
    """Returns a graph from `ENCODER_INPUTS` to the tokens' slots and the selected hidden states.

    Without `normalize`, the states are those that the next block reads.
    """
    block_weights = {x.name: x for x in layer.blocks[0].weights}
    weights = {x.name: x for x in layer.weights if x.name not in block_weights}
    model = _convert_first_block(layer, weights | block_weights)
    graph = model.graph

    # The block's nodes are those that depend on its input or its weights.
    nodes, block_nodes, block_tensors = [], [], {_BLOCK_INPUT, _LAYER_INDEX, *block_weights}
    for node in graph.node:
        if block_tensors.isdisjoint(node.input):
            nodes.append(node)
        else:
            block_nodes.append(node)
            block_tensors.update(filter(None, node.output))

    slots, embedded, *results = (x.name for x in graph.output)
    block_input, states = embedded, [embedded]
    for index, block in enumerate(layer.get_layer_blocks()[: max(layer_indices)]):
        names = {x: f"layer_{index}/{x}" for x in block_tensors} | {_BLOCK_INPUT: block_input}
        if any(_LAYER_INDEX in node.input for node in block_nodes):
            constant = numpy_helper.from_array(np.array(index, np.int32), names[_LAYER_INDEX])
            graph.initializer.append(constant)
        nodes += [_rename_tensors(node, names) for node in block_nodes]
        weights |= {names[x.name]: x for x in block.weights}
        block_input = names[results[0]]
        states.append(names[results[-1]] if normalize else block_input)

    inputs = [x for x in graph.input if x.name in ENCODER_INPUTS]
    state_shape, outputs = [None, layer.architecture.hidden_dim], []
    for index, source in enumerate([slots, *(states[i] for i in layer_indices)]):
        name = name_encoder_output(index)
        nodes.append(helper.make_node("Identity", [source], [name], name))
        spec = (onnx.TensorProto.FLOAT, state_shape) if index else (onnx.TensorProto.INT32, [None])
        outputs.append(helper.make_tensor_value_info(name, *spec))
    constants = [x for x in graph.initializer if x.name not in weights | block_weights]
    constants += _create_constants(weights, rank=1)
    graph.CopyFrom(helper.make_graph(nodes, graph.name, inputs, outputs, constants))
    if int8:
        quantize_model(model, {name: x.numpy() for name, x in weights.items() if x.ndim == 2})
    else:
        graph.initializer.extend(_create_constants(weights, rank=2))
    return model
