"""Makes random ops draw from the call's seed.

A back end's own random ops keep their state in the session, so a call's numbers would depend on all
calls before it. Each is replaced by arithmetic on a key, which is the graph's hidden last input.
Every op has its own stream of that key, and every step of a loop has its own key.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from jitserve_engines.corrections.generator import Generator
from jitserve_engines.errors import LoadError
from jitserve_engines.graph.reading import all_nodes, kind_of, opset_of
from jitserve_engines.runtime.marshalling import KEY

_Replacement: TypeAlias = Callable[[Generator, ir.Node, ir.Value], list[ir.Value]]

_HAS_PLAIN_SCAN, _HAS_CAST_LIKE = 9, 15
_FLOAT, _DOUBLE, _INT64 = ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64


def find_draws(model: ir.Model) -> list[ir.Node]:
    """The ops that may draw random numbers."""
    graphs = (model.graph, *(function.graph for function in model.functions.values()))
    return [node for graph in graphs for node in all_nodes(graph) if _is_draw(node)]


def seed_draws(model: ir.Model) -> None:
    """Change `model` in place. Its functions must have been inlined."""
    if not (found := find_draws(model)):
        return
    if any(node.inputs and _dtype(node) is None for node in found):
        common.ShapeInferencePass(strict_mode=False, data_prop=False)(model)
    key = ir.val(KEY, _INT64, ir.Shape([]))
    model.graph.inputs.append(key)
    _seed(Generator(opset_of(model)), model.graph, key)


def _is_draw(node: ir.Node) -> bool:
    if kind_of(node) not in _REPLACEMENTS:
        return False
    if node.op_type != "Dropout":
        return True
    ratio, training = (*node.inputs, None, None)[1:3]
    return training is not None and not _is_zero(training) and not (ratio and _is_zero(ratio))


def _is_zero(value: ir.Value) -> bool:
    known = ir.convenience.get_const_tensor(value)
    return known is not None and not known.numpy().any()


def _seed(g: Generator, graph: ir.Graph, key: ir.Value) -> None:
    for node in list(graph):
        if _is_draw(node):
            _replace(g, node, _REPLACEMENTS[node.op_type](g, node, key))
        for body in _drawing_bodies(node):
            if node.op_type == "If":
                _seed(g, body, key)
                continue
            step_key = g.step_key(key, _step(g, node, body))
            g.insert_before(body[0])
            _seed(g, body, step_key)


def _drawing_bodies(node: ir.Node) -> Iterator[ir.Graph]:
    for _, found in sorted(node.attributes.items()):
        if found.type == ir.AttributeType.GRAPH and any(map(_is_draw, found.value.all_nodes())):
            yield found.as_graph()


def _step(g: Generator, loop: ir.Node, body: ir.Graph) -> ir.Value:
    """The number of the step that `body` is in. A loop that has none is given one."""
    if loop.op_type == "Loop":
        return body.inputs[0]
    step = ir.val(g.name(), _INT64, ir.Shape([]))
    if loop.op_type == "Scan" and g.opset >= _HAS_PLAIN_SCAN:
        states = len(loop.inputs) - (loop.attributes.get_int("num_scan_inputs") or 0)
        axis = (loop.attributes.get_ints("scan_input_axes") or [0])[0]
        count = g.op("Gather", [g.op("Shape", [_operand(loop, states)]), g.constant(axis)])
        steps = g.positions(count)
        loop.attributes.add(ir.AttrInt64("num_scan_inputs", len(loop.inputs) - states + 1))
        for name in ("scan_input_axes", "scan_input_directions"):
            if given := loop.attributes.get_ints(name):
                loop.attributes.add(ir.AttrInt64s(name, [*given, 0]))
    elif loop.op_type == "SequenceMap":
        count = g.op("SequenceLength", [_operand(loop, 0)])
        steps = g.op("SplitToSequence", [g.positions(count)], keepdims=0)
    else:
        raise LoadError(f"random ops in this form of {loop.op_type} are not supported.")
    g.insert_before(loop)
    loop.resize_inputs(len(loop.inputs) + 1)
    loop.replace_input_with(len(loop.inputs) - 1, steps)
    body.inputs.append(step)
    return step


def _replace(g: Generator, node: ir.Node, results: list[ir.Value]) -> None:
    assert node.graph is not None
    g.insert_before(node)
    for old, new in zip(node.outputs, results, strict=False):
        if old.name:
            ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)
            new.name, old.name = old.name, new.name
            new.type, new.shape = old.type or new.type, old.shape
            new.metadata_props.update(old.metadata_props)
    node.graph.remove(node, safe=True)


def _operand(node: ir.Node, position: int) -> ir.Value:
    value = node.inputs[position]
    if value is None:
        raise ValueError(f"{node.op_type} lacks an operand")
    return value


def _dtype(node: ir.Node) -> ir.DataType | None:
    if code := node.attributes.get_int("dtype"):
        return ir.DataType(code)
    if node.op_type == "Multinomial":
        return ir.DataType.INT32
    return (_operand(node, 0).dtype or node.outputs[0].dtype) if node.inputs else _FLOAT


def _as_result(g: Generator, node: ir.Node, x: ir.Value) -> ir.Value:
    dtype = _dtype(node)
    if dtype is None and g.opset >= _HAS_CAST_LIKE:
        return g.op("CastLike", [x, _operand(node, 0)])
    return g.cast(x, dtype or _FLOAT)


def _shape(g: Generator, node: ir.Node) -> ir.Value:
    if node.inputs:
        return g.op("Shape", [_operand(node, 0)])
    return g.constant(list(node.attributes["shape"].as_ints()))


def _number(node: ir.Node, name: str, default: float) -> float:
    return float(node.attributes[name].as_float()) if name in node.attributes else default


def _uniform(g: Generator, node: ir.Node, key: ir.Value) -> list[ir.Value]:
    low, high = _number(node, "low", 0), _number(node, "high", 1)
    kind = (_dtype(node) or _FLOAT).numpy().type
    highest = float(np.nextafter(kind(high), kind(low)))  # Nothing may round to `high` itself.
    return [_as_result(g, node, g.scaled(g.uniform(key, _shape(g, node)), highest - low, low))]


def _normal(g: Generator, node: ir.Node, key: ir.Value) -> list[ir.Value]:
    mean, scale = _number(node, "mean", 0), _number(node, "scale", 1)
    return [_as_result(g, node, g.scaled(g.normal(key, _shape(g, node)), scale, mean))]


def _bernoulli(g: Generator, node: ir.Node, key: ir.Value) -> list[ir.Value]:
    chances = g.cast(_operand(node, 0), _DOUBLE)
    return [_as_result(g, node, g.op("Less", [g.uniform(key, _shape(g, node)), chances]))]


def _multinomial(g: Generator, node: ir.Node, key: ir.Value) -> list[ir.Value]:
    """The largest of the logits plus Gumbel noise follows their softmax."""
    samples = g.constant([node.attributes.get_int("sample_size", 1)])
    uniform = g.uniform(key, g.op("Concat", [samples, _shape(g, node)], axis=0))
    noise = g.op("Log", [g.op("Neg", [g.op("Log", [uniform])])])
    # Beside large logits, the noise would be lost in rounding.
    logits = g.op("LogSoftmax", [g.cast(_operand(node, 0), _FLOAT)], axis=1)
    scores = g.op("Sub", [logits, g.cast(noise, _FLOAT)])
    return [_as_result(g, node, g.op("Transpose", [g.op("ArgMax", [scores], axis=2, keepdims=0)]))]


def _dropout(g: Generator, node: ir.Node, key: ir.Value) -> list[ir.Value]:
    x, ratio, training = _operand(node, 0), node.inputs[1], _operand(node, 2)
    given = g.constant(0.5, _DOUBLE) if ratio is None else g.cast(ratio, _DOUBLE)
    rate = g.op("Reshape", [g.op("Mul", [given, g.cast(training, _DOUBLE)]), g.constant([])])
    is_wrong = g.cast(g.cast(g.op("Floor", [rate]), ir.DataType.BOOL), _INT64)
    expects = "a dropout ratio of at least 0 and below 1"
    one = g.op("Gather", [g.constant([1], _DOUBLE), is_wrong], expects)
    kept = g.op("Greater", [g.uniform(key, _shape(g, node)), rate])
    scales = g.op("Div", [g.cast(kept, _DOUBLE), g.op("Sub", [one, rate])])
    return [g.op("Mul", [x, _as_result(g, node, scales)]), kept]


_REPLACEMENTS: dict[str, _Replacement] = {
    "Bernoulli": _bernoulli,
    "Dropout": _dropout,
    "Multinomial": _multinomial,
    "RandomNormal": _normal,
    "RandomNormalLike": _normal,
    "RandomUniform": _uniform,
    "RandomUniformLike": _uniform,
}
