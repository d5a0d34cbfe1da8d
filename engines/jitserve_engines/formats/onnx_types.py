"""The parts of valid ONNX that onnx-ir cannot hold: maps, opaque types and sparse tensors."""

import math
from typing import TypeAlias

import numpy as np
import onnx

from jitserve_engines.errors import LoadError
from jitserve_engines.graph.protos import nested_graphs

Body: TypeAlias = onnx.GraphProto | onnx.FunctionProto

_MOST_DENSE_BYTES = 1 << 30


def unsupported_in(proto: onnx.ModelProto) -> list[str]:
    """What the function takes or gives that no tensor can stand for."""
    graph = proto.graph
    zipped = _made_by_zip_map(graph)
    values = [*graph.input, *(value for value in graph.output if value.name not in zipped)]
    problems = [
        f"'{value.name}' has {kind}, but only tensors can be passed"
        for value in values
        if (kind := _foreign_kind(value.type))
    ]
    return problems if graph.output else ["it has no outputs"]


def simplify_types(proto: onnx.ModelProto) -> None:
    """Make sparse constants dense, and leave out the types that onnx-ir does not know.

    The maps of a `ZipMap` are declared as the tensor behind them, which `onnx_maps.py` then serves.
    """
    zipped = _made_by_zip_map(proto.graph)
    for value in proto.graph.output:
        if value.name in zipped:
            scores = value.type.sequence_type.elem_type.map_type.value_type.tensor_type.elem_type
            value.type.Clear()
            value.type.tensor_type.elem_type = scores or onnx.TensorProto.FLOAT
    roots: list[Body] = [proto.graph, *proto.functions]
    for body in (inner for root in roots for inner in (root, *nested_graphs(root))):
        values = list(body.value_info)
        if isinstance(body, onnx.GraphProto):
            values += [*body.input, *body.output]
            body.initializer.extend(map(_dense, body.sparse_initializer))
            body.ClearField("sparse_initializer")
        for value in values:
            if _foreign_kind(value.type):
                value.ClearField("type")
        for node in body.node:
            _make_constant_dense(node)


def _make_constant_dense(node: onnx.NodeProto) -> None:
    for attribute in node.attribute if node.op_type == "Constant" else ():
        if attribute.HasField("sparse_tensor"):
            attribute.CopyFrom(onnx.helper.make_attribute("value", _dense(attribute.sparse_tensor)))


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    name, shape = sparse.values.name, tuple(sparse.dims)
    values, indices = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
    if math.prod(shape) * values.itemsize > _MOST_DENSE_BYTES:
        raise LoadError(
            f"the sparse tensor '{name}' of shape {list(shape)} is computed as a dense one, which "
            f"may have {_MOST_DENSE_BYTES} bytes at most."
        )
    dense = np.full(shape, "" if values.dtype.hasobject else 0, values.dtype)
    if (indices < 0).any():
        raise ValueError(f"the sparse tensor {name!r} has a negative index")
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return onnx.numpy_helper.from_array(dense, name)


def _made_by_zip_map(graph: onnx.GraphProto) -> set[str]:
    names: set[str] = set()
    for node in graph.node:
        is_copy = node.op_type == "Identity" and not names.isdisjoint(node.input)
        if is_copy or (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap"):
            names.update(node.output)
    return names


def _foreign_kind(declared: onnx.TypeProto) -> str | None:
    """Words for a type that is, or holds, one that onnx-ir lacks."""
    match declared.WhichOneof("value"):
        case "map_type":
            return "a map type"
        case "opaque_type":
            return "an opaque type"
        case "sparse_tensor_type":
            return "a sparse tensor type"
        case "sequence_type":
            return _foreign_kind(declared.sequence_type.elem_type)
        case "optional_type":
            return _foreign_kind(declared.optional_type.elem_type)
    return None
