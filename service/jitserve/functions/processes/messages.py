"""What a worker and one of its Python processes tell each other, and how that is written.

A call has a line to itself, a socket that its thread reads, from its `CALL` to its `RESULT`. Any
number of messages may lie between the two. What must reach the process while that thread is busy,
and the questions of other threads and of async code, take the main line.
"""

import enum
import io
import itertools
import pickle
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jitserve.functions.frame import Home
from jitserve.functions.processes.arena import ArenaReader, Block
from jitserve.wire.signature import Signature

_HEADER = struct.Struct("<BQQII")  # Kind, call, question, number of blocks, bytes that follow them.
_BLOCK = struct.Struct("<QQ")
LARGE_BYTES = 32 << 10
"""A buffer of this size goes through shared memory."""
READ_BYTES = 1 << 16

_packages = itertools.count(1)


class Kind(enum.IntEnum):
    """Beside each is its value. A `Failure` may stand in for that of an answer."""

    # To the process:
    SETUP = enum.auto()  # A `Setup`.
    LINE = enum.auto()  # The socket of a new one has been passed. The call is its number.
    CALL = enum.auto()  # The function's name, the calling function's package, and the `Order`.
    ANSWER = enum.auto()  # To a question, on the line that it came by.
    END = enum.auto()  # Nobody waits for the call.
    INTERRUPT = enum.auto()  # The call has had its grace.
    WITHDRAW = enum.auto()  # Do not run the call, if it has not begun.
    PROBE = enum.auto()
    TRIM = enum.auto()
    # To the worker:
    READY = enum.auto()  # An `Imported`.
    WITHDRAWN = enum.auto()
    FIND = enum.auto()  # A question: a function's name.
    INNER_CALLS = enum.auto()  # A question: the name, the calls, and whether a loop is blocked.
    YIELD = enum.auto()  # A question: a value. The answer lets the generator go on.
    PULL = enum.auto()  # A question: an inner stream's number, and at first its `Opening`.
    CLOSE = enum.auto()  # An inner stream's number.
    CANCEL = enum.auto()  # A question.
    RESULT = enum.auto()  # The result, and the CPU seconds that its thread took.
    EXHAUSTED = enum.auto()  # What its calls have left behind leaves no memory for more.
    ALIVE = enum.auto()  # The interpreter has answered a probe: its CPU seconds, and each call's.
    LOOP_ALIVE = enum.auto()  # So has the event loop of the async functions.


QUESTIONS = frozenset({Kind.FIND, Kind.INNER_CALLS, Kind.YIELD, Kind.PULL})


@dataclass(frozen=True)
class Setup:
    home: Home
    file: Path
    sources: Mapping[Path, bytes]
    log_format: str = "text"
    log_level: str = "warning"
    module_path: list[str] = field(default_factory=sys.path.copy)
    package: str = field(default_factory=lambda: f"_jitserve_model_{next(_packages)}")
    """What the code is imported as. No other version in the worker has that name."""


class Declared(NamedTuple):
    signature: Signature
    is_async: bool


class Imported(NamedTuple):
    functions: Mapping[str, Declared]
    sources: Mapping[Path, bytes]
    """With these, another process runs the same code."""
    private_bytes: int


class Packed(NamedTuple):
    """A pickled value. If `small` is empty, the pickle is the last of `large`."""

    small: bytes
    large: list[memoryview]

    @classmethod
    def of(cls, value: Any) -> "Packed":
        large: list[memoryview] = []

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes >= LARGE_BYTES:
                large.append(raw)
            return raw.nbytes < LARGE_BYTES

        data = pickle.dumps(value, 5, buffer_callback=is_small)
        return cls(data, large) if len(data) < LARGE_BYTES else cls(b"", [*large, memoryview(data)])

    def frame(self, kind: Kind, call: int, question: int, blocks: Sequence[Block]) -> bytes:
        """What goes through the socket, once `large` is in those blocks."""
        header = _HEADER.pack(kind, call, question, len(blocks), len(self.small))
        if not blocks:
            return header + self.small
        return b"".join([header, *(_BLOCK.pack(*block) for block in blocks), self.small])

    def load(self, may_import: bool) -> Any:
        data = self.small or self.large[-1]
        if may_import:
            return pickle.loads(data, buffers=self.large)
        return _WithoutImports(io.BytesIO(data), buffers=self.large).load()


class Message(NamedTuple):
    kind: int
    call: int
    question: int
    value: Packed


class Parser:
    def __init__(self, arena: ArenaReader) -> None:
        self._arena = arena
        self._unread = bytearray()

    def feed(self, data: bytes) -> Iterable[Message]:
        if not self._unread and len(data) >= _HEADER.size:
            kind, call, question, count, size = _HEADER.unpack_from(data)
            if not count and len(data) == _HEADER.size + size:  # Nearly always.
                return [Message(kind, call, question, Packed(data[_HEADER.size :], []))]
        return self._split(data)

    def _split(self, data: bytes) -> Iterator[Message]:
        unread = self._unread
        unread += data
        while len(unread) >= _HEADER.size:
            kind, call, question, count, size = _HEADER.unpack_from(unread)
            start = _HEADER.size + count * _BLOCK.size
            if len(unread) < start + size:
                return
            blocks = _BLOCK.iter_unpack(unread[_HEADER.size : start]) if count else ()
            small = bytes(unread[start : start + size])
            del unread[: start + size]
            # No variable holds the blocks, or they would stay in use until the next message.
            yield Message(kind, call, question, Packed(small, self._take(blocks)))

    def _take(self, blocks: Iterable[tuple[int, int]]) -> list[memoryview]:
        return [self._arena.take(Block(*block)) for block in blocks]


class _WithoutImports(pickle.Unpickler):
    """A value must not bring a user's packages into the worker."""

    def find_class(self, module: str, name: str) -> Any:
        if module not in sys.modules:
            raise pickle.UnpicklingError(f"the server takes no value of type {module}.{name}")
        return getattr(sys.modules[module], name)
