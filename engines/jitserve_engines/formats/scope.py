"""Follows variables that are reassigned or changed in place, to give each value its own name."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from jitserve_engines.formats.program import Block, Op, Variable

MAX_DEPTH = 48
"""How deeply blocks may nest. Each `elif` is a level."""

_MAX_LOOP_DEPTH = 6
"""The lowering goes through a loop's body several times, so its cost is exponential in this."""


class LimitError(Exception):
    """A program may be sound, but is beyond what is read."""


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise LimitError(f"its branches and loops nest more than {MAX_DEPTH} deep")


class Scope:
    """The ops of one block so far, and the value that each of the file's variables now has."""

    def __init__(self, parent: "Scope | None" = None, is_loop: bool = False) -> None:
        self.ops: list[Op] = []
        self.values: dict[Hashable, Variable] = {}
        self._parent = parent
        self._loops: int = is_loop + (parent._loops if parent else 0)
        self._versions: dict[str, int] = parent._versions if parent else {}
        if self._loops > _MAX_LOOP_DEPTH:
            raise LimitError(f"its loops nest more than {_MAX_LOOP_DEPTH} deep")

    def find(self, key: Hashable) -> Variable | None:
        found = self.values.get(key)
        return self._parent.find(key) if found is None and self._parent else found

    def current(self, variable: Variable) -> Variable:
        """The value of a legacy program's variable, which may be read before anything sets it."""
        if found := self.find(variable):
            return found
        if variable.is_array:  # No op creates an array: it starts out empty.
            self.values[variable] = self.placeholder(variable)
            return self.values[variable]
        unset = self.fresh(variable)
        self.refuse([unset], f"it reads '{variable.name}', which is no input and is never set")
        return unset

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

    def refuse(self, results: Iterable[Variable], problem: str) -> None:
        """Have the function refused if it needs any of these."""
        self.ops.append(Op("", (), tuple(results), problem=problem))

    def refuse_state(self, parameters: Mapping[Hashable, Variable]) -> None:
        """Refuse to read a parameter that the function goes on to change for its next call.

        Paddle 2 also overwrites a parameter that a loop merely starts from. The Python code did
        not, so neither is that one changed here.
        """
        from_loops = {result for op in self.ops if op.name == "while" for result in op.results}
        for key, saved in parameters.items():
            if (last := self.find(key)) is not saved and last not in from_loops:
                problem = f"it changes '{saved.name}', so its answer depends on the calls before"
                self.ops.insert(0, Op("", (), (saved,), problem=problem))

    def block(self, arguments: Sequence[Variable], results: Sequence[Variable]) -> Block:
        return Block(tuple(arguments), tuple(self.ops), tuple(results))
