"""Tells from a value's form which member of a union it is meant for."""

import enum
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import numpy as np
import pydantic

from jitserve.functions.hints import bare, choices, fields_of, is_array
from jitserve.wire.spellings import is_b64

UNSUITED = math.inf
_ANY_BASE64 = "aGk="
_LISTS = (list, tuple, set, frozenset, Sequence)
_FORMS: dict[Any, Any] = {int: int | float, float: int | float, bool: bool}


def distance(hint: Any, value: Any) -> float:
    """The lower, the better `value` suits. A collection is judged by its first item.

    No validator of a model or an annotation runs.
    """
    if (members := choices(hint)) != [hint]:
        return 0 if value is None else min(distance(each, value) for each in members)
    hint = bare(hint)
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if (allowed := _allowed_values(hint)) is not None:
        return -1 if isinstance(value, str | int | float) and value in allowed else UNSUITED
    if kind in _LISTS:
        if not isinstance(value, list | tuple):
            return UNSUITED
        return distance(arguments[0], value[0]) if arguments and value else 0
    if kind in (dict, Mapping):
        return len(value) if isinstance(value, dict) and not is_b64(value) else UNSUITED
    if isinstance(kind, type) and (fields := fields_of(kind)):
        return _record_distance(fields, value)
    if is_array(hint):
        is_scalar = not isinstance(value, list | tuple | np.ndarray)
        return UNSUITED if isinstance(value, dict) else int(is_scalar)
    if kind is str:  # It goes before bytes, so that text stays text.
        return -0.5 if isinstance(value, str) else UNSUITED
    if kind is bytes:
        suits = isinstance(value, str | bytes) or is_b64(value)
    elif kind in _FORMS:
        suits = isinstance(value, _FORMS[kind])
    elif isinstance(value, str) and (parse := text_parser(kind)):
        if parse(value) is None:
            return UNSUITED
        return -0.25 if parse(_ANY_BASE64) is None else 0.5  # A path may be any text.
    else:
        return len(value) if isinstance(value, dict) else 0
    return 0 if suits else UNSUITED


@functools.cache
def text_parser(kind: Any) -> Callable[[str], Any] | None:
    """For a type that is read from text, as a UUID or a URL is. Other text gives None."""
    if not isinstance(kind, type) or kind in (Any, object, str, NoneType) or fields_of(kind):
        return None
    try:
        adapter = pydantic.TypeAdapter[Any](kind)
    except pydantic.PydanticUserError:
        return None

    def parse(text: str) -> Any:
        try:
            return adapter.validate_python(text)
        except pydantic.ValidationError:
            return None

    return parse


def _record_distance(fields: Mapping[str, Any], value: Any) -> float:
    """Each key that it lacks counts more than all the fields that were left out."""
    if not isinstance(value, dict) or not (known := value.keys() & fields.keys()):
        return UNSUITED
    tags = (key for key in known if get_origin(bare(fields[key])) is Literal)
    if any(distance(fields[key], value[key]) == UNSUITED for key in tags):
        return UNSUITED
    return len(value) - len(known) + 1 - len(known) / len(fields)


def _allowed_values(hint: Any) -> list[Any] | None:
    if get_origin(hint) is Literal:
        return [each.value if isinstance(each, enum.Enum) else each for each in get_args(hint)]
    if isinstance(hint, type) and issubclass(hint, enum.Enum):
        return [each.value for each in hint]
    return None
