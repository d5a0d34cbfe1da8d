"""Shows reads of memory that a kernel does not own, or has not written. Needs glibc."""

import contextlib
import ctypes
import functools
import mmap
import resource
from pathlib import Path

import numpy as np

_ROOM = 1 << 18
_M_PERTURB = -6
_libc = ctypes.CDLL(None)


def cap_memory(spare_bytes):
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    _, most = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + spare_bytes, most))


def fenced(arrays):
    """Copies that end where readable memory does. The next call overwrites them."""
    return [_at_the_end(array, _room(position)) for position, array in enumerate(arrays)]


@functools.cache
def _room(position):
    room = np.frombuffer(mmap.mmap(-1, 2 * _ROOM), np.uint8)
    _libc.mprotect(ctypes.c_void_p(room.ctypes.data + _ROOM), _ROOM, 0)
    return room


def _at_the_end(array, room):
    if array.dtype.kind == "O" or array.nbytes > _ROOM:
        return array
    moved = np.ndarray(array.shape, array.dtype, room, _ROOM - array.nbytes)
    moved[...] = array
    return moved


@contextlib.contextmanager
def fresh_memory_filled(pattern):
    _libc.mallopt(_M_PERTURB, pattern)
    try:
        yield
    finally:
        _libc.mallopt(_M_PERTURB, 0)
