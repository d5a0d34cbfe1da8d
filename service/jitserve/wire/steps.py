"""Triton's parameters that make a call a step of a sequence, on every route."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from jitserve.wire.quoting import quote
from jitserve.wire.signature import Signature
from jitserve_engines.errors import InputError

STEP_KEYS = frozenset({"sequence_id", "sequence_start", "sequence_end"})

_LONGEST_ID = 256

T = TypeVar("T")


@dataclass(slots=True)
class Step:
    id: int | str
    """As in Triton, 7 and "7" are two sequences."""
    starts: bool = False
    ends: bool = False
    misfit: InputError | None = None
    """Why it could not be decoded. That is final only once its sequence's version is known."""
    is_bare: bool = False
    """Whether it has no inputs though it needs some, and so only ends its sequence."""

    @property
    def parameters(self) -> dict[str, Any]:
        return {"sequence_id": self.id, "sequence_start": self.starts, "sequence_end": self.ends}

    def decoded(self, signature: Signature, decode: Callable[[Signature], T]) -> T | None:
        """What `decode` makes of its inputs, or None. It sets `misfit` and `is_bare`."""
        try:
            return decode(signature.of_steps)
        except InputError as error:
            self.misfit = error.with_traceback(None)
        if self.ends and not self.starts:
            with contextlib.suppress(InputError):
                call, self.is_bare = decode(Signature(signature.name, (), ())), True
                return call
        return None


def step_of(parameters: Mapping[str, Any]) -> Step | None:
    """None for a call that is in no sequence. Raises `InputError`."""
    if STEP_KEYS.isdisjoint(parameters):
        return None
    starts, ends = _flag(parameters, "sequence_start"), _flag(parameters, "sequence_end")
    if name := checked_id(parameters.get("sequence_id")):
        return Step(name, starts, ends)
    if starts or ends:
        raise InputError(
            f"'sequence_{'start' if starts else 'end'}' needs a 'sequence_id' other than 0 or ''."
        )
    return None


def checked_id(value: Any) -> int | str:
    """0 and '' mean no sequence."""
    if value is None:
        return 0
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if type(value) is int and 0 <= value < 2**64:
        return value
    if type(value) is str and len(value) <= _LONGEST_ID:
        return value
    raise InputError(
        f"'sequence_id' is {quote(value)}, expected a whole number from 1 to {2**64 - 1}, "
        f"or a string of up to {_LONGEST_ID} characters."
    )


def _flag(parameters: Mapping[str, Any], key: str) -> bool:
    value = parameters.get(key)
    if value is not None and type(value) is not bool:
        raise InputError(f"'{key}' is {quote(value)}, expected true or false.")
    return bool(value)
