"""Pools and convolutions whose padding onnxruntime gets wrong."""

import math

import numpy as np
import onnx_ir as ir

from jitserve_engines.corrections.specification.form import Form, Uncorrectable
from jitserve_engines.corrections.terms import Term
from jitserve_engines.graph.reading import attribute, is_used
from jitserve_engines.tensors.signature import Array

_PADS_AS_OPERAND = 11
_WITHOUT_OVERHANG = ("pytorch", "paddle")


def is_dilated_and_same(node: ir.Node) -> bool:
    return _is_dilated(node) and attribute(node, "auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def pad_to_same(form: Form) -> None:
    """onnxruntime pads as if the window were not dilated, or fails."""
    node, x = form.node, form.operand()
    if form.opset < _PADS_AS_OPERAND:
        raise Uncorrectable("with dilations and auto_pad, before opset 11")
    operand_type = x.value.dtype or form.dtype
    if operand_type != form.dtype or any(map(is_used, node.outputs[1:])):
        raise Uncorrectable("with dilations and auto_pad, and with integers or indices")
    op, constant = form.editor.op, form.editor.constant
    spans, strides = (constant([1, 1, *each]) for each in (_spans(node), _strides(node)))
    # The last window starts at the last multiple of the stride within the input.
    last = op("Sub", [op("Shape", [x.value]), constant(1)])
    beyond = op("Sub", [op("Sub", [spans, constant(1)]), op("Mod", [last, strides])])
    total = op("Div", [op("Add", [beyond, op("Abs", [beyond])]), constant(2)])
    half = op("Div", [total, constant(2)])
    sides = [half, op("Sub", [total, half])]
    if node.attributes.pop("auto_pad").value == "SAME_LOWER":
        sides.reverse()
    node.attributes.pop("ceil_mode", None)
    pads = op("Concat", sides, axis=0)
    result = form.applied_to(x.op("Pad", pads, -math.inf if node.op_type == "MaxPool" else 0.0))
    if node.op_type == "AveragePool" and not attribute(node, "count_include_pad"):
        result /= form.applied_to(_ones_like(x).op("Pad", pads))
    form.replace_with(result)


def may_overhang(node: ir.Node) -> bool:
    is_explicit = attribute(node, "auto_pad", "NOTSET") == "NOTSET"
    counts = attribute(node, "ceil_mode") and attribute(node, "count_include_pad")
    return bool(is_explicit and counts and max(attribute(node, "strides") or [1]) > 1)


def pad_overhang(form: Form) -> None:
    """ONNX counts the part of a last window that lies beyond the padding.

    PyTorch and Paddle leave it out, as onnxruntime does, so their files keep their answers.
    """
    node = form.node
    if form.producer.lower().startswith(_WITHOUT_OVERHANG):
        return
    spans = _spans(node)
    before, after = np.reshape(attribute(node, "pads", [0] * 2 * len(spans)), (2, -1))
    after = np.minimum(after + _strides(node) - 1, spans - 1)  # No window starts in the padding.
    for name in ("pads", "ceil_mode"):
        node.attributes.pop(name, None)
    pads, x = [int(size) for size in (0, 0, *before, 0, 0, *after)], form.operand()
    if form.opset < _PADS_AS_OPERAND:
        form.replace_with(form.applied_to(x.op("Pad", pads=pads)))
    else:
        form.replace_with(form.applied_to(x.op("Pad", form.editor.constant(pads))))


def _is_dilated(node: ir.Node) -> bool:
    return any(step > 1 for step in attribute(node, "dilations", ()))


def _spans(node: ir.Node) -> Array:
    """How far a window reaches along each spatial axis."""
    kernel = attribute(node, "kernel_shape")
    if kernel is None:
        weights = node.inputs[-1 if len(node.inputs) < 2 else 1]
        if weights is None or weights.shape is None or not weights.shape.is_static():
            raise Uncorrectable("with dilations and auto_pad, and a kernel of unknown size")
        kernel = weights.shape.numpy()[2:]
    spans: Array = (np.array(kernel) - 1) * attribute(node, "dilations", 1) + 1
    return spans


def _strides(node: ir.Node) -> Array:
    return np.array(attribute(node, "strides") or [1] * len(attribute(node, "dilations")))


def _ones_like(x: Term) -> Term:
    return x.term(1.0).op("Expand", x.op("Shape"))
