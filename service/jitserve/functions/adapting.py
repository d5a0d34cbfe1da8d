"""Does to a value what pydantic would not, before pydantic checks it.

Base64 becomes bytes and nested lists become arrays, at any depth. Outside a pydantic model, which
has rules of its own, a string or a boolean does not pass for a number.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, get_args, get_origin

import pydantic

from jitserve.functions.hints import array_dtype, bare, choices, fields_of, is_array
from jitserve.functions.unions import UNSUITED, distance, text_parser
from jitserve.wire.quoting import quote
from jitserve.wire.spellings import NON_FINITE, from_base64
from jitserve.wire.values import own_dtype
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.signature import Array, DType, TensorSpec

Adapt = Callable[[Any, str], Any]
"""Takes a value, and its place for messages."""

_OWN_RULES = (
    pydantic.BeforeValidator,
    pydantic.PlainValidator,
    pydantic.WrapValidator,
    pydantic.EncodedBytes,
)
_DEEPEST_HINT = 16


def adapter_for(hint: Any) -> Adapt | None:
    """None if values of that type need nothing."""
    return _Builder().build(hint, strict=True, depth=0)


def to_array(dtype: DType | None, value: Any, place: str) -> Array:
    """A writable array. Without `dtype`, it has the one that its elements suggest."""
    array = fit(TensorSpec(place, own_dtype(value) if dtype is None else dtype, None), value)
    return array if array.flags.writeable else array.copy()


class _Builder:
    def __init__(self) -> None:
        self._records: dict[type, Adapt] = {}
        self._is_beside_bytes = False

    def build(self, hint: Any, strict: bool, depth: int) -> Adapt | None:
        notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        if depth > _DEEPEST_HINT or any(isinstance(note, _OWN_RULES) for note in notes):
            return None
        members = choices(hint)
        if members != [hint]:
            return self._union(members, strict, depth)
        hint = bare(hint)
        origin, arguments = get_origin(hint), get_args(hint)
        if hint is bytes:
            return from_base64
        if is_array(hint):
            dtype = array_dtype(hint)
            return lambda value, place: to_array(dtype, value, place)
        if hint in (int, float, bool):
            return _number(hint) if strict else None
        if origin is tuple and ... not in arguments:
            return _by_position([self.build(each, strict, depth + 1) for each in arguments])
        if origin in (list, tuple, set, frozenset, Sequence) and arguments:
            return _each_item(self.build(arguments[0], strict, depth + 1))
        if origin in (dict, Mapping) and arguments:
            return _each_value(self.build(arguments[1], strict, depth + 1))
        if self._is_beside_bytes and (parse := text_parser(hint)):
            return _parsed(hint, parse)
        return self._record(hint) if isinstance(hint, type) else None

    def _union(self, members: list[Any], strict: bool, depth: int) -> Adapt | None:
        """The best suited member that takes the value decides. Text stays text where it may."""
        if any(bare(member) is str for member in members):
            members = [member for member in members if bare(member) is not bytes]
            strict = False
        outer = self._is_beside_bytes  # There, pydantic would take any text's letters as bytes.
        self._is_beside_bytes |= len(members) > 1 and any(map(_holds_bytes, members))
        adapters = [self.build(each, strict and len(members) == 1, depth + 1) for each in members]
        self._is_beside_bytes = outer
        if not any(adapters):
            return None

        def adapt(value: Any, place: str) -> Any:
            refusals = []
            for adapter in _best_first(members, adapters, value):
                try:
                    return value if adapter is None else adapter(value, place)
                except InputError as error:
                    refusals.append(error)
            if refusals:  # Or pydantic would take the letters of bad base64 as its bytes.
                raise refusals[0]
            return value

        return adapt

    def _record(self, kind: type) -> Adapt | None:
        if kind in self._records:
            return self._records[kind]
        fields: dict[str, Adapt] = {}

        def adapt(value: Any, place: str) -> Any:
            if type(value) is not dict:
                return value
            known = (key for key in fields if key in value)
            return value | {key: fields[key](value[key], f"{place}.{key}") for key in known}

        self._records[kind] = adapt  # It may hold itself.
        for key, hint in fields_of(kind).items():
            if adapter := self.build(hint, strict=False, depth=0):
                fields[key] = adapter
        return adapt if fields else None


def _best_first(members: list[Any], adapters: list[Adapt | None], value: Any) -> list[Adapt | None]:
    if value is None or len(members) == 1:
        return [] if value is None else adapters
    ranks = [(distance(each, value), adapters[n] is None, n) for n, each in enumerate(members)]
    return [adapters[n] for far, _, n in sorted(ranks) if far != UNSUITED]


def _holds_bytes(hint: Any, depth: int = 0) -> bool:
    inner = get_args(bare(hint)) if depth < _DEEPEST_HINT else ()
    return bare(hint) is bytes or any(_holds_bytes(each, depth + 1) for each in inner)


def _parsed(kind: type, parse: Callable[[str], Any]) -> Adapt:
    def adapt(value: Any, place: str) -> Any:
        if type(value) is not str:
            return value
        if (parsed := parse(value)) is None:
            raise InputError(f"input '{place}' is {quote(value)}, expected a {kind.__name__}.")
        return parsed

    return adapt


def _number(kind: type) -> Adapt:
    expected = {int: "a whole number", float: "a number", bool: "true or false"}[kind]

    def adapt(value: Any, place: str) -> Any:
        if kind is float and type(value) is str and value in NON_FINITE:
            return NON_FINITE[value]
        if isinstance(value, str | bytes) or (type(value) is bool and kind is not bool):
            raise InputError(f"input '{place}' is {quote(value)}, expected {expected}.")
        return value

    return adapt


def _each_item(inner: Adapt | None) -> Adapt | None:
    if inner is None:
        return None

    def adapt(value: Any, place: str) -> Any:
        if not isinstance(value, list | tuple):
            return value
        return [inner(item, f"{place}[{n}]") for n, item in enumerate(value)]

    return adapt


def _by_position(inner: list[Adapt | None]) -> Adapt | None:
    def adapt(value: Any, place: str) -> Any:
        if not isinstance(value, list | tuple) or len(value) != len(inner):
            return value
        pairs = enumerate(zip(inner, value, strict=True))
        return [each(item, f"{place}[{n}]") if each else item for n, (each, item) in pairs]

    return adapt if any(inner) else None


def _each_value(inner: Adapt | None) -> Adapt | None:
    if inner is None:
        return None

    def adapt(value: Any, place: str) -> Any:
        if type(value) is not dict:
            return value
        return {key: inner(item, f"{place}.{key!s:.40}") for key, item in value.items()}

    return adapt
