"""A function as its callers see it. Light to import, since decoding processes need it."""

from collections.abc import Sequence
from dataclasses import dataclass

from jitserve_engines.errors import NotFoundError
from jitserve_engines.signature import TensorSpec

_LONGEST_QUOTE = 80
_MOST_NAMES = 50


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    def describe_inputs(self) -> str:
        return f"Function '{self.name}' takes ({', '.join(map(str, self.inputs))})."


def quote(value: object) -> str:
    """A caller's value in a message, however long it is."""
    text = repr(value[:_LONGEST_QUOTE] if isinstance(value, str | list) else value)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def not_found(what: str, name: str, known: Sequence[str]) -> NotFoundError:
    more = ", ..." if len(known) > _MOST_NAMES else ""
    names = ", ".join(known[:_MOST_NAMES]) or "none"
    return NotFoundError(f"{what} {quote(name)}. Available: {names}{more}.")
