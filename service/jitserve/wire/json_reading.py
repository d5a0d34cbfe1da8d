"""Parses a request's JSON. In a large body, rectangular lists of numbers become numpy arrays.

Three parsers give the same meaning. orjson takes small bodies and simdjson large ones. Whatever
they refuse or might misread goes to the standard library, which is slow, but also takes other
encodings and bare NaN, and says where a mistake is.
"""

import json
import math
import threading
from typing import Any

import numpy as np
import orjson
import simdjson

from jitserve.wire.datatypes import Buffer
from jitserve.wire.quoting import quote
from jitserve_engines.errors import InputError, TooLargeError
from jitserve_engines.tensors.signature import Array

MAX_DEPTH = 32
MAX_CONTAINERS = 1 << 22
EXACT_INTEGERS = 2**52
"""From here on, a float64 has no fraction, so any number reads as a whole one."""

_SMALL_BYTES = 16 << 10
_KEPT_PARSER_BYTES = 8 << 20
_MOST_KEYS = 256

_local = threading.local()


class _Unsure(Exception):
    """The quick way might misread this body."""


def parse_object(body: Buffer, unique_keys: bool = False, key: str = "inputs") -> dict[str, Any]:
    """`unique_keys` refuses a key that stands twice, for bodies whose keys are tensor names.

    Errors name `key` as one that was expected.
    """
    try:
        if len(body) > _SMALL_BYTES:
            document = _parse_large(body)
        else:
            document = orjson.loads(body)
            if unique_keys and _count_keys(document) != bytes(body).count(b":"):
                raise _Unsure
    except (_Unsure, ValueError, RuntimeError) as error:
        if isinstance(error, InputError):
            raise
        document = _parse_exactly(body, key)
    if type(document) is not dict:
        raise InputError(f"the body is {quote(document)}, expected a JSON object with '{key}'.")
    return document


def _count_keys(value: Any) -> int:
    """Looks only where requests have objects. Missing some just means parsing exactly."""
    if type(value) is dict:
        return len(value) + sum(map(_count_keys, value.values()))
    if type(value) is list and value and type(value[0]) is dict:
        return sum(map(_count_keys, value))
    return 0


def _parse_exactly(body: Buffer, key: str) -> Any:
    try:
        return json.loads(bytes(body), parse_float=finite, object_pairs_hook=without_repeats)
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"the body is nested more than {MAX_DEPTH} deep.") from None
    except ValueError as error:
        what = f"is not valid JSON: {error}" if len(body) else "is empty"
        raise InputError(f"the body {what}. Expected a JSON object with '{key}'.") from None


def finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise InputError(f'the number {quote(text)} fits no type. For infinity, send "Infinity".')
    return number


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise InputError(f"the name {quote(key)} stands twice in one object. Give it once.")
        result[key] = value
    return result


def _parse_large(body: Buffer) -> Any:
    lists = _count(b"[", body)
    if len(body) > MAX_CONTAINERS and lists + _count(b"{", body) > MAX_CONTAINERS:
        raise TooLargeError(
            f"the body has more than {MAX_CONTAINERS} lists and objects. "
            "Send tensors flat or as bytes, through the V2 routes."
        )
    # A parser keeps its buffers, which saves page faults. After a failure it may be in use still.
    parser = _local.__dict__.pop("parser", None) or simdjson.Parser()
    walk = _Walk()
    document = walk.convert(parser.parse(body), 0)
    if len(body) <= _KEPT_PARSER_BYTES:
        _local.parser = parser
    # simdjson flattens a list that hides among numbers. Then one bracket is not accounted for.
    if walk.lists != lists:
        raise _Unsure
    return document


def _count(character: bytes, body: Buffer) -> int:
    """In pieces that stay in the processor's cache."""
    text, piece = np.frombuffer(body, np.uint8), 1 << 17
    starts = range(0, len(text), piece)
    return int(sum(np.count_nonzero(text[n : n + piece] == character[0]) for n in starts))


class _Walk:
    def __init__(self) -> None:
        self.lists = 0

    def convert(self, value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _Unsure
        if isinstance(value, simdjson.Object):
            keys = list(value.keys())
            if len(keys) > _MOST_KEYS or len(set(keys)) != len(keys):
                raise _Unsure
            return {key: self.convert(value[key], depth + 1) for key in keys}
        if not isinstance(value, simdjson.Array):
            return value
        if (array := self._rectangle(value)) is not None:
            return array
        self.lists += 1
        return [self.convert(item, depth + 1) for item in value]

    def _rectangle(self, value: Any) -> Array | None:
        shape: list[int] = []
        first = value
        while isinstance(first, simdjson.Array) and len(first) and len(shape) < MAX_DEPTH:
            shape.append(len(first))
            first = first[0]
        # Short lists, such as a V2 shape, stay lists.
        if type(first) not in (int, float) or math.prod(shape) <= MAX_DEPTH:
            return None
        numbers = _numbers(value, type(first) is int)
        if numbers is None or not _has_shape(value, shape):
            return None
        if len(shape) == 1:
            shape = [numbers.size]  # simdjson stops counting at 2**24.
        if numbers.size != math.prod(shape):
            return None
        self.lists += sum(math.prod(shape[:axis]) for axis in range(len(shape)))
        return numbers.reshape(shape)


def _has_shape(value: Any, shape: list[int]) -> bool:
    if not isinstance(value, simdjson.Array) or len(value) != shape[0]:
        return False
    inner = shape[1:]
    return not inner or all(_has_shape(row, inner) for row in value)


def _numbers(value: Any, maybe_integers: bool) -> Array | None:
    for kind, dtype in (("i", np.int64), ("d", np.float64))[not maybe_integers :]:
        try:
            numbers: Array = np.frombuffer(value.as_buffer(of_type=kind), dtype)
        except (TypeError, ValueError):
            continue
        is_exact = kind == "i" or -EXACT_INTEGERS < numbers.min() <= numbers.max() < EXACT_INTEGERS
        return numbers if is_exact else None
    return None
