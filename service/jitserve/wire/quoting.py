"""A caller's values and names in messages, which stay short whatever was sent."""

import reprlib
from collections.abc import Sequence

from jitserve_engines.advice import did_you_mean
from jitserve_engines.errors import NotFoundError

_LONGEST_QUOTE = 80
_MOST_NAMES = 50

_SHORT = reprlib.Repr()
_SHORT.maxlevel, _SHORT.maxlist, _SHORT.maxstring = 3, 10, _LONGEST_QUOTE


def quote(value: object) -> str:
    text = _SHORT.repr(value)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def not_found(what: str, name: str, known: Sequence[str]) -> NotFoundError:
    more = ", ..." if len(known) > _MOST_NAMES else ""
    names = ", ".join(known[:_MOST_NAMES]) or "none"
    return NotFoundError(
        f"{what} {quote(name)}.{did_you_mean(name, known)} Available: {names}{more}."
    )
