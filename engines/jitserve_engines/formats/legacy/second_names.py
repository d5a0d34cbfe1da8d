"""Finds the tensors that a Paddle 2.6 file goes on using under two names after an `if`.

An `if` gives each variable that it assigns a new name, while any other variable that holds the same
tensor keeps the old one. From there on the file treats them as two tensors, and saving drops an
`x[i] = v` through a name that nothing reads afterwards.
"""

import re
from collections.abc import Sequence

from jitserve_engines.formats.legacy.parsing import BRANCHES, SavedBlock, SavedOp
from jitserve_engines.formats.program import Variable, variables_in

# Paddle numbers these names as it goes, so a gap shows that saving dropped an op.
_ASSIGNED = re.compile(r"set_value_(\d+)\.tmp_0")
_COMPUTED = re.compile(r"tmp_(\d+)")


class SecondNames:
    def __init__(self, main: SavedBlock, earlier: dict[Variable, Variable]) -> None:
        """`earlier` holds the operand of each item assignment, by its result."""
        self.doubled: dict[Variable, SavedOp] = {}
        """The names that were used again after an `if` had replaced them, with that `if`."""
        self.handed_out: dict[Variable, tuple[Variable, SavedOp]] = {}
        """For each result of a branch, the name that it replaces, and that branch."""
        self._earlier = earlier
        self._roots: dict[Variable, Variable] = {}
        self._selected: set[tuple[Variable, int]] = set()
        self._read(main, {}, None)

    def _root(self, name: Variable) -> Variable:
        return self._roots.get(name, name)

    def _read(
        self, block: SavedBlock, replaced: dict[Variable, SavedOp], branch: SavedOp | None
    ) -> None:
        """Adds to `replaced`, which holds the names that an `if` has replaced so far."""
        negated: dict[Variable, Variable] = {}
        before: dict[Variable, dict[Variable, SavedOp]] = {}
        handed_out = {}
        for op in block.ops:
            if op.name in BRANCHES:  # An `else` starts from where its `if` did.
                condition = op.inputs["Cond"][0]
                before[condition] = dict(replaced)
                inner = dict(before.get(negated.get(condition, condition), replaced))
                self._read(op.body, inner, op)
                replaced.update(inner)
            elif op.body.ops:
                self._read(op.body, replaced, None)
            else:
                self._note_reads(op, replaced)
            if op.name == "logical_not":
                negated[op.outputs["Out"][0]] = op.inputs["X"][0]
            elif op.name == "set_value" and (result := op.outputs["Out"][0]) in self._earlier:
                self._roots[result] = self._root(self._earlier[result])
            elif op.name == "assign" and "X" in op.inputs:
                source, target = self._root(op.inputs["X"][0]), op.outputs["Out"][0]
                replaced.pop(self._root(target), None)  # A loop goes on under the old name.
                if branch and target in block.outer_writes and "_generated_var" in target.name:
                    self.handed_out[target], handed_out[source] = (source, branch), branch
        replaced.update(handed_out)

    def _note_reads(self, op: SavedOp, replaced: dict[Variable, SavedOp]) -> None:
        for name in variables_in(op.inputs.values()):
            if (root := self._root(name)) in replaced:
                self.doubled.setdefault(root, replaced[root])
            if op.name == "select_input" and name in self.handed_out:
                root, branch = self.handed_out[name]
                if (root, id(branch)) in self._selected:
                    self.doubled.setdefault(root, branch)
                self._selected.add((root, id(branch)))


def has_gap(before: Sequence[SavedOp], after: Sequence[SavedOp]) -> bool:
    """Whether saving dropped an assignment, or arithmetic as in a condition, among `after`."""
    has_loop = any(op.name == "while" for op in after)  # Every loop leaves arithmetic unused.
    for pattern in (_ASSIGNED,) if has_loop else (_ASSIGNED, _COMPUTED):
        early, late = _numbers(before, pattern), _numbers(after, pattern)
        start = max(early, default=min(late, default=0))
        if len(later := {n for n in late if n > start}) < max(later, default=start) - start:
            return True
    return False


def _numbers(ops: Sequence[SavedOp], pattern: re.Pattern[str]) -> set[int]:
    names = (v.name for op in ops for v in variables_in(op.outputs.values()))
    return {int(found[1]) for name in names if (found := pattern.fullmatch(name))}
