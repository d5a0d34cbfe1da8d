"""What a task adds to a version."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jitserve_engines.tensors.signature import Attribute


@dataclass(frozen=True)
class Task:
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """Typed as users' Python functions are. Many threads call each at once."""
    attributes: Sequence[Attribute] = ()
    role: str | None = None
    """Which part of another model's task it can be."""
    steps: object = None
    """What that task runs around its layer."""


def strings_attribute(name: str, values: Sequence[str]) -> Attribute:
    return Attribute(name, name, "strings", list(values))
