"""Remembers valid V2 requests by their template: all of their text but the id and the data.

A caller's requests mostly share one template, and checking it costs more than a small model's run.
So a request with a known one has only its numbers read. Any doubt leaves it to the full codec.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap

import numpy as np
import orjson

from jitserve.transports.http.codecs.messages import Decoded
from jitserve.transports.http.codecs.v2 import Inference
from jitserve.wire import compiled
from jitserve.wire.datatypes import Buffer, from_bytes
from jitserve.wire.json_lifting import CODES
from jitserve.wire.signature import Signature
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.signature import Array, TensorSpec

_MOST_TEMPLATES = 1024
_LIST_GAP, _ID_GAP = b"\0", b"\1"


@dataclass(frozen=True, slots=True)
class Template:
    call: Inference
    """Without an id and inputs."""
    narrow: list[TensorSpec]
    """The inputs that a list is read for in a wider type."""
    signature: Signature
    """Held, so that no other can come to have the same `id`."""


_List = tuple[str, Callable[[], Array], str]
"""A slot, as `compiled.read_known` takes it."""
_Blob = tuple[TensorSpec, slice, tuple[int, ...]]
"""An input, where its bytes are behind the JSON, and its shape."""
Recalled = tuple[Template, dict[str, Array], str | None]
"""With a request's own inputs and id."""

# By the `id` of the signature, and by text. One has all inputs as lists, the other all as bytes.
_with_lists: dict[int, dict[bytes, tuple[Template, tuple[_List, ...]]]] = {}
_with_blobs: dict[int, dict[bytes, tuple[Template, list[_Blob], int]]] = {}


def recall(signature: Signature, body: Buffer, json_length: int | None) -> Recalled | None:
    if json_length is not None:
        return _recall_blobs(signature, memoryview(body), json_length)
    if (known := _with_lists.get(id(signature))) is None or type(body) is not bytes:
        return None
    found = compiled.read_known(body, len(signature.required), known)
    if found is not None and (narrow := found[0].narrow):
        try:
            found[1].update({spec.name: fit(spec, found[1][spec.name]) for spec in narrow})
        except InputError:
            return None
    return found


def remember(signature: Signature, body: Buffer, json_length: int | None, call: Decoded) -> None:
    """`call` is what the full codec has made of `body`."""
    count = len(call.inputs) if json_length is None else 0
    if (made := _template(signature, bytes(body[:json_length]), call, count)) is None:
        return
    text, template = made
    given = [(signature.by_name[name].spec, array) for name, array in call.inputs.items()]
    if json_length is None:
        _with_lists.setdefault(id(signature), {})[text] = template, tuple(starmap(_list, given))
        return
    blobs, end = [], 0
    for spec, array in given:
        start, end = end, end + array.nbytes
        blobs.append((spec, slice(start, end), array.shape))
    _with_blobs.setdefault(id(signature), {})[text] = template, blobs, end


def _recall_blobs(signature: Signature, body: memoryview, json_length: int) -> Recalled | None:
    known = _with_blobs.get(id(signature))
    cut = compiled.cut_template(bytes(body[:json_length]), 0) if known else None
    if known is None or cut is None or cut[0] not in known:
        return None
    template, blobs, nbytes = known[cut[0]]
    if len(body) != json_length + nbytes:
        return None
    inputs, tail = {}, body[json_length:]
    for spec, span, shape in blobs:
        inputs[spec.name] = from_bytes(spec.name, tail[span], spec.dtype).reshape(shape)
    return template, inputs, cut[1]


def _template(
    signature: Signature, body: bytes, call: Decoded, lists: int
) -> tuple[bytes, Template] | None:
    """With its text. It also makes room for it."""
    if not (compiled.IS_BUILT and isinstance(call, Inference) and _is_plain(signature, call)):
        return None
    cut = compiled.cut_template(body, lists)
    if cut is None or cut[1] != call.id or not _has_true_gaps(cut[0], lists):
        return None
    for known in (_with_lists, _with_blobs):
        if sum(map(len, known.values())) >= _MOST_TEMPLATES:
            known.clear()
    narrow = [each.spec for each in signature.required if each.spec.dtype not in CODES]
    return cut[0], Template(replace(call, inputs={}, id=None), narrow, signature)


def _is_plain(signature: Signature, call: Inference) -> bool:
    if call.seed is not None or call.priority or call.step is not None or signature.yields:
        return False
    return (
        signature.has_only_tensors
        and len(call.inputs) == len(signature.required)
        and all(each.spec.dtype.kind in "fiu" for each in signature.required)
    )


def _list(spec: TensorSpec, array: Array) -> _List:
    dtype = spec.dtype
    if dtype not in CODES:
        dtype = np.dtype("float64" if dtype.kind == "f" else "int64")
    return spec.name, partial(np.empty, array.shape, dtype), CODES[dtype]


def _has_true_gaps(template: bytes, count: int) -> bool:
    """Cutting went by the text alone, so put a mark in each gap and see where it lands."""
    marks = [f"gap {number}" for number in range(count)]
    for mark in marks:
        template = template.replace(_LIST_GAP, orjson.dumps(mark), 1)
    for mark in "ab":  # An id that lies outside the gap could equal one of them.
        try:
            body = orjson.loads(template.replace(_ID_GAP, mark.encode()))
        except ValueError:
            return False
        if body.get("id") != (mark if _ID_GAP in template else None):
            return False
    return [each["data"] for each in body.get("inputs") or () if "data" in each] == marks
