"""Keeps the product of an image and its channels' gates in onnxruntime's blocked layout.

Its optimiser can broadcast a sum in that layout, but not a product. So each squeeze-and-excitation
block makes it convert the whole image out and back, and the residual sum after it as well. Here
the optimiser is shown a sum in the product's place, which becomes a product again in its result.
"""

from collections.abc import Callable, Mapping

import onnx
from onnx import TensorProto, helper

from jitserve_engines.compiler.blocked_layout import producers_of

_MARK = "jitserve.gate"
_SQUEEZES = ("GlobalAveragePool", "ReduceMean")
_EXCITES = ("BatchNormalization", "Conv", "HardSigmoid", "HardSwish", "Relu", "Sigmoid")
_LONGEST_GATE = 8
_BLOCKED_RANK = 5
_EXPAND_OPSET, _PART_OF_SHAPE_OPSET = 8, 15


def optimise_around(graph: bytes, optimised: Callable[[bytes], onnx.ModelProto]) -> onnx.ModelProto:
    """What `optimised` makes of `graph`. It may be called twice, and the last call counts."""
    if products := _disguise(disguised := onnx.load_model_from_string(graph)):
        model = optimised(disguised.SerializeToString())
        if _restore(model, products):
            return model
    return optimised(graph)


def _disguise(model: onnx.ModelProto) -> dict[str, str]:
    """Turn those products into sums. Returns their names by their marks."""
    if not _has_opset(model, _EXPAND_OPSET):
        return {}
    producers = producers_of(model.graph)
    terms = [name for node in model.graph.node if node.op_type == "Add" for name in node.input]
    if any(_is_gate(name, producers) for name in terms):
        return {}  # The optimiser might merge a real sum with its seeming twin.
    products: dict[str, str] = {}
    for node in model.graph.node:
        if node.op_type != "Mul" or node.domain or len(node.input) != 2:
            continue
        image, gate = sorted(node.input, key=lambda name: _is_gate(name, producers))
        if _is_gate(gate, producers) and not _is_gate(image, producers):
            mark = f"{_MARK}#{len(products)}"
            products[mark] = node.name
            node.op_type, node.name = "Add", mark
            node.input[:] = image, gate
    return products


def _restore(model: onnx.ModelProto, products: Mapping[str, str]) -> bool:
    """False if the optimiser has fused or merged one of the sums. Its result is then wrong."""
    graph = model.graph
    places = [n for n, node in enumerate(graph.node) if node.name in products]
    if [graph.node[n].op_type for n in places] != ["Add"] * len(products):
        return False
    targets = {each.name for each in graph.initializer if list(each.dims) == [_BLOCKED_RANK]}
    reshapes = [node for node in graph.node if node.op_type == "Reshape"]
    blocked = {node.output[0] for node in reshapes if node.input[-1] in targets}
    for place in reversed(places):
        node = graph.node[place]
        mark, node.op_type, node.name = node.name, "Mul", products[node.name]
        if blocked.issuperset(node.input):
            _widen_gate(model, place, mark)
    return True


def _widen_gate(model: onnx.ModelProto, place: int, mark: str) -> None:
    """Blocks are the last axis. A product is quick only on long runs, so repeat them for a row."""
    graph = model.graph
    image, gate = graph.node[place].input
    shape, axes, row, wide = (f"{mark}.{part}" for part in ("shape", "axes", "row", "wide"))
    graph.node[place].input[1] = wide
    graph.node.insert(place, helper.make_node("Expand", [gate, row], [wide], wide))
    if _has_opset(model, _PART_OF_SHAPE_OPSET):
        graph.node.insert(place, helper.make_node("Shape", [image], [row], row, start=3))
        return
    graph.initializer.append(helper.make_tensor(axes, TensorProto.INT64, [2], [3, 4]))
    graph.node.insert(place, helper.make_node("Gather", [shape, axes], [row], row))
    graph.node.insert(place, helper.make_node("Shape", [image], [shape], shape))


def _has_opset(model: onnx.ModelProto, version: int) -> bool:
    return any(each.domain == "" and each.version >= version for each in model.opset_import)


def _is_gate(name: str, producers: Mapping[str, onnx.NodeProto]) -> bool:
    """Whether convolutions make it from an image's mean."""
    passed: list[str] = []
    while (node := producers.get(name)) and node.input and len(passed) < _LONGEST_GATE:
        if node.op_type not in _EXCITES:
            return node.op_type in _SQUEEZES and "Conv" in passed
        passed.append(node.op_type)
        name = node.input[0]
    return False
