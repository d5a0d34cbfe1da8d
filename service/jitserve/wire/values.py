"""Values of each kind of parameter: to and from JSON, tensors, and the fields of a form."""

import base64
import dataclasses
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import orjson

from jitserve.wire.json_reading import MAX_DEPTH
from jitserve.wire.json_tensors import suggested_dtype, to_array
from jitserve.wire.json_writing import tensor_json
from jitserve.wire.quoting import quote
from jitserve.wire.signature import Parameter
from jitserve_engines.errors import InputError, TooLargeError
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.signature import Array, DType, TensorSpec
from jitserve_engines.text import decode_text

MOST_FIELD_VALUES = 1 << 20

_PIECE = 4096  # orjson and `tolist` hold the interpreter, so a long list goes in pieces.
_BYTES_AN_ELEMENT = 16  # So much text costs about as much to write as one number.


@dataclasses.dataclass(frozen=True, slots=True)
class JsonText:
    """A value that is written already, because writing it may run its owner's code."""

    text: bytes
    length: int | None
    """How many items it has, if it is a list."""

    @classmethod
    def of(cls, value: Any) -> "JsonText":
        return cls(to_json(value), length_of(value))


def length_of(value: Any) -> int | None:
    """How many entries it has as JSON, or None if it is no list there."""
    if isinstance(value, JsonText):
        return value.length
    is_list = isinstance(value, list | tuple | set | frozenset)
    return len(value) if is_list or (isinstance(value, np.ndarray) and value.ndim) else None


def count_elements(value: Any) -> int:
    """About how much work it is to write a result."""
    if type(value) is np.ndarray:
        return value.size or math.prod(filter(None, value.shape))  # Or its `[]`s.
    if isinstance(value, list):
        return len(value) if len(value) > 2 * _PIECE else sum(map(count_elements, value))
    text = value.text if isinstance(value, JsonText) else value
    return 1 + (len(text) // _BYTES_AN_ELEMENT if isinstance(text, str | bytes) else 0)


def count_bytes(value: Any) -> int:
    return value.nbytes if type(value) is np.ndarray else count_elements(value) * _BYTES_AN_ELEMENT


def to_json(value: Any) -> bytes:
    """Bytes become base64, and non-finite numbers strings. Raises if JSON cannot hold a value."""
    return value.text if type(value) is JsonText else orjson.dumps(_plain(value))


def to_fragment(value: Any) -> orjson.Fragment:
    """A result, for a document that goes to `dumps`."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return tensor_json(value)
    return orjson.Fragment(to_json(value))


def from_json(parameter: Parameter, value: Any) -> Any:
    """An input, from a body that `parse_object` has read."""
    if parameter.kind == "tensor":
        return to_array(parameter.spec, value)
    if parameter.kind != "array" or value is None:
        return without_arrays(value)
    dtype = suggested_dtype(parameter.spec, value) if parameter.dtype is None else parameter.dtype
    return to_array(TensorSpec(parameter.name, dtype, None), value)


def to_tensor(parameter: Parameter, value: Any) -> Array:
    """Raises `InputError` if the value is not of the parameter's kind."""
    if parameter.kind == "tensor":
        return fit(parameter.spec, value)
    if parameter.kind == "json":
        value = to_json(value)
    elif isinstance(value, bytearray | memoryview):
        value = bytes(value)
    if parameter.kind != "array":
        return fit(parameter.spec, value if parameter.is_list else [value])
    dtype = own_dtype(value) if parameter.dtype is None else parameter.dtype
    spec = TensorSpec(parameter.name, np.dtype(object) if dtype.kind in "SU" else dtype, None)
    return fit(spec, value)


def own_dtype(value: Any) -> DType:
    """The one that its elements suggest. numpy would first pad every string to the longest."""
    try:
        found: DType = np.dtype(object) if _has_strings(value) else np.asarray(value).dtype
    except ValueError:
        return np.dtype(np.float64)  # `fit` says where it is ragged.
    return np.dtype(object) if found.kind in "SU" else found


def _has_strings(value: Any, depth: int = 0) -> bool:
    if not isinstance(value, list | tuple) or depth > 2 * MAX_DEPTH:
        return isinstance(value, str | bytes)
    if {bool, int, float}.issuperset(map(type, value)):
        return False
    return any(_has_strings(item, depth + 1) for item in value)


def check_fields(parameter: Parameter, items: Sequence[bytes | str]) -> None:
    """Their JSON is parsed in the worker, where nothing else runs meanwhile."""
    if parameter.kind in ("text", "bytes") or sum(map(len, items)) <= MOST_FIELD_VALUES:
        return
    marks = (
        item.count(mark)  # type: ignore[arg-type]
        for item in items
        for mark in (",[{" if isinstance(item, str) else b",[{")
    )
    if sum(marks) > MOST_FIELD_VALUES:
        raise TooLargeError(
            f"input '{parameter.name}' has more than {MOST_FIELD_VALUES:,} values as JSON text. "
            "Send it as a tensor of numbers, or in a JSON body."
        )


def from_tensor(parameter: Parameter, tensor: Array) -> Any:
    """A BYTES element holds JSON, unless the parameter takes text or bytes."""
    if parameter.is_array or (parameter.kind == "json" and tensor.dtype.kind != "O"):
        return tensor
    items = tensor.ravel().tolist()
    if tensor.dtype.kind == "O":
        check_fields(parameter, items)
        items = [from_field(parameter, item) for item in items]
    return gather(parameter, items)


def from_field(parameter: Parameter, item: bytes | str) -> Any:
    """One element of a BYTES tensor, or a field's text."""
    try:
        if parameter.kind == "bytes":
            return item.encode() if isinstance(item, str) else item
        text = item if isinstance(item, str) else item.decode("utf-8-sig")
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


def from_file(parameter: Parameter, data: bytes) -> Any:
    """A file's contents: a raw body, a field of a form, or a file that a command is given."""
    try:
        return from_field(parameter, data if parameter.kind == "bytes" else decode_text(data))
    except UnicodeError:
        raise InputError(f"input '{parameter.name}' is not valid UTF-8.") from None


def gather(parameter: Parameter, items: list[Any]) -> Any:
    """The value that a tensor's elements or a form's fields of one name make up."""
    if parameter.is_list:
        return items[0] if len(items) == 1 and type(items[0]) is list else items
    if len(items) != 1:
        raise InputError(f"input '{parameter.name}' has {len(items)} values, expected one.")
    return items[0]


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is float:
        return value if math.isfinite(value) else json.dumps(value)
    if kind is int:
        return value if abs(value) < 2**63 else orjson.Fragment(str(value))
    if isinstance(value, list | tuple | set | frozenset):
        items = [_plain(item) for item in value]
        return items if len(items) <= _PIECE else _in_pieces(items)
    if isinstance(value, Mapping):
        return _plain_pairs(value.items())
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        if array.dtype.kind in "OSU":
            return _plain(array.tolist())
        return tensor_json(array)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    return _plain(_opened(value))


def _plain_pairs(pairs: Iterable[tuple[Any, Any]]) -> Any:
    def key_of(key: Any) -> str:
        plain = _plain(key.item() if isinstance(key, np.generic) else key)
        return plain if isinstance(plain, str) else orjson.dumps(plain).decode()

    return {key_of(key): _plain(item) for key, item in pairs}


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


def without_arrays(value: Any) -> Any:
    """A large body's lists of numbers were parsed into arrays."""
    if type(value) is np.ndarray:
        return _listed(value)
    if type(value) is list:
        return [without_arrays(item) for item in value]
    if type(value) is dict:
        return {key: without_arrays(item) for key, item in value.items()}
    return value


def _listed(array: Array) -> Any:
    """In pieces, since `tolist` holds the interpreter."""
    if array.size <= _PIECE:
        return array.tolist()
    if not (rows := _PIECE // (array.size // len(array))):
        return [_listed(row) for row in array]
    return [row for n in range(0, len(array), rows) for row in array[n : n + rows].tolist()]
