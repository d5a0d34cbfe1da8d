"""Graph edits for back ends that check neither indices nor integer divisors.

Each gives verdicts: scalars that are true where the node's operand was fine. It also replaces the
operand with one that cannot crash the back end. They need opset 13 or later.
"""

import numpy as np
import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor

ALONG_AXIS = ("Gather", "GatherElements", "Scatter", "ScatterElements")
BY_COORDINATES = ("GatherND", "ScatterND")
_EXACT_COUNTS = 2**24  # In float32.
_FLOAT, _INT64 = ir.DataType.FLOAT, ir.DataType.INT64


class OperandChecker:
    """The base of a back end's checker, which inserts the editor's nodes where they belong."""

    def __init__(self) -> None:
        self._editor = Editor("check")
        self._op = self._editor.op
        self._constant = self._editor.constant

    def _guard_indices(self, node: ir.Node, data: ir.Value, indices: ir.Value) -> list[ir.Value]:
        axis = node.attributes.get_int("axis", 0)
        if node.op_type in ALONG_AXIS and _surely_within(data, axis, indices):
            return []
        shape = self._op("Shape", [data])
        if node.op_type in ALONG_AXIS:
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
        return [fine]

    def _guard_repeats(self, node: ir.Node) -> list[ir.Value]:
        """Back ends differ in which of two writes to one place wins, so count the places.

        Call it after `_guard_indices`.
        """
        if node.op_type not in ("Scatter", "ScatterElements", "ScatterND"):
            return []
        data, indices, updates = node.inputs
        assert data is not None and indices is not None and updates is not None
        zeros = self._op("Expand", [self._constant(0, _FLOAT), self._op("Shape", [data])])
        ones = self._op("Expand", [self._constant(1, _FLOAT), self._op("Shape", [updates])])
        axis = {name: kept.value for name, kept in node.attributes.items() if name == "axis"}
        written = self._op(node.op_type, [zeros, indices, ones], **axis)
        counts = [self._op("ReduceSum", [marks], keepdims=0) for marks in (written, ones)]
        are_exact = self._op("Less", [counts[1], self._constant(_EXACT_COUNTS, _FLOAT)])
        return [self._op("Equal", counts), are_exact]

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
    has_axis = data.shape is not None and -len(data.shape) <= axis < len(data.shape)
    size = data.shape[axis] if data.shape is not None and has_axis else None
    if known is None or not isinstance(size, int):
        return False
    positions = known.numpy().astype(np.int64)
    return bool(((positions >= -size) & (positions < size)).all())
