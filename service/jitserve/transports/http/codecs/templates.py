"""Remembers valid V2 requests by their template: all of their text but the id and the data.

A caller's requests mostly share one template, and checking it costs more than a small model's run.
So a request with a known one has only its numbers read. Any doubt leaves it to the full codec.
"""

import re
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import numpy as np
import orjson

from jitserve.wire import compiled
from jitserve.wire.json_lifting import CODES
from jitserve.wire.signature import Signature
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.signature import Array, DType, TensorSpec

_MOST_TEMPLATES = 1024
_LONGEST_TEMPLATE = 2048
_LONGEST_BODY = 128 << 10
_ID = re.compile(rb'"id": ?"([ !#-\[\]-~]*)"')  # Of ASCII that needs no escapes.

T = TypeVar("T")
_Slot = tuple[TensorSpec, tuple[int, ...], DType, str]
"""The input that one of the lists is for, its shape, and the type that it is read as."""


class Templates(Generic[T]):
    """`T` is whatever else the codec concluded from a template. Several threads may share it."""

    def __init__(self) -> None:
        # An entry holds its signature, so that no other can come to have the same id.
        self._known: dict[tuple[Any, ...], tuple[list[_Slot], T, Signature]] = {}

    def recall(
        self, signature: Signature, body: bytes
    ) -> tuple[dict[str, Array], str | None, T] | None:
        """The inputs, the id and the conclusion."""
        inputs = {}
        try:
            template, starts, request_id = _cut(body, len(signature.required))
            slots, conclusion, _ = self._known[id(signature), *template]
            for spec, shape, dtype, code in slots:
                array = np.empty(shape, dtype)
                read = compiled.read_into(body, starts.pop(0), array, code)
                if read is None or read[1] != (array.size,):
                    return None
                inputs[spec.name] = array if dtype is spec.dtype else fit(spec, array)
        except (KeyError, ValueError):
            return None
        return inputs, request_id, conclusion

    def remember(
        self,
        signature: Signature,
        body: bytes,
        inputs: Mapping[str, Any],
        request_id: str | None,
        conclusion: T,
    ) -> None:
        """`body` must have passed every check. `inputs` are in the order that it has them."""
        if len(inputs) != len(signature.required) or not compiled.IS_BUILT:
            return
        try:
            template, _, cut_id = _cut(body, len(inputs))
            if cut_id != request_id or sum(map(len, template)) > _LONGEST_TEMPLATE:
                return
            if not _has_true_gaps(template, request_id):
                return
        except ValueError:
            return
        given = [signature.by_name[name] for name in inputs]
        if any(each.kind != "tensor" or each.spec.dtype.kind not in "fiu" for each in given):
            return
        if len(self._known) >= _MOST_TEMPLATES:
            self._known.clear()
        pairs = zip(given, inputs.values(), strict=True)
        slots = [_slot(each.spec, array) for each, array in pairs]
        self._known[id(signature), *template] = slots, conclusion, signature


def _slot(spec: TensorSpec, array: Array) -> _Slot:
    dtype = spec.dtype
    if dtype not in CODES:
        dtype = np.dtype("float64" if dtype.kind == "f" else "int64")
    return spec, array.shape, dtype, CODES[dtype]


def _cut(body: bytes, count: int) -> tuple[list[bytes], list[int], str | None]:
    """The text around the lists, their starts, and an id that stands before them, now empty there.

    A nested list is cut short, and so is not JSON.
    """
    if len(body) > _LONGEST_BODY:
        raise ValueError
    template, starts, end = [], [], 0
    for _ in range(count):
        starts.append(start := body.index(b"[", body.index(b'"data"', end)))
        template.append(body[end:start])
        end = body.index(b"]", start) + 1
    template.append(body[end:])
    if (found := _ID.search(head := template[0])) is None:
        return template, starts, None
    template[0] = head[: found.start(1)] + head[found.end(1) :]
    return template, starts, found[1].decode()


def _has_true_gaps(template: list[bytes], request_id: str | None) -> bool:
    """Cutting went by the text alone, so put a mark in each gap and see where it lands."""
    marks = [f"gap {number}" for number in range(len(template) - 1)]
    filled = b"".join(
        orjson.dumps(mark) + text for mark, text in zip(marks, template[1:], strict=True)
    )
    for mark in "ab":  # An id that lies outside the gap could equal one of them.
        body = orjson.loads(_ID.sub(f'"id":"{mark}"'.encode(), template[0], 1) + filled)
        if body.get("id") != (None if request_id is None else mark):
            return False
    return [tensor.get("data") for tensor in body.get("inputs") or ()] == marks
