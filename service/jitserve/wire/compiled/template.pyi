from collections.abc import Callable
from typing import TypeVar

from jitserve_engines.tensors.signature import Array

_T = TypeVar("_T")

def cut_template(body: bytes, count: int, /) -> tuple[bytes, str | None] | None:
    """The template without its first `count` lists of data, and an id that is before them.

    The template has the byte 0 for each list, and 1 for the id. A nested list is cut short.
    """

def read_known(
    body: bytes,
    count: int,
    known: dict[bytes, tuple[_T, tuple[tuple[str, Callable[[], Array], str], ...]]],
    /,
) -> tuple[_T, dict[str, Array], str | None] | None:
    """What is `known` of its template, its lists by name, and its id.

    Each list has a slot: a name, a maker of the array that it must fill, and `read_into`'s code.
    """
