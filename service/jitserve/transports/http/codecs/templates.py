"""Remembers valid V2 requests by their template: all of their text but the id and the data.

A caller's requests mostly share one template, and checking it costs more than a small model's run.
So a request with a known one has only its numbers read. Any doubt leaves it to the full codec.
"""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import numpy as np
import orjson

from jitserve.wire import compiled
from jitserve.wire.json_lifting import CODES
from jitserve.wire.signature import Signature
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.signature import Array, DType, TensorSpec

_MOST_TEMPLATES = 1024
_LONGEST_BODY = 128 << 10
_LIST_GAP, _ID_GAP = b"\0", b"\1"

T = TypeVar("T")
_Slot = tuple[int, TensorSpec, tuple[int, ...], tuple[int], DType, str]
"""A list's number, the input that it is for, both their shapes, and the type that it is read as."""


class Templates(Generic[T]):
    """`T` is whatever else the codec concluded from a template. Several threads may share it."""

    def __init__(self) -> None:
        # An entry holds its signature, so that no other can come to have the same id.
        self._known: dict[tuple[int, bytes], tuple[list[_Slot], T, Signature]] = {}

    def recall(
        self, signature: Signature, body: bytes
    ) -> tuple[dict[str, Array], str | None, T] | None:
        """The inputs, the id and the conclusion."""
        if not self._known or len(body) > _LONGEST_BODY:
            return None
        cut = compiled.cut_template(body, len(signature.required))
        if cut is None or (known := self._known.get((id(signature), cut[0]))) is None:
            return None
        (_, starts, request_id), (slots, conclusion, _), inputs = cut, known, {}
        for number, spec, shape, flat_shape, dtype, code in slots:
            array = np.empty(shape, dtype)
            read = compiled.read_into(body, starts[number], array, code)
            if read is None or read[1] != flat_shape:
                return None
            try:
                inputs[spec.name] = array if dtype is spec.dtype else fit(spec, array)
            except InputError:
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
        count = len(inputs)
        if count != len(signature.required) or not compiled.IS_BUILT or len(body) > _LONGEST_BODY:
            return
        cut = compiled.cut_template(body, count)
        if cut is None or cut[2] != request_id or not _has_true_gaps(cut[0], count):
            return
        given = [signature.by_name[name] for name in inputs]
        if any(each.kind != "tensor" or each.spec.dtype.kind not in "fiu" for each in given):
            return
        if len(self._known) >= _MOST_TEMPLATES:
            self._known.clear()
        slots = [_slot(n, each.spec, inputs[each.name]) for n, each in enumerate(given)]
        self._known[id(signature), cut[0]] = slots, conclusion, signature


def _slot(number: int, spec: TensorSpec, array: Array) -> _Slot:
    dtype = spec.dtype
    if dtype not in CODES:
        dtype = np.dtype("float64" if dtype.kind == "f" else "int64")
    return number, spec, array.shape, (array.size,), dtype, CODES[dtype]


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
    return [tensor.get("data") for tensor in body.get("inputs") or ()] == marks
