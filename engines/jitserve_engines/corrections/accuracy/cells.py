"""An LSTM or GRU as a loop of plain ops, whose gates keep their small values."""

from collections.abc import Sequence

import onnx_ir as ir

from jitserve_engines.corrections.accuracy.kernels import sigmoid
from jitserve_engines.corrections.editor import Editor
from jitserve_engines.corrections.terms import Term, subgraph
from jitserve_engines.graph.reading import attribute, operand

_FLOAT, _INT64, _BOOL = ir.DataType.FLOAT, ir.DataType.INT64, ir.DataType.BOOL
_X, _INWARD, _RECURRENT, _BIAS, LENGTHS, _HIDDEN, _MEMORY, _PEEPHOLES = range(8)
_OPSET_OF_COUNTED_SPLITS = 18


def directions_of(node: ir.Node) -> tuple[bool, ...]:
    """For each direction, whether it runs backwards."""
    known = {"bidirectional": (False, True), "reverse": (True,)}
    return known.get(attribute(node, "direction"), (False,))


def looped(
    node: ir.Node, dtype: ir.DataType, opset: int, editor: Editor, is_rare: bool
) -> list[Term]:
    """All results that the node can have. If it `is_rare`, its weights stay on disk till then."""
    sides = [
        _Direction(node, dtype, opset, editor, side, is_rare).run(is_reverse)
        for side, is_reverse in enumerate(directions_of(node))
    ]
    return [
        first.op("Concat", *rest, axis=1 if position == 0 else 0).cast(dtype)
        for position, (first, *rest) in enumerate(zip(*sides, strict=True))
    ]


class _Direction:
    def __init__(
        self,
        node: ir.Node,
        dtype: ir.DataType,
        opset: int,
        editor: Editor,
        side: int,
        is_rare: bool,
    ) -> None:
        self._node, self._dtype, self._editor, self._side = node, dtype, editor, side
        self._width: int = attribute(node, "hidden_size")
        self._is_lstm = node.op_type == "LSTM"
        self._opset, self._is_rare = opset, is_rare

    def run(self, is_reverse: bool) -> list[Term]:
        """The output of every step, then the last states, each with an axis for the direction."""
        x = self._given(_X)
        driven = self._product(x, _INWARD, [0, 2, 1])
        if operand(self._node, _BIAS):
            driven = driven + self._biases()[0]
        count, rows = (_pick(x.op("Shape"), [axis]) for axis in (0, 1))
        zeros = x.term(0).op("Expand", self._sizes(rows))
        states = (_HIDDEN, _MEMORY) if self._is_lstm else (_HIDDEN,)
        initial = [self._own(n) if operand(self._node, n) else zeros for n in states]
        body = self._body(driven, _pick(count, 0), len(states), is_reverse)
        loop = _pick(count, 0).op("Loop", self._editor.constant(True, _BOOL), *initial, body=body)
        *last, times, steps = loop.results(len(states) + 2)
        steps = steps.op("Gather", times)  # Backwards, this turns them round again.
        last = [state.op("Reshape", self._sizes(rows, 1)) for state in last]
        return [steps.op("Reshape", count.op("Concat", last[0].op("Shape"), axis=0)), *last]

    def _body(self, driven: Term, count: Term, states: int, is_reverse: bool) -> ir.Graph:
        editor = Editor(self._editor.name())
        step = ir.val(editor.name(), _INT64, [])
        going = ir.val(editor.name(), _BOOL, [])
        carried = [Term(editor, ir.val(editor.name(), _FLOAT), _FLOAT) for _ in range(states)]
        time = Term(editor, step, _INT64)
        if is_reverse:
            time = time.term(count.value) - 1 - time
        now = carried[0].term(driven.value).op("Gather", time)
        fresh = self._lstm(now, *carried) if self._is_lstm else self._gru(now, *carried)
        output = fresh[0]
        if lengths := operand(self._node, LENGTHS):
            ends = Term(editor, lengths, ir.DataType.INT32).cast(_FLOAT)
            live = time.cast(_FLOAT).op("Less", ends.op("Reshape", editor.constant([-1, 1])))
            output = live.op("Where", output, 0)
            fresh = [live.op("Where", *pair) for pair in zip(fresh, carried, strict=True)]
        inputs = [step, going, *(state.value for state in carried)]
        return subgraph(editor, inputs, [Term(editor, going, _BOOL), *fresh, time, output])

    def _lstm(self, driven: Term, hidden: Term, memory: Term) -> list[Term]:
        admit, show, keep, candidate = self._split(driven + self._fed_back(hidden), 4)
        peeks = []
        if operand(self._node, _PEEPHOLES):
            peeks = self._split(hidden.term(self._own(_PEEPHOLES).value), 3, axis=0)
            admit, keep = admit + peeks[0] * memory, keep + peeks[2] * memory
        memory = self._gate(keep) * memory + self._gate(admit) * candidate.op("Tanh")
        if peeks:
            show = show + peeks[1] * memory
        return [self._gate(show) * memory.op("Tanh"), memory]

    def _gru(self, driven: Term, hidden: Term) -> list[Term]:
        inward, back = self._split(driven, 3), self._split(self._fed_back(hidden), 3)
        keep, reset = (self._gate(inward[n] + back[n]) for n in (0, 1))
        if attribute(self._node, "linear_before_reset"):
            recalled = reset * back[2]
        else:
            recalled = self._split(self._fed_back(reset * hidden), 3)[2]
        return [keep * hidden + (1 - keep) * (inward[2] + recalled).op("Tanh")]

    def _gate(self, x: Term) -> Term:
        return sigmoid(self._node, x)

    def _fed_back(self, hidden: Term) -> Term:
        product = self._product(hidden, _RECURRENT, [1, 0])
        return product + self._biases()[1] if operand(self._node, _BIAS) else product

    def _product(self, x: Term, position: int, swap: list[int]) -> Term:
        """`x` times the transposed weights. `swap` exchanges its last two axes."""
        weights = self._own(position)
        if not self._is_rare:
            return x.op("MatMul", weights.op("Transpose"))
        # onnxruntime reads and packs a second operand at load, but leaves a first one in its file.
        swapped = x.term(weights.value).op("MatMul", x.op("Transpose", perm=swap))
        return swapped.op("Transpose", perm=swap)

    def _biases(self) -> list[Term]:
        return self._split(self._own(_BIAS), 2, axis=0)

    def _split(self, x: Term, count: int, axis: int = 1) -> list[Term]:
        counted = {"num_outputs": count} if self._opset >= _OPSET_OF_COUNTED_SPLITS else {}
        return x.op("Split", axis=axis, **counted).results(count)

    def _given(self, position: int) -> Term:
        value = self._node.inputs[position]
        assert value is not None
        return Term(self._editor, value, self._dtype).cast(_FLOAT)

    def _own(self, position: int) -> Term:
        """This direction's part of an operand. It is computed before the loop."""
        return _pick(self._given(position), self._side)

    def _sizes(self, rows: Term, *before: int) -> Term:
        start = rows.term(self._editor.constant(before))
        return start.op("Concat", rows, self._editor.constant([self._width]), axis=0)


def _pick(x: Term, index: int | Sequence[int]) -> Term:
    return x.op("Gather", x.editor.constant(index))
