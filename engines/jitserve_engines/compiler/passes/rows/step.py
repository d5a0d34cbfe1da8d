"""One op as its rule sees it, and the table of rules."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import onnx_ir as ir

from jitserve_engines.compiler.passes.rows.facts import Fact
from jitserve_engines.compiler.passes.rows.sizes import Mixes, Size
from jitserve_engines.graph.reading import attribute, is_guard, is_used, kind_of

_GUARD_DISTANCE = 10

Follow: TypeAlias = Callable[[ir.Graph, Sequence[Fact]], list[Fact]]


class Step:
    """An operand that the rule never asks for must be shared, or the proof stops."""

    def __init__(
        self, node: ir.Node, operands: Sequence[Fact | None], opset: int, follow: Follow
    ) -> None:
        self.node = node
        self.kind = kind_of(node)
        self.opset = opset
        self.follow = follow
        self._operands = operands
        self._asked: set[int] = set()

    def __getitem__(self, position: int) -> Fact:
        if (fact := self.optional(position)) is None:
            raise Mixes("lacks an operand")
        return fact

    def optional(self, position: int) -> Fact | None:
        self._asked.add(position)
        return self._operands[position] if position < len(self._operands) else None

    def operands(self, start: int = 0) -> list[Fact]:
        found = map(self.optional, range(start, len(self._operands)))
        return [fact for fact in found if fact is not None]

    def peek(self) -> list[Fact]:
        """The operands that are present, without answering for any of them."""
        return [fact for fact in self._operands if fact is not None]

    def start_over(self) -> None:
        self._asked.clear()

    def feeds_a_guard(self) -> bool:
        """Whether a guard follows closely. It only decides which op a refusal names."""
        nodes = [self.node]
        for _ in range(_GUARD_DISTANCE):
            nodes = [user for node in nodes for user in node.successors()][:_GUARD_DISTANCE]
            if any(map(is_guard, nodes)):
                return True
        return False

    def attribute(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def uses_result(self, position: int) -> bool:
        return position < len(self.node.outputs) and is_used(self.node.outputs[position])

    def sizes(self, position: int, attribute_name: str = "") -> list[Size] | None:
        """A list of integers, which older opsets give as an attribute. None if it is left out."""
        if (listed := self.attribute(attribute_name)) is not None:
            return [Size(item) for item in ([listed] if isinstance(listed, int) else listed)]
        if (fact := self.optional(position)) is None:
            return None
        if (entries := fact.entries_or_unknowns()) is None:
            known = "that are not known" if fact.is_shared else "from the contents of the rows"
            raise Mixes(f"takes sizes {known}")
        return list(entries.flat)

    def numbers(self, position: int, attribute_name: str = "") -> list[int] | None:
        if (sizes := self.sizes(position, attribute_name)) is None:
            return None
        if any(size.number is None for size in sizes):
            raise Mixes("has axes that are known only when it runs")
        return [size.factor for size in sizes]

    def check_the_rest_is_shared(self) -> None:
        for position, fact in enumerate(self._operands):
            if fact is not None and position not in self._asked:
                fact.check_is_data()
                if not fact.is_shared:
                    raise Mixes("takes a parameter from the rows")


Rule: TypeAlias = Callable[[Step], Fact | Sequence[Fact]]
"""Gives the facts of the first results, or raises `Mixes`."""

RULES: dict[str, Rule] = {}

_R = TypeVar("_R", bound=Rule)


def rule(*kinds: str) -> Callable[[_R], _R]:
    def register(function: _R) -> _R:
        if taken := RULES.keys() & kinds:
            raise ValueError(f"there is already a rule for {sorted(taken)}")
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register
