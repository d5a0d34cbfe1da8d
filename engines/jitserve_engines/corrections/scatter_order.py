"""Makes ScatterND apply repeated indices in order, however many threads it has.

onnxruntime spreads its indices over threads, so two writes to one place race. Its ScatterElements
gives each place to one thread, but is slower. So that takes over unless the places only rise.
"""

import onnx_ir as ir

from jitserve_engines.corrections.editor import END, Editor
from jitserve_engines.corrections.reading import is_from_paddle
from jitserve_engines.corrections.terms import Term, take_over
from jitserve_engines.graph.reading import all_nodes, attributes_of, constant_of, kind_of, opset_of

_INT64 = ir.DataType.INT64
_AXES_AS_OPERAND = {"ReduceSum": 13, "ReduceProd": 18}


def keep_order(model: ir.Model) -> bool:
    """Change `model` in place. False if no op needs it."""
    nodes = list(filter(_may_repeat, all_nodes(model.graph)))
    editor = Editor("order")
    for node in nodes:
        _branch(node, _Places(node, editor, opset_of(model)), editor)
    return bool(nodes)


def _may_repeat(node: ir.Node) -> bool:
    """Lowerings use ScatterND only where the order cannot show."""
    if kind_of(node) != "ScatterND" or is_from_paddle(node):
        return False
    if len(node.inputs) != 3 or not all(node.inputs):  # The back end reports that.
        return False
    known = constant_of(node.inputs[1])
    if known is None or not known.ndim or (known < 0).any():
        return True
    rows = known.reshape(-1, known.shape[-1]) if known.size else known
    return len({row.tobytes() for row in rows}) < len(rows)


class _Places:
    """Where a ScatterND writes, with its data seen as rows that are each written whole."""

    def __init__(self, node: ir.Node, editor: Editor, opset: int) -> None:
        self._editor, self._opset = editor, opset
        self.data, indices, self.updates = (Term(editor, x, _INT64) for x in node.inputs if x)
        shape, index_shape = self.data.op("Shape"), indices.op("Shape")
        depth = self._cut(index_shape, -1, END)
        indexed, rest = self._cut(shape, 0, depth), self._cut(shape, depth, END)
        given = indices.op("Flatten", axis=-1)
        coordinates = given + _number(given.op("Less", 0)) * indexed
        self.rows = self._reduced("ReduceSum", coordinates * self._strides(indexed))
        self.width = rest.op("ReduceProd", keepdims=0)
        expected = self._cut(index_shape, 0, -1).op("Concat", rest, axis=0)
        is_outside = coordinates.op("Less", 0).op("Or", coordinates.op("Less", indexed).op("Not"))
        misfits = self.updates.op("Shape").op("Equal", expected).op("Not")
        self._faults = _count(is_outside) + _count(misfits)

    def may_race(self) -> Term:
        """False also for a call that is wrong or empty, which ScatterND itself best answers."""
        rises = self._cut(self.rows, 0, -1).op("Less", self._cut(self.rows, 1, END))
        chances = _count(rises.op("Not")) * _number(self.data.op("Size").op("Greater", 0))
        return chances.op("Greater", 0).op("And", self._faults.op("Equal", 0))

    def _strides(self, sizes: Term) -> Term:
        axes = _range(sizes.op("Size"))
        is_later = _number(axes.op("Flatten", axis=1).op("Less", axes))
        return self._reduced("ReduceProd", is_later * (sizes - 1) + 1).op("Transpose")

    def _reduced(self, op_type: str, matrix: Term) -> Term:
        if self._opset < _AXES_AS_OPERAND[op_type]:
            return matrix.op(op_type, axes=[1])
        return matrix.op(op_type, self._editor.constant([1]))

    def _cut(self, x: Term, start: int | Term, stop: int | Term) -> Term:
        constant = self._editor.constant
        return x.op("Slice", *(n if isinstance(n, Term) else constant([n]) for n in (start, stop)))


def _branch(node: ir.Node, places: _Places, editor: Editor) -> None:
    graph, result = node.graph, node.outputs[0]
    assert graph is not None
    ordered = _by_entries(node, places, Editor(editor.name()))
    usual = ir.Graph([], [], nodes=[], name=editor.name())
    chosen = places.may_race().op("If", then_branch=ordered, else_branch=usual)
    take_over(result, chosen.value)
    ordered.outputs[0].type = result.type
    editor.insert_after(node)[-1].metadata_props.update(node.metadata_props)
    graph.remove(node)
    usual.append(node)
    usual.outputs.append(result)


def _by_entries(node: ir.Node, places: _Places, editor: Editor) -> ir.Graph:
    data, updates, rows, width = (
        Term(editor, term.value, _INT64)
        for term in (places.data, places.updates, places.rows, places.width)
    )
    entries, flat = rows * width + _range(width), editor.constant([-1])
    first, *others = (term.op("Reshape", flat) for term in (data, entries, updates))
    attributes = attributes_of(node)
    result = first.op("ScatterElements", *others, **attributes).op("Reshape", data.op("Shape"))
    graph = ir.Graph([], [result.value], nodes=[], name=editor.name())
    editor.append(graph)
    return graph


def _range(stop: Term) -> Term:
    return stop.term(0).op("Range", stop, 1)


def _number(condition: Term) -> Term:
    return condition.op("Cast", to=_INT64)


def _count(conditions: Term) -> Term:
    return _number(conditions).op("ReduceSum", keepdims=0)
