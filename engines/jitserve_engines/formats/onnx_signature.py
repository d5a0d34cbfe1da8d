"""Changes what an ONNX model takes and gives."""

import itertools
from collections.abc import Iterator, Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from jitserve_engines.formats.declarations import InputShapes
from jitserve_engines.formats.redeclaring import check_outputs, check_shapes
from jitserve_engines.graph.nodes import SAVED_NAME
from jitserve_engines.tensors.signature import DYNAMIC


def redeclare(
    function: str, model: ir.Model, shapes: InputShapes, outputs: Sequence[str] | None
) -> None:
    """Change `model` in place. Raises `LoadError` if the settings do not fit it."""
    if outputs is not None:
        check_outputs(function, outputs, list(map(public_name, model.graph.outputs)))
        _rename_outputs(model, outputs)
    if not shapes:
        return
    inputs = {public_name(value): value for value in model.graph.inputs}
    ranks = {name: None if x.shape is None else len(x.shape) for name, x in inputs.items()}
    check_shapes(function, shapes, ranks)
    for name, shape in shapes.items():
        inputs[name].shape = ir.Shape([None if size == DYNAMIC else size for size in shape])
    infer_sizes_again(model)


def public_name(value: ir.Value) -> str:
    return value.metadata_props.get(SAVED_NAME, value.name or "")


def infer_sizes_again(model: ir.Model) -> None:
    """Forget the sizes that the file derives from its inputs', since back ends rely on them."""
    ranks = [None if value.shape is None else len(value.shape) for value in model.graph.outputs]
    in_functions = (node for each in model.functions.values() for node in each.all_nodes())
    for node in itertools.chain(model.graph.all_nodes(), in_functions):
        for value in node.outputs:
            value.shape = None
    inner = (value for graph in model.graph.subgraphs() for value in graph.inputs)
    for value in inner:
        if value.shape is not None:
            value.shape = ir.Shape([None] * len(value.shape))
    shapes = inferred_output_shapes(model)
    for value, shape, rank in zip(model.graph.outputs, shapes, ranks, strict=True):
        if value.producer() is not None:
            value.shape = ir.Shape([None] * rank) if shape is None and rank is not None else shape


def inferred_output_shapes(model: ir.Model) -> list[ir.Shape | None]:
    """As ONNX infers them for calls that give no optional input."""
    copy = common.RemoveInitializersFromInputsPass()(model.clone()).model
    copy = common.ShapeInferencePass(check_type=False, strict_mode=False)(copy).model
    return [
        None if shape is None else ir.Shape([n if isinstance(n, int) else None for n in shape])
        for shape in (value.shape for value in copy.graph.outputs)
    ]


def replace_output(graph: ir.Graph, position: int, source: ir.Value, name: str) -> ir.Value:
    """Make a copy of `source`, under `name` or one like it, the output at `position`."""
    node = ir.node("Identity", [source])
    copy = node.outputs[0]
    copy.name = next(_free_names(graph, name))
    if copy.name != name:
        copy.metadata_props[SAVED_NAME] = name
    copy.type, copy.shape = source.type, source.shape
    graph.append(node)
    graph.outputs[position] = copy
    graph.opset_imports.setdefault("", 13)  # A file may have only `ai.onnx.ml` ops.
    return copy


def _rename_outputs(model: ir.Model, names: Sequence[str]) -> None:
    for position, (value, name) in enumerate(zip(list(model.graph.outputs), names, strict=True)):
        if public_name(value) != name:
            replace_output(model.graph, position, value, name)


def _free_names(graph: ir.Graph, name: str) -> Iterator[str]:
    taken = {value.name for node in graph.all_nodes() for value in node.outputs}
    for each in (graph, *graph.subgraphs()):
        taken |= {*(value.name for value in each.inputs), *each.initializers}
    numbered = (f"{name}#{number}" for number in itertools.count())
    return (each for each in itertools.chain([name], numbered) if each not in taken)
