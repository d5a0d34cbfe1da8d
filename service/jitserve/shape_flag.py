"""`--shape`, as `bench` and `verify` take it."""

import math
import re
from collections.abc import Sequence

from jitserve_engines.errors import InputError
from jitserve_engines.tensors.signature import TensorSpec

_MOST_ELEMENTS = 1 << 27
_MOST_AXES = 32
# A name may hold colons (`x:0`), so the last separator ends it.
_FORM = re.compile(r"(?:(.+)[=:])?\s*\[?([0-9]{1,18}(?:\s*[,xX]\s*[0-9]{1,18})*)?\]?\s*")


def parse_shape(argument: str, specs: Sequence[TensorSpec]) -> tuple[str | None, tuple[int, ...]]:
    """The name, if it has one, and the sizes. Raises `InputError` unless `specs` has that name."""
    names = dict.fromkeys(spec.name for spec in specs)
    known = f"the inputs are: {', '.join(names) or 'none'}"
    if not (match := _FORM.fullmatch(argument)):
        raise InputError(f"--shape is {argument!r}, expected the form NAME=1,3,224,224; {known}.")
    name, shape = match[1], tuple(map(int, re.findall("[0-9]+", match[2] or "")))
    if not names or (name is not None and name not in names):
        raise InputError(f"--shape {argument!r} is for no input to invent; {known}.")
    check_size(f"--shape is {argument!r}", shape)
    return name, shape


def check_size(subject: str, shape: tuple[int, ...]) -> None:
    """Raises `InputError` for a shape that is too large to invent."""
    if math.prod(filter(None, shape)) > _MOST_ELEMENTS or len(shape) > _MOST_AXES:
        raise InputError(
            f"{subject}, expected at most {_MOST_ELEMENTS} elements and {_MOST_AXES} axes."
        )
