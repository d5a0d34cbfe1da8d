"""Mends `x[i] = v` inside a branch or a loop, as Paddle 2.6 saves it.

Paddle gives the changed tensor a new name, and uses that name for `x` from then on: also in the
`else` branch and after the block, where the assignment may never have run. Paddle's own run of such
a file reads a dummy or an earlier step's value. In the Python code all those names are one tensor,
so a name that escapes its block is made to follow the others. Where the file does not show what the
Python code did, the function is refused.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from jitserve_engines.formats.legacy.parsing import BRANCHES, SavedBlock, SavedOp
from jitserve_engines.formats.legacy.second_names import SecondNames, has_gap
from jitserve_engines.formats.program import Variable, variables_in


class _Place(NamedTuple):
    op: SavedOp
    around: dict[int, str]
    """The kinds of the ops whose blocks it is in, by their ids."""


def mend_item_assignments(main: SavedBlock) -> tuple[SavedBlock, str | None]:
    """The mended block, and why its function must be refused, if it must."""
    places = list(_walk(main, {}))
    earlier = _earlier_names(places)
    escaped = _escaped_names(places, earlier)
    if not escaped:
        return main, None
    dummies = {id(op) for op, _ in places if _is_dummy(op, earlier)}
    ops = [op for op, _ in places if id(op) not in dummies]
    writes = [(op, variable) for op in ops for variable in variables_in(op.outputs.values())]
    written, first = {variable for _, variable in writes}, _first_names(ops)
    copies: dict[int, list[SavedOp]] = defaultdict(list)
    # An answer that is partly Paddle's and partly the Python code's would be neither.
    leaves_a_branch = any(escaped.values())
    names = SecondNames(main if leaves_a_branch else SavedBlock(), earlier)
    _share_assignments(ops, first, {first.get(name, name) for name in names.doubled}, copies)
    for name in escaped:
        lineage = _lineage(name, earlier)
        if lineage[-1] not in written:  # A parameter.
            copies[id(main)].append(_copy(lineage[-1], name))
        for op, variable in writes:
            is_same_tensor = _assigns_items(op) and first[variable] is first.get(name)
            if variable is not name and (variable in lineage or is_same_tensor):
                copies[id(op)].append(_copy(variable, name))
            elif variable is name and not leaves_a_branch:
                break  # Paddle's answer is sound from here on, so it stays.
    return _rewritten(main, dummies, copies), _problem(ops, first, names)


def _share_assignments(
    ops: Sequence[SavedOp],
    first: dict[Variable, Variable],
    tensors: set[Variable],
    copies: dict[int, list[SavedOp]],
) -> None:
    """Let each assignment to one of these tensors reach all the names that it has so far."""
    names: dict[Variable, list[Variable]] = defaultdict(list)
    for op in ops:
        for result in variables_in(op.outputs.values()):
            if (tensor := first.get(result)) in tensors and op.name != "assign":
                if _assigns_items(op):
                    copies[id(op)] += [_copy(result, name) for name in names[tensor]]
                names[tensor].append(result)


def _problem(
    ops: Sequence[SavedOp], first: dict[Variable, Variable], names: SecondNames
) -> str | None:
    assigned = {op.inputs["Input"][0] for op in ops if _assigns_items(op)}
    abandoned = _abandoned(ops, first, names)
    for name, branch in (names.doubled | abandoned).items():
        tensor = first.get(name, name)
        kin = _possible_names(ops, tensor)
        if not assigned & kin:
            continue
        start = next(n for n, op in enumerate(ops) if op is branch)
        if _assigns_to_either(ops, first, kin) or _is_overwritten(ops, kin):
            reason = "which are one tensor on only some paths"
        elif name in abandoned or has_gap(ops[:start], ops[start:]):
            reason = "and saving dropped code that may have assigned through one of them"
        else:
            continue
        return (
            f"op 'set_value': after an `if`, Paddle 2.6 saved `x[i] = v` to '{tensor.name}' under "
            f"two names, {reason}. Use one variable for the tensor, and return it from each "
            "function that assigns to it"
        )
    return None


def _abandoned(
    ops: Sequence[SavedOp], first: dict[Variable, Variable], names: SecondNames
) -> dict[Variable, SavedOp]:
    """The tensors that a branch gives to two variables, of which saving kept only one."""
    read = {name for op in ops if not op.body.ops for name in variables_in(op.inputs.values())}
    # An early `return` also gives the tensor to a second variable, but in only one branch.
    selections = (op for op in ops if op.name == "select_input" and op.outputs["Out"][0] in first)
    on_both_paths = {result for op in selections for result in op.inputs["X"]}
    kept = {
        (first.get(name, name), id(branch))
        for result, (name, branch) in names.handed_out.items()
        if result in on_both_paths
    }
    return {
        name: branch
        for result, (name, branch) in names.handed_out.items()
        if result not in read and (first.get(name, name), id(branch)) in kept
    }


def _possible_names(ops: Sequence[SavedOp], tensor: Variable) -> set[Variable]:
    """The names that the tensor has on at least one path."""
    names = {tensor}
    for op in ops:
        passes_on = _assigns_items(op) or op.name in ("assign", "select_input")
        if passes_on and names.intersection(op.inputs.get("Input") or op.inputs.get("X", ())):
            names.update(op.outputs["Out"])
    return names


def _assigns_to_either(
    ops: Sequence[SavedOp], first: dict[Variable, Variable], names: set[Variable]
) -> bool:
    """Whether items are assigned after an `if` that kept the tensor in only one of its branches."""
    has_parted = False
    for op in ops:
        if op.name == "select_input" and (result := op.outputs["Out"][0]) in names:
            has_parted |= result not in first
        elif has_parted and _assigns_items(op) and op.inputs["Input"][0] in names:
            return True
    return False


def _is_overwritten(ops: Sequence[SavedOp], names: set[Variable]) -> bool:
    """A loop saves `x = x + 1` as a write to the tensor, which reaches its other holders too."""
    copies = (op for op in ops if op.name == "assign" and "X" in op.inputs)
    return any(op.outputs["Out"][0] in names and op.inputs["X"][0] not in names for op in copies)


def _walk(block: SavedBlock, around: dict[int, str]) -> Iterator[_Place]:
    for op in block.ops:
        yield _Place(op, around)
        yield from _walk(op.body, {**around, id(op): op.name})


def _assigns_items(op: SavedOp) -> bool:
    """`slice_scatter` and its kin also save `set_value`, but leave their operand as it is."""
    return op.name == "set_value" and "set_value" in op.outputs["Out"][0].name


def _earlier_names(places: Sequence[_Place]) -> dict[Variable, Variable]:
    """The operand of each `set_value`, by its result. Before Paddle 2.6 they had one name."""
    ops = (op for op, _ in places if op.name == "set_value")
    pairs = ((op.outputs["Out"][0], op.inputs["Input"][0]) for op in ops)
    return {result: operand for result, operand in pairs if result is not operand}


def _is_dummy(op: SavedOp, earlier: dict[Variable, Variable]) -> bool:
    """Paddle fills the new name with a zero, ahead of the block that assigns it."""
    return op.name == "fill_constant" and op.outputs["Out"][0] in earlier


def _escaped_names(
    places: Sequence[_Place], earlier: dict[Variable, Variable]
) -> dict[Variable, bool]:
    """The new names that are read outside their block, and whether outside a branch."""
    made_in: dict[Variable, dict[int, str]] = {}
    escaped: dict[Variable, bool] = {}
    for op, around in places:
        # An op with a block lists all that its block reads.
        for name in variables_in(() if op.body.ops else op.inputs.values()):
            if left := [kind for key, kind in made_in.get(name, {}).items() if key not in around]:
                escaped[name] = escaped.get(name, False) or any(kind in BRANCHES for kind in left)
        if op.name == "set_value" and op.outputs["Out"][0] in earlier:
            made_in[op.outputs["Out"][0]] = around
    return escaped


def _lineage(name: Variable, earlier: dict[Variable, Variable]) -> list[Variable]:
    """A name, then the names that the tensor had before each assignment."""
    names = [name]
    while names[-1] in earlier and earlier[names[-1]] not in names:
        names.append(earlier[names[-1]])
    return names


def _first_names(ops: Sequence[SavedOp]) -> dict[Variable, Variable]:
    """For each name that an assignment or an `if` gave to an existing tensor, its first name."""
    first: dict[Variable, Variable] = {}
    handed_out: dict[Variable, Variable] = {}  # A branch gives its results through `assign`.
    for op in ops:
        if _assigns_items(op):
            operand = op.inputs["Input"][0]
            first[op.outputs["Out"][0]] = first.get(operand, operand)
        elif op.name == "assign" and "X" in op.inputs:
            handed_out[op.outputs["Out"][0]] = op.inputs["X"][0]
        elif op.name == "select_input":
            sources = (handed_out.get(each, each) for each in op.inputs["X"])
            if len(tensors := {first.get(each, each) for each in sources}) == 1:
                first[op.outputs["Out"][0]] = tensors.pop()
    return first


def _copy(source: Variable, target: Variable) -> SavedOp:
    return SavedOp("assign", {"X": (source,)}, {"Out": (target,)}, {}, SavedBlock())


def _rewritten(
    block: SavedBlock, dropped: set[int], copies: dict[int, list[SavedOp]]
) -> SavedBlock:
    """`copies` holds what to add at the start of a block or after an op. All go by id."""
    ops = list(copies.get(id(block), ()))
    outer_writes = list(block.outer_writes)
    for op in (op for op in block.ops if id(op) not in dropped):
        body, added = _rewritten(op.body, dropped, copies), copies.get(id(op), [])
        ops += [replace(op, body=body), *added]
        outer_writes += [v for v in body.outer_writes if v not in op.body.outer_writes]
        outer_writes += [copy.outputs["Out"][0] for copy in added]
    return replace(block, ops=tuple(ops), outer_writes=tuple(dict.fromkeys(outer_writes)))
