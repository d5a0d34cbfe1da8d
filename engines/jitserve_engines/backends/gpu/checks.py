"""Makes a graph fail on a GPU for the indices and divisors that make it fail on the CPU.

CUDA's and TensorRT's kernels check neither, and our own guards assert through them. So the graph
checks them itself, and hands each verdict to an op that only the CPU's provider has.
"""

import functools
from typing import NamedTuple

import onnx
import onnx.version_converter
import onnx_ir as ir

from jitserve_engines.backends.gpu.providers import ASSERTING_OP
from jitserve_engines.corrections.operand_checks import ALONG_AXIS, BY_COORDINATES, OperandChecker
from jitserve_engines.graph.reading import kind_of

_OLDEST_OPSET = 13
_ASSERTING_DOMAIN = "ai.onnx.ml"
_EXPECTS = "indices inside their tables, one write to each place, and no integer divisor of 0"
_INT64 = ir.DataType.INT64


class _Lookup(NamedTuple):
    """The positions of an op's operand of indices and of their table."""

    indices: int
    table: int = 0
    axis: int = 0
    axis_attribute: str = ""
    are_lengths: bool = False
    """Whether they may equal the table's size."""


_LOOKUPS = {
    "RoiAlign": [_Lookup(2)],
    "ReverseSequence": [_Lookup(1, axis_attribute="time_axis", are_lengths=True)],
    "RNN": [_Lookup(4, are_lengths=True)],
    "GRU": [_Lookup(4, are_lengths=True)],
    "LSTM": [_Lookup(4, are_lengths=True)],
    "NegativeLogLikelihoodLoss": [_Lookup(1, axis=1)],
    "SoftmaxCrossEntropyLoss": [_Lookup(1, axis=1)],
    "RotaryEmbedding": [_Lookup(3, table=1)],
    "com.microsoft.RotaryEmbedding": [_Lookup(1, table=2)],
    "com.microsoft.GatherBlockQuantized": [_Lookup(1, axis_attribute="gather_axis")],
    "com.microsoft.EmbedLayerNormalization": [_Lookup(0, 2), _Lookup(1, 4), _Lookup(8, 3)],
}


def checked(portable: bytes) -> ir.Model:
    """The graph with checks, whose last output may be an extra one. Raises all kinds."""
    proto = onnx.load_model_from_string(portable)
    model = _with_checks(proto)
    is_old = any(not o.domain and o.version < _OLDEST_OPSET for o in proto.opset_import)
    if is_old and _ASSERTING_DOMAIN in model.opset_imports:  # The checks need newer ops.
        model = _with_checks(onnx.version_converter.convert_version(proto, _OLDEST_OPSET))
    for position, value in enumerate(model.graph.inputs):
        if {":", ","} & set(value.name or ""):  # They separate the parts of a shape profile.
            value.name = f"jitserve.input.{position}"
    return model


def _with_checks(proto: onnx.ModelProto) -> ir.Model:
    model = ir.from_proto(onnx.shape_inference.infer_shapes(proto))
    _Checker(model).check()
    return model


class _Checker(OperandChecker):
    """A check that fails at once makes the CPU wait for the GPU, and cuts TensorRT's engine in two.

    So most verdicts are asserted together, at the end of the graph.
    """

    def __init__(self, model: ir.Model) -> None:
        super().__init__()
        self._model = model

    def check(self) -> None:
        graph, late = self._model.graph, []
        for node in list(graph.all_nodes()):
            self._guard_lookups(node)
            can_wait = node.graph is graph and _can_wait(node)
            for check in (self._guard, self._guard_places):
                verdicts = check(node)
                if can_wait:
                    late += verdicts
                elif verdicts:
                    self._assert_before(node, 1, verdicts)
            self._editor.insert_before(node)
        if late:
            graph.outputs.append(self._asserted_zero(late))
            self._editor.append(graph)

    def _guard(self, node: ir.Node) -> list[ir.Value]:
        if node.op_type not in (*ALONG_AXIS, *BY_COORDINATES, "Div", "Mod"):
            return []
        first, second = node.inputs[:2]
        assert first is not None and second is not None
        if node.op_type not in ("Div", "Mod"):
            return self._guard_indices(node, first, second)
        dtype = first.dtype or second.dtype or node.outputs[0].dtype
        return self._guard_divisor(node, second, dtype) if dtype and dtype.is_integer() else []

    def _guard_places(self, node: ir.Node) -> list[ir.Value]:
        overwrites = node.attributes.get_string("reduction", "none") == "none"
        return self._guard_repeats(node) if overwrites else []

    def _guard_lookups(self, node: ir.Node) -> None:
        operands = dict(enumerate(node.inputs))
        for lookup in _LOOKUPS.get(kind_of(node), ()):
            indices, table = operands.get(lookup.indices), operands.get(lookup.table)
            if indices is None or table is None:
                continue
            axis = self._constant(node.attributes.get_int(lookup.axis_attribute, lookup.axis))
            size = self._op("Gather", [self._op("Shape", [table]), axis])
            stop = self._op("Add", [size, self._constant(lookup.are_lengths)])
            wide = self._op("Cast", [indices], to=_INT64)
            if (ignored := node.attributes.get_int("ignore_index")) is not None:
                is_ignored = self._op("Equal", [wide, self._constant(ignored)])
                wide = self._op("Where", [is_ignored, self._constant(0), wide])
            fine = self._between(wide, self._constant(0), stop)
            self._assert_before(node, lookup.indices, [fine])

    def _assert_before(self, node: ir.Node, position: int, verdicts: list[ir.Value]) -> None:
        operand = node.inputs[position]
        assert operand is not None
        same_shape = self._op("Add", [self._op("Shape", [operand]), self._asserted_zero(verdicts)])
        node.replace_input_with(position, self._op("Reshape", [operand, same_shape]))

    def _asserted_zero(self, verdicts: list[ir.Value]) -> ir.Value:
        """`[0]`, looked up in a table of one entry, at index 1 if a verdict is false."""
        failed = self._op("Not", [functools.reduce(self._both, verdicts)])
        index = self._op("Reshape", [self._op("Cast", [failed], to=_INT64), self._constant([1])])
        entry = self._op(ASSERTING_OP, [self._constant([0]), index], _EXPECTS)
        assertion = entry.producer()
        assert assertion is not None
        assertion.domain = _ASSERTING_DOMAIN
        self._model.opset_imports.setdefault(_ASSERTING_DOMAIN, 1)
        zero = self._op("Reshape", [entry, self._constant([1])])
        zero.dtype, zero.shape = _INT64, ir.Shape([1])
        return zero


def _can_wait(node: ir.Node) -> bool:
    """Whether the run can go on safely with a stand-in for a bad operand."""
    data = node.inputs[0] if node.inputs else None
    if data is None:
        return False
    if node.op_type in ("Div", "Mod"):
        return data is not node.inputs[1]  # A guard divides a size by itself, to prevent a crash.
    sizes = () if data.shape is None else tuple(data.shape)
    if node.op_type == "Gather":  # It never reads outside its table. A guard's has one entry.
        return sizes != (1,)
    return bool(sizes) and all(isinstance(size, int) and size > 0 for size in sizes)
