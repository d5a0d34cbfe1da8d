"""Calls of Python functions: JSON by name, a form, or the raw bytes of one parameter."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import orjson

from jitserve.api.codecs.forms import read_form
from jitserve.api.codecs.json_tensors import suggested_dtype, to_array
from jitserve.api.codecs.json_writing import dumps, tensor_json
from jitserve.api.codecs.messages import Buffer, Decoded, Envelope, Reply
from jitserve.python_values import from_field, gather, to_json
from jitserve.signature import RESULT, Parameter, Signature, quote
from jitserve_engines.errors import InputError
from jitserve_engines.signature import Array, TensorSpec

# curl and browsers label any body with one of these, so its first characters decide.
_VAGUE_TYPES = (b"", b"application/x-www-form-urlencoded", b"text/plain")
_FORM_TYPE = b"multipart/form-data"
_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*["}]')
_PIECE = 1 << 14


@dataclass(slots=True)
class PythonCall(Decoded):
    """`arguments` and `take_result` may take long, so the function's thread calls them."""

    signature: Signature
    values: Mapping[str, Any]
    nbytes: int
    key: str | None = None
    """The one key of a `:predict` reply."""
    reply: Reply | None = field(default=None, kw_only=True)

    def arguments(self) -> dict[str, Any]:
        values, self.values = self.values, {}
        kinds = {each.name: each.kind for each in self.signature.parameters or ()}
        return {
            name: value if kinds[name] == "array" else _without_arrays(value)
            for name, value in values.items()
        }

    def take_result(self, model: str, version: str, result: Any) -> None:
        text = orjson.Fragment(to_json(result, tensor_json))
        names = {"model": model, "version": version, "function": self.function}
        document = {self.key: text} if self.key else {**names, "outputs": {RESULT: text}}
        self.reply = Reply(200, dumps(document))

    def encode(self, model: str, version: str, arrays: Any) -> Reply:
        assert self.reply is not None
        return self.reply


def python_call(
    signature: Signature,
    values: Mapping[str, Any],
    envelope: Envelope,
    key: str | None = None,
    seed: int | None = None,
) -> PythonCall:
    values = with_arrays(signature, signature.bind((), values))
    return PythonCall(
        signature.name, (), (), None, signature, values, len(envelope.body), key, seed=seed
    )


def with_arrays(signature: Signature, values: Mapping[str, Any]) -> dict[str, Any]:
    """Array parameters follow the rules for a saved function's tensors."""
    result = dict(values)
    for each in signature.parameters or ():
        if each.kind == "array" and (value := values.get(each.name)) is not None:
            dtype = suggested_dtype(each.spec, value) if each.dtype is None else each.dtype
            result[each.name] = to_array(TensorSpec(each.name, dtype, None), value)
    return result


def is_upload(signature: Signature, content_type: bytes, body: Buffer) -> bool:
    """Whether the body is a form or raw bytes, and not JSON."""
    media_type = _media_type(content_type)
    if media_type == _FORM_TYPE:
        return True
    if raw_parameter(signature) is None or media_type.endswith((b"/json", b"+json")):
        return False
    return media_type not in _VAGUE_TYPES or not (len(body) == 0 or _JSON_OBJECT.match(body))


def read_upload(signature: Signature, envelope: Envelope) -> dict[str, Any]:
    fields: Mapping[str, list[bytes]]
    if _media_type(envelope.content_type) == _FORM_TYPE:
        fields = signature.bind((), read_form(envelope.body, envelope.content_type))
    else:
        parameter = raw_parameter(signature)
        assert parameter is not None
        fields = {parameter.name: [bytes(envelope.body)]}
    return {
        each.name: gather(each, [from_field(each, item) for item in fields[each.name]])
        for each in signature.parameters or ()
        if each.name in fields
    }


def raw_parameter(signature: Signature) -> Parameter | None:
    """The one that a raw body is for."""
    found = [each for each in signature.parameters or () if each.kind == "bytes"]
    found = [each for each in found if each.required] or found
    return found[0] if len(found) == 1 else None


def named_values(signature: Signature, inputs: Any) -> Mapping[str, Any]:
    """`inputs` may be the bare value, if there is only one to give and it is not an object."""
    if type(inputs) is dict:
        return inputs
    if len(needed := needed_parameters(signature)) != 1:
        raise InputError(
            f"'inputs' is {quote(inputs)}, expected an object with a value for each name. "
            f"{signature.describe_inputs()}"
        )
    return {needed[0].name: inputs}


def needed_parameters(signature: Signature) -> list[Parameter]:
    parameters = list(signature.parameters or ())
    return [each for each in parameters if each.required] or parameters


def _media_type(content_type: bytes) -> bytes:
    return content_type.partition(b";")[0].strip().lower()


def _without_arrays(value: Any) -> Any:
    """A large body's lists of numbers were parsed into arrays."""
    if type(value) is np.ndarray:
        return _listed(value)
    if type(value) is list:
        return [_without_arrays(item) for item in value]
    if type(value) is dict:
        return {key: _without_arrays(item) for key, item in value.items()}
    return value


def _listed(array: Array) -> Any:
    """In pieces, since `tolist` holds the interpreter."""
    if array.size <= _PIECE:
        return array.tolist()
    if not (rows := _PIECE // (array.size // len(array))):
        return [_listed(row) for row in array]
    return [row for n in range(0, len(array), rows) for row in array[n : n + rows].tolist()]
