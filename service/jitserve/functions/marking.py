"""The `@jitserve.function` decorator."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "__jitserve_function__"


@overload
def function(code: F, /) -> F: ...
@overload
def function(*, name: str | None = None) -> Callable[[F], F]: ...
def function(code: F | None = None, /, *, name: str | None = None) -> F | Callable[[F], F]:
    """Serve a function of `functions.py`, under its own name or `name`. It stays as it is."""

    def mark(code: F) -> F:
        if not callable(code):
            raise TypeError(f"got {code!r}, expected a function. To rename one, use name=...")
        setattr(code, _MARK, code.__name__ if name is None else name)
        return code

    return mark if code is None else mark(code)


def served_name(value: object) -> str | None:
    """The name that `function` gave it, if any."""
    name = getattr(value, "__dict__", {}).get(_MARK) if callable(value) else None
    return name if isinstance(name, str) else None
