"""Gives empty operands their right answer, where the kernel itself would crash on them."""

import functools

import onnx_ir as ir

from jitserve_engines.corrections.editor import END, Editor
from jitserve_engines.corrections.guards.emptiness import open_axes
from jitserve_engines.corrections.guards.needs import checks_of, unchecked_operands
from jitserve_engines.corrections.terms import take_over
from jitserve_engines.graph.reading import attribute, is_used, kind_of

# The rank and the batch axis of a recurrent op's operands, by position, and of its results.
_BATCHED_OPERANDS = {0: (3, 1), 4: (1, 0), 5: (3, 1), 6: (3, 1)}
_RESULT_BATCH_AXES = (2, 1, 1)
_ELLIPSIS = "."


def allow_no_rows(node: ir.Node, editor: Editor) -> None:
    """Give an empty batch one row of zeros, and cut that from the results."""
    data, graph = node.inputs[0], node.graph
    assert data is not None and graph is not None
    axes_in_doubt = open_axes(data)
    if node.attributes.get_int("layout", 0) or (
        axes_in_doubt is not None and 1 not in axes_in_doubt
    ):
        return
    rows = editor.op("Gather", [editor.op("Shape", [data]), editor.constant([1])])
    is_empty = editor.op("Equal", [rows, editor.constant(0)])
    missing = editor.op("Cast", [is_empty], to=ir.DataType.INT64)
    for position, (rank, axis) in _BATCHED_OPERANDS.items():
        if position < len(node.inputs) and (operand := node.inputs[position]) is not None:
            end = editor.constant([int(n == rank + axis) for n in range(2 * rank)])
            pads = editor.op("Mul", [end, missing])
            padded = editor.op("Pad", [operand, pads])
            padded.shape = ir.Shape([None] * rank)
            node.replace_input_with(position, padded)
    zero, *axes = (editor.constant([n]) for n in (0, *_RESULT_BATCH_AXES))
    editor.insert_before(node)
    for result, along in zip(node.outputs, axes, strict=False):
        if result.name and is_used(result):
            kept = editor.op("Slice", [rows, zero, rows, along])
            take_over(result, kept)
            result.shape = None
            editor.insert_after(node)[0].replace_input_with(0, result)


def is_checked_einsum(node: ir.Node) -> bool:
    return kind_of(node) == "Einsum" and bool(checks_of(node))


def answer_empty_einsum(node: ir.Node, editor: Editor) -> None:
    """Run it, and its checks, only if no operand is empty. Otherwise every sum is 0."""
    graph, operands, result = node.graph, unchecked_operands(node), node.outputs[0]
    assert graph is not None
    sizes = [editor.op("Cast", [editor.op("Size", [x])], to=ir.DataType.BOOL) for x in operands]
    are_filled = functools.reduce(lambda *both: editor.op("And", both), sizes)
    inner = Editor(editor.name())
    zeros = _zeros(attribute(node, "equation"), operands, inner)
    empty = ir.Graph([], [zeros], nodes=[], name=inner.name())
    inner.append(empty)
    usual = ir.Graph([], [], nodes=[], name=inner.name())
    take_over(result, editor.op("If", [are_filled], then_branch=usual, else_branch=empty))
    editor.insert_after(node)[-1].metadata_props.update(node.metadata_props)
    moved = [*checks_of(node), node]
    graph.remove(moved)
    usual.extend(moved)
    usual.outputs.append(result)


def _zeros(equation: str, operands: list[ir.Value], editor: Editor) -> ir.Value:
    """The result's shape, filled with zeros of its type. It fails if the sizes disagree."""
    op, constant = editor.op, editor.constant
    left, arrow, kept = equation.replace(" ", "").replace("...", _ELLIPSIS).partition("->")
    if not arrow:
        kept = "".join(sorted({c for c in left if c == _ELLIPSIS or left.count(c) == 1} - {","}))
    blocks: dict[str, ir.Value] = {}  # Each has the shape that its label stands for.
    for term, operand in zip(left.split(","), operands, strict=True):
        shape = op("Shape", [operand])
        for place, label in enumerate(term):
            bounds = [constant([bound]) for bound in _axes_of(term, place)]
            block = blocks.get(label) or constant(False, ir.DataType.BOOL)
            sizes = op("Slice", [shape, *bounds])
            blocks[label] = op("Expand", [block, sizes], f"sizes that fit '{equation}'")
    summed = [label for label in blocks if label not in kept]
    shapes = [op("Shape", [blocks[label]]) for label in (*kept, *summed) if label in blocks]
    every_size = op("Concat", [*shapes, constant([1])], axis=0)
    surplus = sum(label != _ELLIPSIS for label in summed) + 1
    result_shape = op("Slice", [every_size, constant([0]), constant([-surplus])])
    flat = op("Reshape", [operands[0], constant([-1])])
    nothing = op("Slice", [flat, constant([0]), constant([0])])
    zero = op("Reshape", [op("Pad", [nothing, constant([0, 1])]), constant([])])
    return op("Expand", [zero, result_shape])


def _axes_of(term: str, place: int) -> tuple[int, int]:
    """Where a label's axes start and end. After an ellipsis, they count from the last."""
    from_the_end = place - len(term)
    start = from_the_end if _ELLIPSIS in term[:place] else place
    end = (from_the_end + 1 or END) if _ELLIPSIS in term[: place + 1] else place + 1
    return start, end
