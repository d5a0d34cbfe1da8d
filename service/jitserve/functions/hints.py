"""Reads type hints: what kind of value each is on the wire, and how to show it."""

import dataclasses
import functools
import re
import types
import typing
from collections import abc
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import numpy as np
import pydantic
from typing_extensions import is_typeddict

from jitserve.wire.datatypes import DATATYPES
from jitserve.wire.signature import Kind, Parameter
from jitserve_engines.tensors.signature import DType

_SCALARS: dict[type, tuple[Kind, DType]] = {
    bytes: ("bytes", np.dtype(object)),
    str: ("text", np.dtype(object)),
    bool: ("number", np.dtype(bool)),
    int: ("number", np.dtype(np.int64)),
    float: ("number", np.dtype(np.float64)),
}
_ITERATORS = (abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncGenerator)
_PART = object()

T = TypeVar("T")

Parts = abc.Iterator[Annotated[list[T], _PART]]
"""For a function that yields its list in parts. A caller who takes no stream gets them joined."""


def bare(hint: Any) -> Any:
    """Without `Annotated`, `NewType` and aliases."""
    while True:
        origin = get_origin(hint)
        if origin is Annotated:
            hint = get_args(hint)[0]
        elif isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        elif type(hint).__name__ == "TypeAliasType":
            hint = hint.__value__
        elif type(origin).__name__ == "TypeAliasType":
            hint = origin.__value__[get_args(hint)]
        else:
            return hint


def choices(hint: Any) -> list[Any]:
    """The members of a union other than None, or else the hint itself."""
    if get_origin(bare(hint)) in (Union, types.UnionType):
        return [each for each in get_args(bare(hint)) if each is not type(None)]
    return [hint]


def allows_none(hint: Any) -> bool:
    inner = bare(hint)
    return get_origin(inner) in (Union, types.UnionType) and type(None) in get_args(inner)


@functools.lru_cache(256)
def fields_of(kind: type) -> dict[str, Any]:
    """The hints of a record's keys. Any other class has none."""
    if issubclass(kind, pydantic.BaseModel):
        return {
            key: field.rebuild_annotation()
            for name, field in kind.model_fields.items()
            for key in (name, field.validation_alias)
            if isinstance(key, str)
        }
    if dataclasses.is_dataclass(kind) or is_typeddict(kind):
        return typing.get_type_hints(kind, include_extras=True)
    return {}


def is_iterator(hint: Any) -> bool:
    return (get_origin(bare(hint)) or bare(hint)) in _ITERATORS


def yielded(hint: Any) -> tuple[Any, Any]:
    """From a generator's return hint, those of each value and of their list."""
    hint = bare(hint)
    is_iterable = (get_origin(hint) or hint) in (abc.Iterable, abc.AsyncIterable)
    if not (hint is Any or is_iterable or is_iterator(hint)):
        raise TypeError(
            f"it yields, but its return hint is {text(hint)}. Write Iterator[...] or "
            "AsyncIterator[...], with the type of each value"
        )
    value = next(iter(get_args(hint)), Any)
    is_part = any(each is _PART for each in getattr(value, "__metadata__", ()))
    return value, value if is_part else types.GenericAlias(list, value)


def is_array(hint: Any) -> bool:
    return (get_origin(hint) or hint) is np.ndarray


def array_dtype(hint: Any) -> DType | None:
    """The dtype of `NDArray[np.float32]`, or None if the hint leaves it open."""
    arguments = get_args(hint)
    scalar = next(iter(get_args(arguments[1])), None) if len(arguments) == 2 else None
    if scalar in (np.str_, np.object_):
        return np.dtype(object)
    return next((dtype for dtype in DATATYPES if dtype.type is scalar), None)


def describe(name: str, hint: Any, required: bool = True, is_result: bool = False) -> Parameter:
    # A caller can leave a tensor out, but a reply's tensor has no way to say None.
    members = [hint] if is_result else choices(hint)
    inner = bare(members[0]) if len(members) == 1 else Any
    if is_array(inner):
        return Parameter(name, text(hint), "array", array_dtype(inner), False, required)
    is_list = get_origin(inner) in (list, Sequence) and bool(get_args(inner))
    item = bare(get_args(inner)[0]) if is_list else inner
    if get_origin(item) is Literal and len(kinds := set(map(type, get_args(item)))) == 1:
        item = kinds.pop()
    if isinstance(item, type) and item in _SCALARS:
        return Parameter(name, text(hint), *_SCALARS[item], is_list, required)
    return Parameter(name, text(hint), "json", np.dtype(object), False, required)


def text(hint: Any) -> str:
    """As its author would write it."""
    if type(hint).__name__ == "TypeAliasType" and not is_array(bare(hint)):
        return str(hint.__name__)  # It may be recursive.
    hint = bare(hint)
    origin, arguments = get_origin(hint), get_args(hint)
    if is_array(hint):
        dtype = array_dtype(hint)
        return "ndarray" if dtype is None else f"NDArray[{dtype.name}]"
    if origin in (Union, types.UnionType):
        return " | ".join(map(text, arguments))
    if origin is not None and origin is not Literal and arguments:
        return f"{text(origin)}[{', '.join(map(text, arguments))}]"
    if hint in (None, type(None), ...):
        return "..." if hint is ... else "None"
    return hint.__name__ if isinstance(hint, type) else re.sub(r"^typing\.", "", repr(hint))
