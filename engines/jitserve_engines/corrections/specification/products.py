"""ReduceProd of integers, which onnxruntime multiplies as float64 and saturates."""

import math

import onnx_ir as ir

from jitserve_engines.corrections.editor import END, Editor
from jitserve_engines.corrections.specification.form import Form
from jitserve_engines.corrections.specification.integers import (
    DOUBLE,
    INT64,
    required,
    takes_integers,
    typed,
    where,
)
from jitserve_engines.corrections.terms import Term, subgraph
from jitserve_engines.graph.reading import constant_of

_HAS_RANGE = 11
_MOVES = ("Cast", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze")
_COMBINES = ("Add", "Concat", "Div", "Max", "Min", "Mul", "ReduceProd", "Sub")
_SMALL = 2**16


def multiplies_data(node: ir.Node) -> bool:
    """A product of sizes is small, and must stay in the form that back ends can fold."""
    return takes_integers(node) and not _holds_sizes(node.inputs[0])


def _holds_sizes(start: ir.Value | None) -> bool:
    pending, factor = [start], 1
    for value in pending:
        node = value.producer() if value else None
        if (known := constant_of(value, at_most=64)) is not None and known.dtype.kind == "i":
            factor *= math.prod(max(abs(entry), 1) for entry in known.ravel().tolist())
        elif node and node.op_type in _MOVES + _COMBINES:
            sources = node.inputs[:1] if node.op_type in _MOVES else node.inputs
            pending += [source for source in sources if source not in pending]
        elif not node or node.op_type not in ("Shape", "Size"):
            return False
    return factor < _SMALL


def multiply_exactly(form: Form) -> None:
    """Only calls with a large product take the slow way."""
    x = typed(form)
    bits = min(53, x.dtype.bitwidth - 1)
    plain = form.applied_to(x)
    fits = form.applied_to(x.cast(DOUBLE)).op("Abs").op("Less", 2.0**bits)
    if form.opset < _HAS_RANGE:
        expects = f"integers whose ReduceProd is below 2^{bits}, in an opset before {_HAS_RANGE}"
        form.replace_with(required(plain, where(fits, x.dtype), expects))
        return
    kept = form.reduced("ReduceProd", x, keepdims=1)
    quick, slow = Editor(form.editor.name()), Editor(form.editor.name())
    rows = _factors_in_rows(Term(slow, x.value, x.dtype).cast(INT64), kept.value)
    exact = _row_products(rows).op("Reshape", slow.op("Shape", [plain.value])).cast(x.dtype)
    faults = where(fits.op("Not")).op("ReduceSum", keepdims=0)
    result = faults.op("Equal", 0).op(
        "If",
        then_branch=subgraph(quick, [], [Term(quick, plain.value, x.dtype)]),
        else_branch=subgraph(slow, [], [exact]),
    )
    form.replace_with(result)


def _factors_in_rows(x: Term, kept: ir.Value) -> Term:
    """A row for each entry of `kept`. Sorting needs neither the rank nor the axes to be known."""
    flat, results = x.editor.constant([-1]), x.term(kept)
    count = results.op("Size")
    numbers = x.term(0).op("Range", count, 1).op("Reshape", results.op("Shape"))
    row_of = numbers.op("Expand", x.op("Shape")).op("Reshape", flat)
    _, order = row_of.op("TopK", row_of.op("Shape"), largest=0).results(2)
    shape = count.op("Reshape", flat).op("Concat", flat, axis=0)
    return x.op("Reshape", flat).op("Gather", order).op("Reshape", shape)


def _row_products(rows: Term) -> Term:
    """Multiplies neighbouring columns until one is left."""
    inner, boolean = Editor(rows.editor.name()), ir.DataType.BOOL
    step, goes_on = ir.val(inner.name(), INT64, []), ir.val(inner.name(), boolean, [])
    state = Term(inner, ir.val(inner.name(), INT64, ir.Shape([None, None])), INT64)
    padded = state.op("Pad", inner.constant([0, 0, 0, 1]), 1)
    even, odd = (
        padded.op("Slice", *(inner.constant([n]) for n in (start, end, 1, 2)))
        for start, end in ((0, -1), (1, END))
    )
    halved = even * odd
    is_wide = Term(inner, halved.op("Shape").op("Gather", 1).op("Greater", 1).value, boolean)
    body = subgraph(inner, [step, goes_on, state.value], [is_wide, halved])
    return rows.term(END).op("Loop", rows.editor.constant(True, boolean), rows, body=body)
