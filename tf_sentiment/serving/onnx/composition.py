"""Composes the converted graphs into one, with Hugging Face's input and output names."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
from onnx import TensorProto, helper, numpy_helper
from tf2onnx.onnx_opset.tensor import RaggedRange

from tf_sentiment.encoders.encoder import FEATURE_NAMES, LAYER_NAME
from tf_sentiment.serving.onnx.conversion import convert_encoder, convert_function
from tf_sentiment.serving.onnx.head_conversion import (
    add_encoder_inputs,
    convert_head,
    create_head_function,
    list_encoder_layers,
)
from tf_sentiment.tasks.task import Task
from tf_sentiment.text.preprocessor import Tensors

# Maps each input to the attribute of a `tokenizers.Encoding` that holds it.
INPUT_FIELDS = {
    "input_ids": "ids",
    "attention_mask": "attention_mask",
    "token_type_ids": "type_ids",
}
_RAW_PREFIX = "raw_"  # Of the head's outputs, before the task calibrates or masks them.
_TEXT_MASK = "text_mask"


def _convert_ragged_range(graph: Any, node: Any, *_: Any) -> None:
    """tf2onnx emits int64 row splits, where `split_windows` requests int32."""
    graph.insert_new_node_on_output("Cast", node.output[0], to=TensorProto.INT32)
    RaggedRange.version_11(graph, node)


def _convert_upper_bound(graph: Any, node: Any, name: str, _: Any) -> None:
    """Counts the sorted elements that are at most each value. Both inputs have one row."""
    elements, values = (
        graph.make_node("Transpose", node.input[:1], {"perm": [1, 0]}).output[0],
        node.input[1],
    )
    is_counted = graph.make_node("LessOrEqual", [elements, values]).output
    ones = graph.make_node("Cast", is_counted, {"to": TensorProto.INT32}).output[0]
    axes = graph.make_const(f"{name}/axes", np.array([0])).output[0]
    graph.replace_all_inputs(node.output[0], graph.make_node("ReduceSum", [ones, axes]).output[0])
    graph.remove_node(name)


def _convert_floor_division(graph: Any, node: Any, *_: Any) -> None:
    """tf2onnx rounds a negative integer quotient toward zero, which would lose a window."""
    remainder = graph.make_node("Mod", list(node.input)).output[0]
    multiple = graph.make_node("Sub", [node.input[0], remainder]).output[0]
    graph.replace_input(node, node.input[0], multiple, 0)
    node.type = "Div"


def _convert_inputs(
    model: keras.Model, end_id: int, whitespace_ids: Sequence[int]
) -> onnx.ModelProto:
    """Returns a graph from `INPUT_FIELDS` to the encoder's and the head's inputs."""
    architecture = model.get_layer(LAYER_NAME).architecture
    names = list(INPUT_FIELDS)[: 3 if architecture.num_segments > 1 else 2]
    excluded_ids = np.array([end_id, *whitespace_ids], np.int32)

    def prepare_inputs(*inputs: tf.Tensor) -> Tensors:
        ids, mask, *types = (tf.cast(x, tf.int32) for x in inputs)
        # Windows repeat the second segment, so an encoder without segments needs it marked too.
        end_counts = tf.cumsum(tf.cast(ids == end_id, tf.int32), 1, exclusive=True)
        segment_ids = (types[0] if types else tf.minimum(end_counts, 1)) * mask
        features = dict(zip(FEATURE_NAMES, (ids * mask, segment_ids, mask > 0), strict=True))
        is_text = (mask > segment_ids) & (tf.cumsum(mask, 1) > 1)
        is_text &= tf.reduce_all(ids[:, :, None] != excluded_ids, 2)
        return add_encoder_inputs(model, features) | {_TEXT_MASK: is_text}

    specs = [tf.TensorSpec([None, None], tf.int64, name) for name in names]
    handlers: dict[str, Any] = {
        "FloorDiv": (_convert_floor_division, []),
        "RaggedRange": (_convert_ragged_range, []),
        "UpperBound": (_convert_upper_bound, []),
    }
    return convert_function(prepare_inputs, specs, custom_op_handlers=handlers)


def _convert_outputs(task: Task, model: keras.Model) -> onnx.ModelProto:
    specs = [tf.TensorSpec(x.shape, x.dtype, _RAW_PREFIX + k) for k, x in model.output.items()]

    def compute_logits(is_text: tf.Tensor, *outputs: tf.Tensor) -> Tensors:
        return task.compute_logits(dict(zip(model.output, outputs, strict=True)), is_text)

    mask_spec = tf.TensorSpec([None, None], tf.bool, _TEXT_MASK)
    return convert_function(compute_logits, [mask_spec, *specs])


def _replace_scatters(graph: onnx.GraphProto) -> None:
    """Replaces each accumulating `ScatterND`, whose threads race where windows overlap."""
    nodes = []
    for node in graph.node:
        if node.op_type != "ScatterND" or all(x.s != b"add" for x in node.attribute):
            nodes.append(node)
            continue
        (zeros, ids, values), name = node.input, node.output[0]
        suffixes = "one", "rest", "shape", "tail", "ones", "id_shape", "column", "indices"
        one, rest, shape, tail, ones, id_shape, column, indices = (f"{name}/{x}" for x in suffixes)
        for constant, value in ((one, 1), (rest, -1)):
            graph.initializer.append(numpy_helper.from_array(np.array([value], np.int64), constant))
        nodes += [
            helper.make_node("Shape", [values], [shape]),
            helper.make_node("Shape", [values], [tail], start=1),
            helper.make_node("Min", [tail, one], [ones]),
            helper.make_node("Concat", [rest, ones], [id_shape], axis=0),
            helper.make_node("Reshape", [ids, id_shape], [column]),
            helper.make_node("Expand", [column, shape], [indices]),
            helper.make_node("ScatterElements", [zeros, indices, values], [name], reduction="add"),
        ]
    graph.CopyFrom(
        helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    )


def _add_prefix(graph: onnx.GraphProto, prefix: str) -> None:
    # Unless they are mapped in advance, a `Loop` body keeps the old names of outer initializers.
    names = {x.name: prefix + x.name for x in graph.initializer}
    onnx.compose.add_prefix_graph(graph, prefix, inplace=True, name_map=names)


def _chain_models(models: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    """Feeds each model from the earlier ones' outputs of the same names. Modifies `models`.

    Unlike `onnx.compose.merge_models`, this never serializes a graph, which may exceed 2 GB.
    """
    versions = {x.domain: x.version for model in models for x in model.opset_import}
    result = onnx.ModelProto(
        ir_version=max(x.ir_version for x in models),
        opset_import=[helper.make_opsetid(*x) for x in versions.items()],
        producer_name="tf_sentiment",
    )
    graph = result.graph
    graph.name = "model"
    graph.input.extend(models[0].graph.input)
    graph.output.extend(models[-1].graph.output)
    sources = {x.name: x.name for x in graph.input}
    for index, stage in enumerate(model.graph for model in models):
        prefix = f"stage_{index}/"
        graph.node.extend(
            helper.make_node("Identity", [sources[x.name]], [prefix + x.name]) for x in stage.input
        )
        sources |= {x.name: prefix + x.name for x in stage.output}
        _add_prefix(stage, prefix)
        graph.node.extend(stage.node)
        graph.initializer.extend(stage.initializer)
    graph.node.extend(
        helper.make_node("Identity", [sources[x.name]], [x.name]) for x in graph.output
    )
    return result


def compose_model(
    task: Task, model: keras.Model, end_id: int, whitespace_ids: Sequence[int], int8: bool
) -> onnx.ModelProto:
    """Returns a graph from `INPUT_FIELDS`, padded on the right, to `task.compute_logits`.

    Args:
        task: The calibrated task.
        model: Its encoder must be a `TransformerEncoder`.
        end_id: The id of the token that ends each segment.
        whitespace_ids: The ids of tokens that cannot start or end a span.
        int8: Whether to quantize the encoder and the head.
    """
    outputs = _convert_outputs(task, model)
    head_function = create_head_function(model)

    def run_head(*inputs: tf.Tensor) -> Tensors:
        return {_RAW_PREFIX + name: x for name, x in head_function.function(*inputs).items()}

    head = convert_head(head_function._replace(function=run_head), int8)
    _replace_scatters(head.graph)
    encoder = convert_encoder(model.get_layer(LAYER_NAME), list_encoder_layers(model), int8)
    result = _chain_models([_convert_inputs(model, end_id, whitespace_ids), encoder, head, outputs])
    for value in (*result.graph.input, *result.graph.output):
        axes = value.type.tensor_type.shape.dim
        for axis, name in zip(axes, ("batch_size", "sequence_length"), strict=False):
            if not axis.dim_value:
                axis.dim_param = name
    return result
