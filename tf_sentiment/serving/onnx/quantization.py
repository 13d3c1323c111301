"""Rewrites an ONNX graph so that its weight matrices and their matrix multiplications are int8.

ONNX Runtime's quantizer uses one activation scale per batch, so a prediction would depend on the
other texts in its batch. This module uses one scale per token.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Without VNNI a CPU adds two products in 16 bits, which larger weights would overflow.
_MAX_WEIGHT = 63
_MAX_INT8 = 127


def _quantize_matrix(weights: np.ndarray, axis: int, limit: int) -> tuple[np.ndarray, np.ndarray]:
    scales = np.maximum(np.abs(weights).max(axis, keepdims=True), 1e-12) / limit
    return np.round(weights / scales).astype(np.int8), scales.astype(np.float32)


class _NodeReplacement:
    """The nodes and constants that replace one node."""

    def __init__(self, node: onnx.NodeProto) -> None:
        self._name = node.output[0]
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add_node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name or an array. Returns the output's name."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                name = f"{self._name}/constant_{len(self.constants)}"
                self.constants.append(numpy_helper.from_array(np.asarray(value), name))
            names.append(value if isinstance(value, str) else name)
        output = f"{self._name}/{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [output], output, **attributes))
        return output

    def add_matmul(self, x: str, weights: np.ndarray) -> None:
        add = self.add_node
        kernel, scales = _quantize_matrix(weights, 0, _MAX_WEIGHT)
        input_scale, zero_point = np.float32(1 / _MAX_INT8), np.uint8(128)
        maximum, minimum = (add(op, x, axes=[-1]) for op in ("ReduceMax", "ReduceMin"))
        max_abs = add("Max", maximum, add("Neg", minimum), np.float32(1e-12))
        quantized = add(
            "QuantizeLinear", add("Mul", x, add("Reciprocal", max_abs)), input_scale, zero_point
        )
        inputs = quantized, kernel, input_scale, scales.ravel(), zero_point
        add("Mul", add("MatMulIntegerToFloat", *inputs, domain="com.microsoft"), max_abs)

    def add_gather(self, embeddings: np.ndarray, ids: str) -> None:
        add = self.add_node
        rows, scales = (add("Gather", x, ids) for x in _quantize_matrix(embeddings, 1, _MAX_INT8))
        add("Mul", add("Cast", rows, to=onnx.TensorProto.FLOAT), scales)


def quantize_model(model: onnx.ModelProto, matrices: Mapping[str, np.ndarray]) -> None:
    """Replaces the tensors named in `matrices` by int8 constants, in place."""
    graph = model.graph
    nodes, constants = [], list(graph.initializer)
    for node in graph.node:
        replacement = _NodeReplacement(node)
        if node.op_type == "MatMul" and node.input[1] in matrices:
            replacement.add_matmul(node.input[0], matrices[node.input[1]])
        elif node.op_type == "Gather" and node.input[0] in matrices:
            replacement.add_gather(matrices[node.input[0]], node.input[1])
        if replacement.nodes:
            replacement.nodes[-1].output[0] = node.output[0]
        nodes += replacement.nodes or [node]
        constants += replacement.constants
    unused = matrices.keys() - {name for node in nodes for name in node.input}
    constants = [x for x in constants if x.name not in unused]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, constants))
    if all(x.domain != "com.microsoft" for x in model.opset_import):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
