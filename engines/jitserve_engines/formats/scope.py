"""Follows variables that are reassigned or changed in place, to give each value its own name."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from jitserve_engines.program import Block, Op, Variable

MAX_DEPTH = 48
"""How deeply blocks may nest. Python itself stops at 20 nested loops."""


class Scope:
    """The ops of one block so far, and the value that each of the file's variables now has."""

    def __init__(self, parent: "Scope | None" = None) -> None:
        self.ops: list[Op] = []
        self.values: dict[Hashable, Variable] = {}
        self._parent = parent
        self._depth: int = parent._depth + 1 if parent else 0
        self._versions: dict[str, int] = parent._versions if parent else {}
        if self._depth > MAX_DEPTH:
            raise ValueError(f"its blocks nest more than {MAX_DEPTH} deep")

    def find(self, key: Hashable) -> Variable | None:
        found = self.values.get(key)
        return self._parent.find(key) if found is None and self._parent else found

    def fresh(self, like: Variable) -> Variable:
        """A new variable of the same type. Its name gets a version, as in `x#2`, if it must."""
        stem = like.name.partition("#")[0]
        version = self._versions[stem] = self._versions.get(stem, 0) + 1
        return replace(like, name=stem if version == 1 else f"{stem}#{version}")

    def assign(self, key: Hashable, like: Variable) -> Variable:
        self.values[key] = self.fresh(like)
        return self.values[key]

    def placeholder(self, like: Variable) -> Variable:
        """The value of a variable on a path that does not assign it."""
        result = self.fresh(like)
        name = "create_array" if like.is_array else "undefined"
        self.ops.append(Op(name, (), (result,)))
        return result

    def block(self, arguments: Sequence[Variable], results: Sequence[Variable]) -> Block:
        return Block(tuple(arguments), tuple(self.ops), tuple(results))
