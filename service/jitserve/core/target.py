"""What a caller names: a model, a version and a function."""

from collections.abc import Iterator
from typing import NamedTuple

_LONGEST_NAME = 1024  # Each split copies the name, and no folder has one of half this length.


class Target(NamedTuple):
    """What a caller asks for by name."""

    model: str
    version: str | None = None
    """Its number or a label."""
    function: str | None = None
    """None if `model` includes it, or if it is known only once the inputs are."""
    is_dotted: bool = False
    """Whether `model` is `m.f` for a function, or `m` alone for `forward`, as in V2."""
    task: str | None = None
    """What the model must be able to do. `model` may then be empty, for the only one that can."""


def splits(name: str) -> Iterator[tuple[str, str]]:
    """Each way to read it as `model.function`. Both may have dots, and the longer model wins."""
    model = name
    while "." in model and len(name) <= _LONGEST_NAME:
        model = model.rpartition(".")[0]
        yield model, name[len(model) + 1 :]
