"""Stores an ONNX graph's towers in eight bits. The heads stay as they are: they are small, and sensitive."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

BLOCK = 64
"""So many inputs of a product share a scale. With one for all, a transformer's few huge channels drown the rest."""
_PRODUCTS_IN_INT8 = 4


def round_towers(file: Path) -> None:
    model = ir.external_data.load_to_model(ir.load(file))
    model.opset_imports["com.microsoft"] = 1
    for number, node in enumerate(list(model.graph)):
        in_a_tower = "towers." in node.metadata_props.get("namespace", "")
        if not (in_a_tower and node.op_type in ("MatMul", "Gemm", "Conv")):
            continue
        stored = None if (weight := node.inputs[1]) is None else weight.const_value
        if stored is not None and (node.op_type == "Conv" or stored.shape.rank() == 2):
            rounding = _multiply_in_blocks if node.op_type == "MatMul" else _widen_on_loading
            rounding(model.graph, node, stored.numpy(), f"rounded_{number}")
    RemoveUnusedNodesPass()(model)
    weights = file.with_name(f"{file.name}.data")
    weights.unlink(missing_ok=True)
    ir.save(model, file, external_data=weights.name)


def _multiply_in_blocks(graph: ir.Graph, node: ir.Node, weight: NDArray[Any], name: str) -> None:
    width, outputs = weight.shape
    integers, scales = _rounded(np.pad(weight.T, [(0, 0), (0, -width % BLOCK)]).reshape(outputs, -1, BLOCK))
    stored = _stored(graph, name, (integers + 128).astype(np.uint8), scales)
    options = {"K": width, "N": outputs, "bits": 8, "block_size": BLOCK, "accuracy_level": _PRODUCTS_IN_INT8}
    product = ir.node("MatMulNBits", [node.inputs[0], *stored], options, domain="com.microsoft")
    ir.convenience.replace_nodes_and_values(graph, node, [node], [product], node.outputs, product.outputs)


def _widen_on_loading(graph: ir.Graph, node: ir.Node, weight: NDArray[Any], name: str) -> None:
    """The runtime folds these two steps back into a constant."""
    integers, scales = _rounded(weight.reshape(len(weight), -1))
    narrow, factors = _stored(
        graph,
        name,
        integers.astype(np.int8).reshape(weight.shape),
        scales.reshape(-1, *[1] * (weight.ndim - 1)),
    )
    wide = ir.node("Cast", [narrow], {"to": ir.DataType.FLOAT.value})
    scaled = ir.node("Mul", [wide.outputs[0], factors])
    wide.outputs[0].name, scaled.outputs[0].name = f"{name}_wide", f"{name}_scaled"
    graph.insert_before(node, [wide, scaled])
    node.replace_input_with(1, scaled.outputs[0])


def _rounded(rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    scales = np.maximum(np.abs(rows).max(-1), 1e-30) / np.float32(127)
    return (rows / scales[..., None]).round(), scales


def _stored(graph: ir.Graph, name: str, integers: NDArray[Any], scales: NDArray[Any]) -> list[ir.Value]:
    named = {name: integers, f"{name}_scales": scales}
    values = [ir.val(key, const_value=ir.tensor(np.ascontiguousarray(array))) for key, array in named.items()]
    for value in values:
        graph.register_initializer(value)
    return values
