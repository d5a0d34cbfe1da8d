"""A Python function's values as JSON and as V2 tensors, for the server and the client alike."""

import base64
import binascii
import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import orjson

from jitserve.signature import Parameter, quote
from jitserve_engines.conversion import fit
from jitserve_engines.errors import InputError
from jitserve_engines.signature import Array, TensorSpec

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}

_PIECE = 4096  # orjson holds the interpreter while it writes, so a long list goes in pieces.
_URL_SAFE = bytes.maketrans(b"-_", b"+/")

WriteArray = Callable[[Array], Any]


def to_json(value: Any, write_array: WriteArray | None = None) -> bytes:
    """Bytes become base64, and non-finite numbers strings. Raises if JSON cannot hold a value."""
    return orjson.dumps(_plain(value, write_array))


def to_tensor(parameter: Parameter, value: Any, write_array: WriteArray | None = None) -> Array:
    """Raises `InputError` if the value is not of the parameter's kind."""
    if parameter.kind == "json":
        value = to_json(value, write_array)
    elif isinstance(value, bytearray | memoryview):
        value = bytes(value)
    if parameter.kind != "array":
        return fit(parameter.spec, value if parameter.is_list else [value])
    dtype = np.asarray(value).dtype if parameter.dtype is None else parameter.dtype
    spec = TensorSpec(parameter.name, np.dtype(object) if dtype.kind in "SU" else dtype, None)
    return fit(spec, value)


def from_tensor(parameter: Parameter, tensor: Array) -> Any:
    """A BYTES element holds JSON, unless the parameter takes text or bytes."""
    if parameter.kind == "array" or (parameter.kind == "json" and tensor.dtype.kind != "O"):
        return tensor
    items = tensor.ravel().tolist()
    if tensor.dtype.kind == "O":
        items = [from_field(parameter, item) for item in items]
    return gather(parameter, items)


def from_field(parameter: Parameter, item: bytes | str) -> Any:
    """One element of a BYTES tensor, or one field of a form."""
    try:
        if parameter.kind == "bytes":
            return item.encode() if isinstance(item, str) else item
        text = item if isinstance(item, str) else item.decode()
    except UnicodeError:
        raise InputError(f"input '{parameter.name}' is not valid UTF-8.") from None
    try:
        return text if parameter.kind == "text" else json.loads(text)
    except (ValueError, RecursionError):
        if text.lstrip().startswith(("{", "[")):
            raise InputError(
                f"input '{parameter.name}' is not valid JSON: {quote(text)}."
            ) from None
        return text  # A word, such as an enum's, needs no quotes.


def gather(parameter: Parameter, items: list[Any]) -> Any:
    """The value that a tensor's elements or a form's fields of one name make up."""
    if parameter.is_list:
        return items[0] if len(items) == 1 and type(items[0]) is list else items
    if len(items) != 1:
        raise InputError(f"input '{parameter.name}' has {len(items)} values, expected one.")
    return items[0]


def from_base64(value: Any, place: str) -> Any:
    """Takes either alphabet, a data URL, and TF Serving's `{"b64": ...}`."""
    if type(value) is dict and value.keys() == {"b64"}:
        value = value["b64"]
    if not isinstance(value, str):
        return value
    text = value.partition(";base64,")[2] if value.startswith("data:") else value
    try:
        letters = text.encode("ascii").translate(_URL_SAFE, b" \t\r\n")
        if letters or not value:
            return binascii.a2b_base64(letters + b"=" * (-len(letters) % 4), strict_mode=True)
    except ValueError:
        pass
    raise InputError(f"input '{place}' is {quote(value)}, expected bytes in base64.")


def _plain(value: Any, write_array: WriteArray | None) -> Any:
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is float:
        return value if math.isfinite(value) else json.dumps(value)
    if kind is int:
        return value if abs(value) < 2**63 else orjson.Fragment(str(value))
    if isinstance(value, list | tuple | set | frozenset):
        items = [_plain(item, write_array) for item in value]
        return items if len(items) <= _PIECE else _in_pieces(items)
    if isinstance(value, Mapping):
        return _plain_pairs(value.items(), write_array)
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        if write_array is None or array.dtype.kind in "OSU":
            return _plain(array.tolist(), write_array)
        return write_array(array)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    return _plain(_opened(value), write_array)


def _plain_pairs(pairs: Iterable[tuple[Any, Any]], write_array: WriteArray | None) -> Any:
    def key_of(key: Any) -> str:
        plain = _plain(key, None)
        return plain if isinstance(plain, str) else orjson.dumps(plain).decode()

    return {key_of(key): _plain(item, write_array) for key, item in pairs}


def _in_pieces(items: list[Any]) -> orjson.Fragment:
    pieces = (orjson.dumps(items[n : n + _PIECE])[1:-1] for n in range(0, len(items), _PIECE))
    return orjson.Fragment(b"[%b]" % b",".join(pieces))


def _opened(value: Any) -> Any:
    """A model's or a dataclass's fields, or what pydantic makes of a date, an enum and the like."""
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    from pydantic_core import to_jsonable_python  # A client seldom needs it.

    return to_jsonable_python(value)
