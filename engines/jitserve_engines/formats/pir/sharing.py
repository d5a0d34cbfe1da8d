"""What a PIR branch or loop passes on is the tensor itself, so changes in place reach both names.

Cells are as in `reader.py`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jitserve_engines.formats.pir.decoding import blocks_of
from jitserve_engines.formats.program import Block, Op, Variable
from jitserve_engines.formats.scope import Scope


def always_shared(op: Any, cell: Callable[[int], int]) -> Iterator[tuple[int, int]]:
    """The ids that a saved op defines for a tensor that is there already, each with its cell."""
    blocks = blocks_of(op)
    ends = [end for block in blocks for end in block["ops"][-1:] if end["#"] == "2.yield"]
    yielded = [[cell(int(value["%"])) for value in end["I"] or ()] for end in ends]
    if op["#"] == "1.if" and len(yielded) == 2:
        for result, first, second in zip(op["O"] or (), *yielded, strict=False):
            if first == second != 0:
                yield int(result["%"]), first
    elif op["#"] == "1.while" and yielded:
        carried = zip(op["I"][1:], blocks[0]["args"], yielded[0][1:], op["O"] or (), strict=False)
        for start, argument, following, result in carried:
            if following == int(argument["#"]) and start["%"]:
                yield from ((each, cell(int(start["%"]))) for each in (following, int(result["%"])))


@dataclass
class _Link:
    cells: tuple[int, int]
    condition: Variable
    branch: int
    values: list[Variable | None]


class SharedByOneBranch:
    """Keeps an `if`'s result and an earlier tensor equal where the branch that gave it has run."""

    def __init__(self) -> None:
        self._links: dict[Scope, list[_Link]] = {}

    def add(
        self,
        scope: Scope,
        condition: Variable,
        results: Sequence[int],
        yielded: Sequence[Sequence[int]],
    ) -> None:
        """Takes the cells of an `if` that has just been read: its results', and each branch's."""
        for branch, sources in enumerate(yielded):
            for cells in zip(results, sources, strict=False):
                values = [scope.find(cell) for cell in cells]
                if cells[0] != cells[1] and _are_alike(*values):
                    link = _Link(cells, condition, branch, values)
                    self._links.setdefault(scope, []).append(link)

    def follow(self, scope: Scope) -> None:
        """To call after each op. What it adds is pruned, unless the other name is used again."""
        links = self._links.get(scope, [])
        for link in (*reversed(links), *links):  # To earlier tensors, then on to later ones.
            values = [scope.find(cell) for cell in link.cells]
            changed = [now is not before for now, before in zip(values, link.values, strict=True)]
            if sum(changed) == 1 and _are_alike(*values):
                source = changed.index(True)
                _copy_on_branch(scope, link, link.cells[source], link.cells[1 - source])
            link.values = [scope.find(cell) for cell in link.cells]


def _are_alike(first: Variable | None, second: Variable | None) -> bool:
    """A variable that is not set yet has a dummy of any type."""
    if first is None or second is None or first.is_array or second.is_array:
        return False
    return first.dtype == second.dtype and len(first.shape or ()) == len(second.shape or ())


def _copy_on_branch(scope: Scope, link: _Link, source: int, target: int) -> None:
    new, old = scope.find(source), scope.find(target)
    assert new is not None and old is not None
    choices = (old, new) if link.branch else (new, old)
    blocks = tuple(Block((), (), (choice,)) for choice in choices)
    scope.ops.append(Op("if", (link.condition,), (scope.assign(target, old),), blocks=blocks))
