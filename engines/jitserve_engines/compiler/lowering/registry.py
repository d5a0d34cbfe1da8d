"""Which function lowers which op.

    @lowers("cumsum", limits="no `exclusive` on integers")
    def cumsum(g: GraphBuilder, x: Tensor, axis: int, *, reverse: bool = False) -> Tensor: ...

- Positional parameters are the op's operands, in Paddle 3's order. Their annotations say what form
  they arrive in (see `operands.py`).
- Keyword parameters are its attributes, with Paddle's defaults. An attribute that is neither a
  parameter nor in `ignore` is refused. Three names are special: `declared` receives the op's
  results as the file declares them, and `blocks` a callable for each of its blocks. `free_rank`
  allows a result whose rank varies; if a later op cannot take that, it is lowered again without.
- It returns the op's first result, or a tuple of its first few, with a list for a list of tensors
  and None for one that it does not compute. A program that uses a missing result is refused.
- It raises `Refusal` for anything that it cannot compute exactly.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

Lowering = TypeVar("Lowering", bound=Callable[..., Any])


class Refusal(Exception):
    """Completes "op 'name': ...", as in "mode 'cubic' is not supported"."""


@dataclass(frozen=True)
class Rule:
    name: str
    function: Callable[..., Any]
    limits: str
    ignore: frozenset[str]
    family: str

    @functools.cached_property
    def operands(self) -> tuple[inspect.Parameter, ...]:
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        return tuple(each for each in parameters if each.kind != each.KEYWORD_ONLY)

    @functools.cached_property
    def attributes(self) -> Mapping[str, inspect.Parameter]:
        """By the names in the file: `lambda_` is the parameter for `lambda`."""
        parameters = inspect.signature(self.function).parameters.values()
        return {p.name.removesuffix("_"): p for p in parameters if p.kind == p.KEYWORD_ONLY}


RULES: dict[str, Rule] = {}
"""Those of the families imported so far. `ops.all_rules` imports them all."""


def lowers(
    *names: str, limits: str = "", ignore: Collection[str] = ()
) -> Callable[[Lowering], Lowering]:
    """Register a function for ops. `limits` goes into the docs, and `ignore` lists harmless
    attributes."""

    def register(function: Lowering) -> Lowering:
        family = function.__module__.rpartition(".")[2]
        for name in names:
            if name in RULES:
                raise ValueError(f"op '{name}' is lowered in {RULES[name].family} already")
            RULES[name] = Rule(name, function, limits, frozenset(ignore), family)
        return function

    return register
