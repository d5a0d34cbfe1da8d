"""Notes what each thread of a worker runs, in memory that its supervisor reads after a crash.

Like `faulthandler`, which adds the thread that crashed, it belongs to the whole process.
"""

import contextlib
import faulthandler
import mmap
import os
import re
import signal
import struct
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import get_ident, local
from typing import IO, NamedTuple

from jitserve.scheduling.call import Call

_NOTE = struct.Struct("<QQ1008s")  # The thread or 0, the depth of its call, and a text.
_THREAD = struct.Struct("<Q")
_SIZE = 2048 * _NOTE.size  # Only pages that are used take memory.
_LONGEST_REPORT = 1 << 20
_CRASHED_THREAD = re.compile(rb"Current thread (0x[0-9a-f]+)")

_memory = mmap.mmap(-1, _SIZE)
_file: IO[bytes] | None = None
_free = list(reversed(range(0, _SIZE, _NOTE.size)))
_own = local()


class Work(NamedTuple):
    """A function of a version, or without one the version's load."""

    load_id: int
    model: str
    version: str
    function: str = ""

    @property
    def tag(self) -> str:
        return "\0".join(map(str, self))

    @classmethod
    def from_tag(cls, tag: str) -> "Work":
        load_id, *names = tag.split("\0")
        return cls(int(load_id), *names)


class Note(NamedTuple):
    work: Work
    request_ids: Sequence[str]
    depth: int = 0
    """How many calls lie between its request and it."""
    has_crashed: bool = False
    """Whether its own thread is known to have crashed."""


def share(file: IO[bytes]) -> None:
    """From now on the notes go to `file`, and after them the report of a fatal signal."""
    global _memory, _file
    _file = file
    os.ftruncate(file.fileno(), _SIZE)
    _memory = mmap.mmap(file.fileno(), _SIZE)
    os.lseek(file.fileno(), _SIZE, os.SEEK_SET)
    faulthandler.enable(file)


def begin(calls: Sequence[Call]) -> int | None:
    """This thread starts to run these calls of one function. Give the result to `end`."""
    first = calls[0]
    ids = first.id if len(calls) == 1 else " ".join([call.id for call in calls])
    return _write(first.tag, ids, 0 if first.parent is None else first.depth)


def end(place: int | None) -> None:
    if place is not None:
        _THREAD.pack_into(_memory, place, 0)
        _free.append(place)


def end_process(calls: Sequence[Call]) -> None:
    """For calls that nothing else can stop. It counts as their crash, but dumps no core."""
    if _file is not None:
        begin(calls)
        faulthandler.dump_traceback(_file)  # It names this thread as the one that crashed.
    signal.raise_signal(signal.SIGKILL)


@contextlib.contextmanager
def noted(what: Call | Work) -> Iterator[None]:
    place = _take_up(what)
    try:
        yield
    finally:
        end(place)
        _own.what = None


@contextlib.contextmanager
def thread_pool(size: int, name: str) -> Iterator[ThreadPoolExecutor]:
    """Its threads count as doing what this one has `noted`."""
    what: Call | Work | None = getattr(_own, "what", None)
    places: list[int | None] = []
    try:
        with ThreadPoolExecutor(size, name, lambda: places.append(_take_up(what))) as threads:
            yield threads
    finally:
        for place in places:
            end(place)


def read(file: IO[bytes]) -> list[Note]:
    """What a worker that has ended left in the file that it shared."""
    data = os.pread(file.fileno(), _SIZE + _LONGEST_REPORT, 0)
    crashed = int(match[1], 16) if (match := _CRASHED_THREAD.search(data, _SIZE)) else None
    notes = []
    for thread, depth, text in _NOTE.iter_unpack(data[:_SIZE]):
        if thread:
            tag, _, ids = text.rstrip(b"\0").decode(errors="replace").rpartition("\n")
            with contextlib.suppress(ValueError, TypeError):  # The crash may have garbled it.
                notes.append(Note(Work.from_tag(tag), ids.split(), depth, thread == crashed))
    return notes


def _take_up(what: Call | Work | None) -> int | None:
    _own.what = what
    if what is None:
        return None
    return begin([what]) if isinstance(what, Call) else _write(what.tag, "", 0)


def _write(tag: str, ids: str, depth: int) -> int | None:
    try:
        place = _free.pop()
    except IndexError:
        return None
    text = f"{tag}\n{ids}".encode(errors="replace")
    _NOTE.pack_into(_memory, place, get_ident(), depth, text)
    return place
