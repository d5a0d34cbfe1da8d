"""Finds the few suspects that are to blame."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def culprits(
    suspects: tuple[T, ...], works_without: Callable[[tuple[T, ...]], bool]
) -> tuple[T, ...]:
    """Some of `suspects` that it works without, of which none can be spared. Earlier ones first.

    It must fail with all of them, and work with none. Each culprit takes about log2(n) trials.
    One at a time would not do: where a fusion is off, a similar one may take its place.
    """
    found: tuple[T, ...] = ()
    while suspects:
        fails, works = 0, len(suspects)
        while works - fails > 1:
            middle = (fails + works) // 2
            if works_without(found + suspects[:middle]):
                works = middle
            else:
                fails = middle
        found, suspects = (suspects[fails], *found), suspects[:fails]
        if suspects and works_without(found):
            break
    return found
