"""Finds graphs that could crash OpenVINO while it compiles them.

It folds what follows from constants and fixed sizes, with simpler kernels than a run uses. They
check little. Given an empty operand, those that broadcast write a whole row outside their result.
"""

from collections.abc import Callable, Iterator, Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from jitserve_engines.backends.onnxruntime.sessions import run_once
from jitserve_engines.backends.openvino.prepared import Incompatible
from jitserve_engines.corrections.editor import Editor
from jitserve_engines.tensors.signature import Array

MakeInputs = Callable[[], Sequence[Array] | None]
"""Makes inputs that the function accepts, if it can."""

_TAKE_EMPTY = ("Cast", "Concat", "ConstantOfShape", "Identity", "ReduceProd", "Shape", "Size")
_TAKE_EMPTY_SETTINGS = ("Expand", "Reduce", "Reshape", "Resize", "Squeeze")


def refuse_unsafe_folding(model: ir.Model, sample: MakeInputs) -> None:
    """Raises `Incompatible`.

    ONNX infers fewer shapes than OpenVINO does. But what is empty or invalid for all inputs is so
    for any one, which onnxruntime can try.
    """
    from_data = _from_data(model.graph)
    doubtful = dict(_operands_that_may_be_empty(model.graph, from_data))
    folded = (node for node in model.graph if from_data.isdisjoint(node.outputs))
    if not doubtful and all(node.op_type == "Constant" for node in folded):
        return
    if (inputs := sample()) is None:
        raise Incompatible("no invented inputs fit it, to show that its constants can be computed")
    sizes = _sizes(model, list(doubtful), inputs) if doubtful else []
    for op, size in zip(doubtful.values(), sizes, strict=True):
        if not size:
            raise Incompatible(f"it gives an empty tensor to {op}, which can crash OpenVINO")


def _from_data(graph: ir.Graph) -> set[ir.Value]:
    """The values that the inputs' contents decide."""
    found = set(graph.inputs)
    for node in graph:
        if node.op_type not in ("Shape", "Size") and not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def _operands_that_may_be_empty(
    graph: ir.Graph, from_data: set[ir.Value]
) -> Iterator[tuple[str, str]]:
    """Those that are not `from_data`, or that are declared empty: each name and its op."""
    for node in graph:
        for position, value in enumerate(node.inputs):
            if value is None or _is_harmless(node.op_type, position):
                continue
            if _is_empty(value) or (value not in from_data and _may_be_empty(value)):
                yield str(value.name), node.op_type


def _is_harmless(op: str, position: int) -> bool:
    """An empty list of axes, sizes or scales is ordinary, and so is joining one to others."""
    return op in _TAKE_EMPTY or (position > 0 and op.startswith(_TAKE_EMPTY_SETTINGS))


def _may_be_empty(value: ir.Value) -> bool:
    return value.shape is None or not value.shape.is_static()


def _is_empty(value: ir.Value) -> bool:
    return value.shape is not None and 0 in value.shape


def _sizes(model: ir.Model, names: Sequence[str], inputs: Sequence[Array]) -> list[Array]:
    probe, editor = model.clone(), Editor("size")
    graph = probe.graph
    values = ir.convenience.create_value_mapping(graph)
    feed = {str(value.name): array for value, array in zip(graph.inputs, inputs, strict=True)}
    graph.outputs.clear()
    graph.outputs.extend([editor.op("Size", [values[name]]) for name in names])
    editor.append(graph)
    common.RemoveUnusedNodesPass()(probe)
    for name, value in list(graph.initializers.items()):
        if isinstance(tensor := value.const_value, ir.Tensor):  # Mapped weights need no copy.
            feed[name] = tensor.numpy()
            del graph.initializers[name]
            value.const_value, value.dtype, value.shape = None, tensor.dtype, tensor.shape
            graph.inputs.append(value)
    try:
        return run_once(ir.to_proto(probe).SerializeToString(), feed)
    except Exception as error:  # onnxruntime's errors have no common base.
        raise Incompatible(f"the sizes of its tensors cannot be found: {error}") from error
