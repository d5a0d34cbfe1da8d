"""Symbolic integers: a whole number times a product of unknowns, one of which is the row count.

Sizes that compare equal are equal in every run. Sizes that differ may be equal too. Every unknown
other than `ROWS` has the same value in a joined run as in each caller's own run.
"""

import itertools
import math
import weakref
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

_MOST_UNKNOWNS = 16  # Keeps the work for one op constant.


class Mixes(Exception):
    """The proof stops here. The message says why, and reads well after an op's name."""


class _Unknown:
    _serials = itertools.count()

    def __init__(self, least: float) -> None:
        self.serial = next(self._serials)
        self.least = least
        self.broadcast_of: frozenset[Size] = frozenset()


@dataclass(frozen=True)
class Size:
    factor: int
    unknowns: tuple[_Unknown, ...] = ()

    @property
    def number(self) -> int | None:
        return None if self.unknowns else self.factor

    @property
    def counts_rows(self) -> bool:
        return _ROW_COUNT in self.unknowns

    @property
    def least(self) -> float:
        """A lower bound."""
        if not self.unknowns:
            return self.factor
        if self.factor < 0 or any(unknown.least < 0 for unknown in self.unknowns):
            return -math.inf
        return self.factor * math.prod(unknown.least for unknown in self.unknowns)

    def __mul__(self, other: "Size") -> "Size":
        factor, unknowns = self.factor * other.factor, self.unknowns + other.unknowns
        if factor == 0:
            return ZERO
        if len(unknowns) > _MOST_UNKNOWNS or abs(factor) > 2**63:
            return derived("*", self, other)
        return Size(factor, tuple(sorted(unknowns, key=lambda unknown: unknown.serial)))

    def __add__(self, other: "Size") -> "Size":
        if ZERO in (self, other):
            return other if self == ZERO else self
        if self.unknowns == other.unknowns:
            return Size(self.factor + other.factor) * Size(1, self.unknowns)
        return derived("+", self, other, least=min(self.least + other.least, 1))

    def __sub__(self, other: "Size") -> "Size":
        return self + other * Size(-1)

    def over(self, divisor: "Size") -> "Size | None":
        """The quotient, where it is certain to be whole."""
        if divisor.factor == 0 or self.factor % divisor.factor:
            return None
        left = list(self.unknowns)
        for unknown in divisor.unknowns:
            if unknown not in left:
                return None
            left.remove(unknown)
        return Size(self.factor // divisor.factor, tuple(left))


_ROW_COUNT = _Unknown(least=1)
ROWS = Size(1, (_ROW_COUNT,))
ZERO = Size(0)
ONE = Size(1)

_derived: weakref.WeakValueDictionary[Hashable, _Unknown] = weakref.WeakValueDictionary()


def unknown(least: float = 0) -> Size:
    """A size that equals no other, and does not depend on the rows or on their count."""
    return Size(1, (_Unknown(least if least >= 0 else -math.inf),))


def derived(*recipe: Hashable, least: float = -math.inf) -> Size:
    """An unknown that equals every other made by the same recipe."""
    if any(isinstance(part, Size) and part.counts_rows for part in recipe):
        raise Mixes("computes with the number of rows")
    return Size(1, (_derived.setdefault((recipe, least), _Unknown(least)),))


def product(sizes: Iterable[Size]) -> Size:
    result = ONE
    for size in sizes:
        result *= size
    return result


def broadcast(first: Size, second: Size) -> Size:
    """What two sizes that do not count rows broadcast to, if they do."""
    if first == second or ONE in (first, second):
        return second if first == ONE else first
    if first.number is not None or second.number is not None:
        return second if first.number is None else first
    parts = _broadcast_parts(first) | _broadcast_parts(second)
    least = 1 if all(part.least >= 1 for part in parts) else 0
    if len(parts) > _MOST_UNKNOWNS:
        return unknown(least)
    result = derived("broadcast", parts, least=least)
    result.unknowns[0].broadcast_of = parts
    return result


def _broadcast_parts(size: Size) -> frozenset[Size]:
    is_bare = size.factor == 1 and len(size.unknowns) == 1
    return (size.unknowns[0].broadcast_of if is_bare else None) or frozenset([size])
