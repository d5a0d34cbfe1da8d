"""Finds graphs that one of onnxruntime's optimisers is known to misread.

Each of these gives wrong values without an error, and a comparison on invented inputs can miss it:
in a branch that they do not take, or at values that they do not reach.
"""

import functools
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeAlias

import onnx_ir as ir

from jitserve_engines.compiler.passes.certain_types import Shape, certain_types
from jitserve_engines.graph.reading import all_nodes, attribute, constant_of, kind_of, operand

ShapeOf: TypeAlias = Callable[[ir.Value | None], Shape | None]

_SAFE_SCALES = (1e-6, 1e6)


def misreading_optimisers(model: ir.Model) -> tuple[str, ...]:
    """Never raises, and changes nothing."""
    types = functools.cache(lambda: certain_types(model))

    def shape_of(value: ir.Value | None) -> Shape | None:
        return types()[value].shape if value in types() else None

    found: set[str] = set()
    in_functions = (function.all_nodes() for function in model.functions.values())
    for node in chain(all_nodes(model.graph), *in_functions):
        if check := _CHECKS.get(kind_of(node)):
            try:
                found.update(check(node, shape_of))
            except Exception:  # It is malformed, which the back end reports.
                continue
    return tuple(sorted(found))


def _division(node: ir.Node, shape_of: ShapeOf) -> Iterator[str]:
    """The fusions of a norm look at the kinds of its ops, and not at all of their operands."""
    for position, value in enumerate(node.inputs):
        if not (total := _fused_from(_first(_fused_from(value, "Sqrt")), "Add")):
            continue
        for variance, epsilon in (total.inputs, reversed(total.inputs)):
            mean = _fused_from(variance, "ReduceMean")
            if mean and (power := _fused_from(_first(mean), "Pow")):
                is_usual = position == 1 and _is_usual_norm(mean, power)
                ranks = (len(shape_of(each) or ()) for each in (epsilon, power.inputs[1]))
                if not is_usual or max(ranks) > max(1, len(shape_of(variance) or ())):
                    yield from ("LayerNormFusion", "SimplifiedLayerNormFusion")
    yield from _scaling(node, shape_of)


def _is_usual_norm(variance: ir.Node, power: ir.Node) -> bool:
    exponent = constant_of(power.inputs[1], at_most=1)
    if exponent is None or exponent.item() != 2 or not attribute(variance, "keepdims", 1):
        return False
    if (centring := _fused_from(_first(power), "Sub")) is None:
        return True
    mean = _fused_from(centring.inputs[1], "ReduceMean")
    is_reversed = _fused_from(centring.inputs[0], "ReduceMean") is not None
    return not is_reversed and (mean is None or bool(attribute(mean, "keepdims", 1)))


def _scaling(node: ir.Node, _: ShapeOf) -> Iterator[str]:
    """A scale before a product is applied after it, when the product may have overflowed."""
    if any(kind_of(user) == "MatMul" for user in node.outputs[0].consumers()):
        for value in node.inputs:
            scale = constant_of(value, at_most=1)
            if scale is not None and not _SAFE_SCALES[0] <= abs(scale.item()) <= _SAFE_SCALES[1]:
                yield "MatMulScaleFusion"


def _multiplication(node: ir.Node, shape_of: ShapeOf) -> Iterator[str]:
    """The scales of an integer product are taken for one number and one row."""
    yield from _scaling(node, shape_of)
    for product, scales in (node.inputs, reversed(node.inputs)):
        if _fused_from(product, "MatMulInteger") and (both := _fused_from(scales, "Mul")):
            shapes = [shape_of(value) for value in both.inputs]
            if any(shape is not None and len(shape) > 1 for shape in shapes):
                yield "MatMulIntegerToFloatFusion"


def _product(node: ir.Node, shape_of: ShapeOf) -> Iterator[str]:
    """A transposed matrix times a vector loses its transposition."""
    if _fused_from(node.inputs[0], "Transpose") and len(shape_of(node.inputs[1]) or (0, 0)) == 1:
        yield "MatmulTransposeFusion"


def _clip(node: ir.Node, _: ShapeOf) -> Iterator[str]:
    """A Relu that makes a bound is taken for one that makes the values."""
    if any(_fused_from(bound, "Relu") for bound in node.inputs[1:]):
        yield "FuseReluClip"


def _quantiser(node: ir.Node, _: ShapeOf) -> Iterator[str]:
    """A Relu or Clip before it is dropped as if every scale were positive."""
    scale = constant_of(operand(node, 1))
    if scale is not None and (scale <= 0).any():
        yield from ("ClipQuantRewrite", "ReluQuantRewrite")


def _fused_from(value: ir.Value | None, kind: str) -> ir.Node | None:
    """The fusions look through casts, and copies are gone before they look."""
    node = value.producer() if value else None
    while node is not None and kind_of(node) in ("Cast", "Identity") and (value := _first(node)):
        node = value.producer()
    return node if node is not None and kind_of(node) == kind else None


def _first(node: ir.Node | None) -> ir.Value | None:
    return operand(node, 0) if node else None


_CHECKS: dict[str, Callable[[ir.Node, ShapeOf], Iterator[str]]] = {
    "Clip": _clip,
    "Div": _division,
    "MatMul": _product,
    "Mul": _multiplication,
    "QuantizeLinear": _quantiser,
}
