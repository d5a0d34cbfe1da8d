"""Makes a graph say whether OpenVINO's answer can be trusted.

OpenVINO does not check indices or divisors, computes integers in 32 bits or as floats, and loses
NaN and infinity in many kernels. So the graph gets a last output that is false where that mattered,
and operands that would crash it are replaced.
"""

import functools

import numpy as np
import onnx_ir as ir

from jitserve_engines.backends.openvino.limits import EXACT_INTEGERS, ORDINARY_FLOATS
from jitserve_engines.backends.openvino.magnitudes import values_to_watch
from jitserve_engines.corrections.operand_checks import ALONG_AXIS, BY_COORDINATES, OperandChecker
from jitserve_engines.corrections.reading import readers
from jitserve_engines.graph.reading import attributes_of, opset_of

_SUMS = ("ReduceSum", "ReduceProd", "ReduceSumSquare", "ReduceL1", "CumSum")
_ARITHMETIC = ("Add", "Sub", "Sum", "Mul", "Neg", "Abs", "Pow", "MatMul", "Einsum", *_SUMS)
_AXES_AS_OPERAND = 18
_RESTORED_SIGMOID = "jitserve.restored"  # Those whose small values can show in an answer.
_FARTHEST_SAMPLE = 64.0  # Far outside an image, the back ends round coordinates differently.
_SUBNORMAL_EXPONENTS = (-95.25, 8.75)  # The middle of -104 to -86.5, and half that range.
_BOOL, _FLOAT = ir.DataType.BOOL, ir.DataType.FLOAT


def add_checks(model: ir.Model) -> None:
    """Needs opset 13 or later, and the dtypes of the graph's values."""
    checker = _Checker(model)
    model.graph.outputs.append(checker.check(model.graph))


class _Checker(OperandChecker):
    def __init__(self, model: ir.Model) -> None:
        super().__init__()
        self._opset = opset_of(model)
        self._from_data = set(model.graph.inputs)
        """Values that depend on the contents of inputs. Those from sizes alone stay small."""

    def check(self, graph: ir.Graph) -> ir.Value:
        """Guard the graph's nodes, and return whether all of them were fine."""
        verdicts = []
        watched = list(values_to_watch(graph))
        for node in list(graph):
            if node.op_type not in ("Shape", "Size") and not self._from_data.isdisjoint(
                node.inputs
            ):
                self._from_data.update(node.outputs)
            verdicts += self._guard(node)
        verdicts += [self._is_ordinary(value, node) for value, node in watched]
        fine = functools.reduce(self._both, verdicts, self._constant(True, _BOOL))
        fine = self._op("Identity", [fine])
        fine.dtype, fine.shape = _BOOL, ir.Shape([])
        self._editor.append(graph)
        return fine

    def _guard(self, node: ir.Node) -> list[ir.Value]:
        if node.op_type == "Resize" and node.attributes.get_string("mode", "nearest") == "nearest":
            return [self._guard_nearest(node)]
        operands = [value for value in node.inputs if value is not None]
        dtype = node.outputs[0].dtype if node.outputs else None
        verdicts = [self._guard_exponent(operands[0])] if _has_tail(node) else []
        if node.op_type == "Pad":
            verdicts += self._guard_pads(node, operands[1])
        if node.op_type == "GridSample":
            farthest = self._op("ReduceMax", [self._op("Abs", operands[1:])], keepdims=0)
            verdicts.append(self._op("Less", [farthest, self._constant(_FARTHEST_SAMPLE, _FLOAT)]))
        if node.op_type in ALONG_AXIS + BY_COORDINATES:
            verdicts += self._guard_indices(node, operands[0], operands[1])
            verdicts += self._guard_repeats(node)
        if dtype is not None and dtype.is_integer():
            if node.op_type in ("Div", "Mod"):
                verdicts += self._guard_divisor(node, operands[1], dtype)
            if node.outputs[0] in self._from_data:
                verdicts += self._guard_range(node, operands, dtype)
        self._editor.insert_before(node)
        return verdicts

    def _guard_range(
        self, node: ir.Node, operands: list[ir.Value], dtype: ir.DataType
    ) -> list[ir.Value]:
        """Compute the result in floats too, to see whether it is small enough to be exact."""
        if node.op_type == "Cast" and operands[0].dtype != _BOOL:
            result = self._op("Cast", operands, to=_FLOAT)
        elif node.op_type in _ARITHMETIC:
            count = 1 if node.op_type in _SUMS else len(operands)
            floats = [self._op("Cast", [value], to=_FLOAT) for value in operands[:count]]
            attributes = attributes_of(node)
            result = self._op(node.op_type, floats + operands[count:], **attributes)
        else:
            return []
        limits = np.iinfo(dtype.numpy())
        low = self._constant(max(limits.min, 1 - EXACT_INTEGERS), _FLOAT)
        high = self._constant(min(limits.max + 1, EXACT_INTEGERS), _FLOAT)
        return [self._between(result, low, high)]

    def _guard_pads(self, node: ir.Node, pads: ir.Value) -> list[ir.Value]:
        """A negative pad that crops a whole axis makes OpenVINO write outside its tensor."""
        if ir.convenience.get_const_tensor(pads) is not None:  # `inexact_use` has seen them.
            return []
        node.replace_input_with(1, self._op("Max", [pads, self._constant(0)]))
        return [self._all(self._op("GreaterOrEqual", [pads, self._constant(0)]))]

    def _guard_exponent(self, exponent: ir.Value) -> ir.Value:
        """OpenVINO gives 0 where the result is subnormal, which can change a ranking or a ratio."""
        middle, reach = (self._constant(number, _FLOAT) for number in _SUBNORMAL_EXPONENTS)
        distances = self._op("Abs", [self._op("Sub", [exponent, middle])])
        return self._op("Greater", [self._op("ReduceMin", [distances], keepdims=0), reach])

    def _guard_nearest(self, node: ir.Node) -> ir.Value:
        """Except at whole factors, rounding can pick another neighbour than onnxruntime's."""
        source = node.inputs[0]
        assert source is not None and node.graph is not None
        sizes = self._op("Max", [self._op("Shape", [source]), self._constant(1)])
        remainders = self._op("Mod", [self._op("Shape", [node.outputs[0]]), sizes])
        fine = self._all(self._op("Equal", [remainders, self._constant(0)]))
        self._editor.append(node.graph)
        return fine

    def _is_ordinary(self, value: ir.Value, node: ir.Node | None) -> ir.Value:
        """A sum is NaN if any term is, and NaN is not less than anything."""
        if node and node.op_type == "Softmax":  # Masks of -inf are fine, but for a whole row.
            total = self._op("ReduceSum", [value], keepdims=0)
            no_nan = self._op("Less", [total, self._constant(np.inf, _FLOAT)])
            axes = [node.attributes.get_int("axis", -1)]
            if self._opset < _AXES_AS_OPERAND:
                peaks = self._op("ReduceMax", [value], axes=axes)
            else:
                peaks = self._op("ReduceMax", [value, self._constant(axes)])
            return self._both(no_nan, self._is_small(peaks))
        return self._is_small(value)

    def _is_small(self, value: ir.Value) -> ir.Value:
        total = self._op("ReduceL1", [value], keepdims=0)
        return self._op("Less", [total, self._constant(ORDINARY_FLOATS, _FLOAT)])


def _has_tail(node: ir.Node) -> bool:
    """A sigmoid that is only returned may end in 0, as Paddle's does a little further down."""
    if (node.name or "").startswith(_RESTORED_SIGMOID):
        return any(readers(node.outputs[0]))
    return node.op_type == "Exp"
