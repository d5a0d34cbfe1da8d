"""Remembers valid V2 requests by their frame: all of their text but the id and the data.

A caller's requests mostly share one frame, and checking it costs more than running a small model.
So a request with a known frame has only its numbers read. Any doubt leaves it to the full codec.
"""

import re
import struct
import threading
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import numpy as np
import orjson
import simdjson

from jitserve.wire.json_tensors import PACKED
from jitserve.wire.signature import Signature
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.signature import Array, TensorSpec

_MOST_FRAMES = 1024
_LONGEST_FRAME = 2048
_LONGEST_BODY = 128 << 10
_FEW = 32
_U, _L = b"ul"
_ID = re.compile(rb'"id": ?"([ !#-\[\]-~]*)"')  # Of ASCII that needs no escapes.

T = TypeVar("T")
_Slot = tuple[TensorSpec, tuple[int, ...], struct.Struct | None]
"""The input that one of the lists is for, its shape, and how to pack it if it is short."""


class _Parsers(threading.local):
    def __init__(self) -> None:
        self.parser = simdjson.Parser()


class Frames(Generic[T]):
    """`T` is whatever else the codec concluded from a frame. Safe to use from several threads."""

    def __init__(self) -> None:
        # An entry holds its signature, so that no other can come to have the same id.
        self._known: dict[tuple[Any, ...], tuple[list[_Slot], T, Signature]] = {}
        self._parsers = _Parsers()

    def recall(
        self, signature: Signature, body: bytes
    ) -> tuple[dict[str, Array], str | None, T] | None:
        """The inputs, the id and the conclusion."""
        try:
            frame, lists, request_id = _cut(body, len(signature.required))
            slots, conclusion, _ = self._known[id(signature), *frame]
            return self._read(slots, lists), request_id, conclusion
        except (KeyError, ValueError, TypeError, RuntimeError, ArithmeticError, struct.error):
            return None

    def remember(
        self,
        signature: Signature,
        body: bytes,
        inputs: Mapping[str, Any],
        request_id: str | None,
        conclusion: T,
    ) -> None:
        """`body` must have passed every check. `inputs` are in the order that it has them."""
        if len(inputs) != len(signature.required):
            return
        try:
            frame, _, cut_id = _cut(body, len(inputs))
            if cut_id != request_id or sum(map(len, frame)) > _LONGEST_FRAME:
                return
            if not _has_true_gaps(frame, request_id):
                return
        except ValueError:
            return
        given = [signature.by_name[name] for name in inputs]
        if any(each.kind != "tensor" or each.spec.dtype.kind not in "fiu" for each in given):
            return
        if len(self._known) >= _MOST_FRAMES:
            self._known.clear()
        pairs = zip(given, inputs.values(), strict=True)
        slots = [(each.spec, array.shape, _packer(array)) for each, array in pairs]
        self._known[id(signature), *frame] = slots, conclusion, signature

    def _read(self, slots: list[_Slot], lists: list[bytes]) -> dict[str, Array]:
        inputs = {}
        for position, (spec, shape, packer) in enumerate(slots):
            text = lists[position]
            if packer is None:
                inputs[spec.name] = self._read_many(text, spec, shape)
            elif _U in text or _L in text:  # `struct` would take true and false for numbers.
                raise ValueError
            else:
                inputs[spec.name] = np.ndarray(shape, spec.dtype, packer.pack(*orjson.loads(text)))
        return inputs

    @np.errstate(over="raise")
    def _read_many(self, text: bytes, spec: TensorSpec, shape: tuple[int, ...]) -> Array:
        """simdjson takes nothing but numbers here, and for an integer type only integers."""
        numbers: Any = self._parsers.parser.parse(text)
        if spec.dtype.kind == "f":
            return np.frombuffer(numbers.as_buffer(of_type="d")).astype(spec.dtype).reshape(shape)
        return fit(spec, np.frombuffer(numbers.as_buffer(of_type="i"), np.int64).reshape(shape))


def _packer(array: Array) -> struct.Struct | None:
    """For a few numbers, `struct` is quicker than simdjson, and also refuses what does not fit."""
    if array.dtype not in PACKED or array.size > _FEW:
        return None
    return struct.Struct(f"={array.size}{PACKED[array.dtype][0]}")


def _cut(body: bytes, count: int) -> tuple[list[bytes], list[bytes], str | None]:
    """The text around the lists, the lists, and an id that stands before them, now empty there.

    A nested list is cut short, and so is not JSON.
    """
    if len(body) > _LONGEST_BODY:
        raise ValueError
    frame, lists, end = [], [], 0
    for _ in range(count):
        start = body.index(b"[", body.index(b'"data"', end))
        frame.append(body[end:start])
        end = body.index(b"]", start) + 1
        lists.append(body[start:end])
    frame.append(body[end:])
    if (found := _ID.search(head := frame[0])) is None:
        return frame, lists, None
    frame[0] = head[: found.start(1)] + head[found.end(1) :]
    return frame, lists, found[1].decode()


def _has_true_gaps(frame: list[bytes], request_id: str | None) -> bool:
    """Cutting went by the text alone, so put a mark in each gap and see where it lands."""
    marks = [f"gap {number}" for number in range(len(frame) - 1)]
    filled = b"".join(
        orjson.dumps(mark) + text for mark, text in zip(marks, frame[1:], strict=True)
    )
    for mark in "ab":  # An id that lies outside the gap could equal one of them.
        body = orjson.loads(_ID.sub(f'"id":"{mark}"'.encode(), frame[0], 1) + filled)
        if body.get("id") != (None if request_id is None else mark):
            return False
    return [tensor.get("data") for tensor in body.get("inputs") or ()] == marks
