"""Paddle 1 attached the counts of boxes per image to the boxes. This makes them an operand."""

from dataclasses import replace

import numpy as np

from jitserve_engines.formats.program import Block, Op, Operand, Variable, variables_in

# The positions of an op's boxes and of their counts, among its operands.
_TAKES = {
    "box_clip": (0, 2),
    "distribute_fpn_proposals": (0, 1),
    "multiclass_nms3": (0, 2),
    "collect_fpn_proposals": (0, 2),
    **dict.fromkeys(("roi_align", "roi_pool", "psroi_pool"), (1, 2)),
}
# The same among its results.
_GIVES = {
    "generate_proposals": ((0, 1), 2),
    "multiclass_nms3": ((0,), 2),
    "distribute_fpn_proposals": ((0,), 1),
    "collect_fpn_proposals": ((0,), 1),
}
# Ops whose first result has a row for each row of an operand. A lowering checks the total.
_KEEP_ROWS = (
    *("assign", "cast", "scale", "clip", "add", "subtract", "multiply", "divide", "reshape"),
    *("box_clip", "box_coder"),
)


def pass_box_counts(body: Block) -> Block:
    counts: dict[Variable, Variable] = {}
    ops = []
    for saved in body.ops:
        op = _taking_counts(saved, counts) if saved.name in _TAKES else saved
        if op.name in _GIVES:
            op = _giving_counts(op, counts)
        elif op.name in _KEEP_ROWS:
            known = [counts[each] for each in variables_in(_rows_from(op)) if each in counts]
            counts.update(zip(variables_in(op.results[:1]), known, strict=False))
        ops.append(op)
    return replace(body, ops=tuple(ops))


def _rows_from(op: Op) -> tuple[Operand, ...]:
    if op.name == "box_coder" and op.attributes.get("axis") != 1:
        return op.operands[2:]  # The priors are its columns.
    return op.operands[:1] if op.name == "reshape" else op.operands


def _taking_counts(op: Op, counts: dict[Variable, Variable]) -> Op:
    source, position = _TAKES[op.name]
    operands: list[Operand] = [*op.operands, *[None] * (position + 1 - len(op.operands))]
    boxes = list(variables_in([operands[source]]))
    if operands[position] is None and boxes and all(each in counts for each in boxes):
        known = tuple(counts[each] for each in boxes)
        operands[position] = known if isinstance(operands[source], tuple) else known[0]
    return replace(op, operands=tuple(operands))


def _giving_counts(op: Op, counts: dict[Variable, Variable]) -> Op:
    sources, position = _GIVES[op.name]
    results = list(op.results)
    if len(results) <= position or results[0] is None:
        return op
    if results[position] is None:
        made = tuple(
            Variable(f"{boxes.name}#counts", np.dtype("int32"), (-1,))
            for boxes in variables_in(results[:1])
        )
        results[position] = made if isinstance(results[0], tuple) else made[0]
    for source in sources:
        rows, totals = variables_in([results[source]]), variables_in([results[position]])
        counts.update(zip(rows, totals, strict=False))
    return replace(op, results=tuple(results))
