"""Gives a session an arena that refuses to grow past a limit, and tells how large it is."""

import contextlib
import re
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime

_REFUSAL = re.compile(r"Available memory of (\d+) is smaller than requested bytes of (\d+)")
_MORE_THAN_ANY_LIMIT = 1 << 60
_DOUBLING, _AS_REQUESTED = range(2)

_registering = threading.Lock()


@contextlib.contextmanager
def limited(nbytes: int, exact: bool) -> Iterator[None]:
    """Open one session inside it, with the option `session.use_env_allocators`.

    An `exact` arena grows by just what is asked. Another doubles, and so suits changing shapes.
    Only the environment's arena takes a limit, but a session keeps the one that it started with.
    """
    with _registering:
        _register(nbytes, exact)
        try:
            yield
        finally:
            _register(nbytes, exact)  # Or the environment would keep the session's alive.


def room_in(session: Any) -> int | None:
    """How much its arena can still grow, which only a refusal tells. None if it has no limit."""
    try:
        session.create_ortvalue_from_shape_and_type([_MORE_THAN_ANY_LIMIT], np.uint8, "cpu")
    except Exception as error:  # onnxruntime's errors have no common base.
        if refusal := _REFUSAL.search(str(error)):
            return int(refusal[1])
    return None


def refused_bytes(error: BaseException | None) -> int | None:
    """The size of the block, if this error of onnxruntime's is one that a larger arena cures."""
    refusal = _REFUSAL.search(str(error))
    return int(refusal[2]) if refusal and int(refusal[2]) < _MORE_THAN_ANY_LIMIT else None


def _register(nbytes: int, exact: bool) -> None:
    kind = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    place = onnxruntime.OrtMemoryInfo("Cpu", kind, 0, onnxruntime.OrtMemType.DEFAULT)
    settings = {"max_mem": nbytes, "arena_extend_strategy": _AS_REQUESTED if exact else _DOUBLING}
    onnxruntime.create_and_register_allocator(place, onnxruntime.OrtArenaCfg(settings))
