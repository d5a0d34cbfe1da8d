"""Makes a graph say whether OpenVINO's answer can be trusted.

OpenVINO does not check indices or divisors, computes integers in 32 bits or as floats, and loses
NaN and infinity in many kernels. So the graph gets a last output that is false where that mattered,
and operands that would crash it are replaced.
"""

import functools

import numpy as np
import onnx_ir as ir

from jitserve_engines.runtime.guards import Editor
from jitserve_engines.runtime.openvino.limits import EXACT_INTEGERS, ORDINARY_FLOATS
from jitserve_engines.runtime.openvino.magnitudes import values_to_watch

_ALONG_AXIS = ("Gather", "GatherElements", "ScatterElements")
_BY_COORDINATES = ("GatherND", "ScatterND")
_SUMS = ("ReduceSum", "ReduceProd", "ReduceSumSquare", "ReduceL1", "CumSum")
_ARITHMETIC = ("Add", "Sub", "Mul", "Neg", "Abs", "Pow", "MatMul", "Einsum", *_SUMS)
_AXES_AS_OPERAND = 18
_SUBNORMAL_EXPONENTS = (-95.25, 8.75)  # The middle of -104 to -86.5, and half that range.
_BOOL, _FLOAT, _INT64 = ir.DataType.BOOL, ir.DataType.FLOAT, ir.DataType.INT64


def add_checks(model: ir.Model) -> None:
    """Needs opset 13 or later, and the dtypes of the graph's values."""
    checker = _Checker(model)
    model.graph.outputs.append(checker.check(model.graph))


class _Checker:
    def __init__(self, model: ir.Model) -> None:
        self._editor = Editor("check")
        self._op = self._editor.op
        self._constant = self._editor.constant
        self._opset = model.opset_imports[""]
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
        verdicts = [self._guard_exponent(operands[0])] if node.op_type == "Exp" else []
        if node.op_type in _ALONG_AXIS + _BY_COORDINATES:
            verdicts += self._guard_indices(node, operands[0], operands[1])
        if dtype is not None and dtype.is_integer():
            if node.op_type in ("Div", "Mod"):
                verdicts += self._guard_divisor(node, operands[1], dtype)
            if node.outputs[0] in self._from_data:
                verdicts += self._guard_range(node, operands, dtype)
        self._editor.insert_before(node)
        return verdicts

    def _guard_indices(self, node: ir.Node, data: ir.Value, indices: ir.Value) -> list[ir.Value]:
        axis = node.attributes.get_int("axis", 0)
        if node.op_type in _ALONG_AXIS and _surely_within(data, axis, indices):
            return []
        shape = self._op("Shape", [data])
        if node.op_type in _ALONG_AXIS:
            sizes = self._op("Gather", [shape, self._constant(axis)])
        else:
            first = self._constant([node.attributes.get_int("batch_dims", 0)])
            count = self._op("Gather", [self._op("Shape", [indices]), self._constant([-1])])
            sizes = self._op("Slice", [shape, first, self._op("Add", [first, count])])
        wide = self._op("Cast", [indices], to=_INT64)
        fine = self._between(wide, self._op("Neg", [sizes]), sizes)
        from_the_end = self._op("Cast", [self._op("Less", [wide, self._constant(0)])], to=_INT64)
        positive = self._op("Add", [wide, self._op("Mul", [from_the_end, sizes])])
        safe = self._op("Mul", [positive, self._op("Cast", [fine], to=_INT64)])
        node.replace_input_with(1, safe)
        if node.op_type.startswith("Scatter"):
            return [fine, self._all_distinct(node, shape, safe)]
        return [fine]

    def _all_distinct(self, scatter: ir.Node, shape: ir.Value, indices: ir.Value) -> ir.Value:
        """Back ends differ in which of two writes to one place wins, so count the places."""
        updates = scatter.inputs[2]
        assert updates is not None
        zeros = self._op("Expand", [self._constant(0, _FLOAT), shape])
        ones = self._op("Expand", [self._constant(1, _FLOAT), self._op("Shape", [updates])])
        axis = {name: kept.value for name, kept in scatter.attributes.items() if name == "axis"}
        written = self._op(scatter.op_type, [zeros, indices, ones], **axis)
        counts = [self._op("ReduceSum", [marks], keepdims=0) for marks in (written, ones)]
        return self._op("Equal", counts)

    def _guard_divisor(
        self, node: ir.Node, divisor: ir.Value, dtype: ir.DataType
    ) -> list[ir.Value]:
        known = ir.convenience.get_const_tensor(divisor)
        if known is not None and known.numpy().all():
            return []
        is_zero = self._op("Equal", [divisor, self._constant(0, dtype)])
        node.replace_input_with(
            1, self._op("Add", [divisor, self._op("Cast", [is_zero], to=dtype)])
        )
        return [self._all(self._op("Not", [is_zero]))]

    def _guard_range(
        self, node: ir.Node, operands: list[ir.Value], dtype: ir.DataType
    ) -> list[ir.Value]:
        """Compute the result in floats too, to see whether it is small enough to be exact."""
        if node.op_type == "Cast" and operands[0].dtype != _BOOL:
            result = self._op("Cast", operands, to=_FLOAT)
        elif node.op_type in _ARITHMETIC:
            count = 1 if node.op_type in _SUMS else len(operands)
            floats = [self._op("Cast", [value], to=_FLOAT) for value in operands[:count]]
            attributes = {name: attribute.value for name, attribute in node.attributes.items()}
            result = self._op(node.op_type, floats + operands[count:], **attributes)
        else:
            return []
        limits = np.iinfo(dtype.numpy())
        low = self._constant(max(limits.min, 1 - EXACT_INTEGERS), _FLOAT)
        high = self._constant(min(limits.max + 1, EXACT_INTEGERS), _FLOAT)
        return [self._between(result, low, high)]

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

    def _is_ordinary(self, value: ir.Value, node: ir.Node) -> ir.Value:
        """A sum is NaN if any term is, and NaN is not less than anything."""
        if node.op_type == "Softmax":  # Masks of -inf are fine, unless they cover a whole row.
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

    def _between(self, values: ir.Value, low: ir.Value, stop: ir.Value) -> ir.Value:
        above = self._op("GreaterOrEqual", [values, low])
        return self._all(self._both(above, self._op("Less", [values, stop])))

    def _both(self, first: ir.Value, second: ir.Value) -> ir.Value:
        return self._op("And", [first, second])

    def _all(self, conditions: ir.Value) -> ir.Value:
        faults = self._op("Cast", [self._op("Not", [conditions])], to=_FLOAT)
        count = self._op("ReduceSum", [faults], keepdims=0)
        return self._op("Equal", [count, self._constant(0, _FLOAT)])


def _surely_within(data: ir.Value, axis: int, indices: ir.Value) -> bool:
    known = ir.convenience.get_const_tensor(indices)
    size = None if data.shape is None else data.shape[axis]
    if known is None or not isinstance(size, int):
        return False
    return bool(((known.numpy() >= -size) & (known.numpy() < size)).all())
