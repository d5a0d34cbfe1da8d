"""The types and shapes of a node's results, from those of its operands."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from jitserve_engines.errors import GraphError
from jitserve_engines.graph.folding import SMALL, entries_of
from jitserve_engines.graph.schemas import IR_VERSION, OPSET, schema_of
from jitserve_engines.graph.tensor import Shape, Tensor, TensorArray
from jitserve_engines.tensors.signature import DYNAMIC, DType

_OPSETS = [onnx.helper.make_opsetid("", OPSET)]
_PLAIN_ATTRIBUTES = {
    ir.AttributeType[name] for name in ("INT", "INTS", "FLOAT", "FLOATS", "STRING")
}


class ResultType(NamedTuple):
    dtype: DType
    shape: Shape
    is_array: bool = False

    @classmethod
    def of(cls, tensor: Tensor) -> "ResultType":
        return cls(tensor.dtype, tensor.known_shape, isinstance(tensor, TensorArray))


class Inference:
    """Remembers ONNX's answers, since a model asks the same questions in each of its layers."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, list[ResultType]] = {}

    def results_of(
        self, node: ir.Node, operands: Sequence[Tensor | None], attributes: Mapping[str, Any]
    ) -> list[ResultType]:
        if (question := _question(node, operands)) is None:
            first, *rest = _from_onnx(node, operands)
        else:
            if question not in self._answers:
                self._answers[question] = _from_onnx(node, operands)
            first, *rest = self._answers[question]
        sharper = _from_partial_operands(node.op_type, operands, attributes)
        return [first._replace(shape=_both(first.shape, sharper)), *rest]


def _question(node: ir.Node, operands: Sequence[Tensor | None]) -> Hashable | None:
    """All that `_from_onnx` reads, or None if an attribute is a tensor or a graph."""
    attributes = list(node.attributes.values())
    if any(found.type not in _PLAIN_ATTRIBUTES for found in attributes):
        return None
    settings = repr([(found.name, found.value) for found in attributes])
    return node.op_type, len(node.outputs), settings, *map(_facts, operands)


def _facts(tensor: Tensor | None) -> Hashable:
    if tensor is None:
        return None
    if (array := tensor.constant) is None or array.size > SMALL:
        return ResultType.of(tensor), None
    return ResultType.of(tensor), array.shape, array.tobytes()


def _from_onnx(node: ir.Node, operands: Sequence[Tensor | None]) -> list[ResultType]:
    present = {str(tensor.value.name): tensor for tensor in operands if tensor is not None}
    types = {name: _type_proto(tensor) for name, tensor in present.items()}
    contents = {
        name: onnx.numpy_helper.from_array(tensor.constant)
        for name, tensor in present.items()
        if tensor.constant is not None and tensor.constant.size <= SMALL
    }
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            schema_of(node.op_type),
            ir.serde.serialize_node(node),
            types,
            contents,
            opset_imports=_OPSETS,
            ir_version=IR_VERSION,
        )
        return [_read_type(inferred[str(value.name)]) for value in node.outputs]
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise GraphError(f"{node.op_type} does not take {list(operands)}: {reason}") from error
    except (KeyError, TypeError) as error:
        raise GraphError(f"{node.op_type} gives no result for {list(operands)}") from error


def _type_proto(tensor: Tensor) -> onnx.TypeProto:
    shape = tensor.known_shape
    sizes = None if shape is None else [None if size == DYNAMIC else size for size in shape]
    element = onnx.helper.make_tensor_type_proto(ir.DataType.from_numpy(tensor.dtype), sizes)
    is_array = isinstance(tensor, TensorArray)
    return onnx.helper.make_sequence_type_proto(element) if is_array else element


def _read_type(proto: onnx.TypeProto) -> ResultType:
    is_array = proto.HasField("sequence_type")
    tensor = (proto.sequence_type.elem_type if is_array else proto).tensor_type
    sizes = (dim.dim_value if dim.HasField("dim_value") else DYNAMIC for dim in tensor.shape.dim)
    shape = tuple(max(size, DYNAMIC) for size in sizes) if tensor.HasField("shape") else None
    return ResultType(np.dtype(ir.DataType(tensor.elem_type).numpy()), shape, is_array)


def _both(first: Shape, second: Shape) -> Shape:
    if first is None or second is None:
        return second if first is None else first
    return tuple(b if a == DYNAMIC else a for a, b in zip(first, second, strict=True))


def _from_partial_operands(
    op_type: str, operands: Sequence[Tensor | None], attributes: Mapping[str, Any]
) -> Shape:
    """ONNX gives up on a shape operand unless all of it is constant. Often most of it is."""
    padded = [*operands, None, None, None]
    source = None if padded[0] is None else padded[0].known_shape
    if op_type == "Slice" and source is not None and padded[3] is not None:
        if (axes := padded[3].constant) is None:
            return (DYNAMIC,) * len(source)
        cut = {int(axis) % len(source) for axis in axes}
        return tuple(DYNAMIC if axis in cut else size for axis, size in enumerate(source))
    position = {"ConstantOfShape": 0, "Reshape": 1, "Expand": 1, "Resize": 3}.get(op_type)
    if position is None or (target := entries_of(padded[position])) is None or "axes" in attributes:
        return None
    sizes = tuple(DYNAMIC if size is None or size <= 0 else int(size) for size in target.ravel())
    if op_type != "Expand":
        return sizes
    if source is None:
        return None
    rank = max(len(source), len(sizes))
    pairs = zip(*((1,) * (rank - len(shape)) + shape for shape in (source, sizes)), strict=True)
    return tuple(max(a, b) if max(a, b) > 1 else min(a, b) for a, b in pairs)
