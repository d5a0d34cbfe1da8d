"""One call of a function, from its queue to its result."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from sys import getsizeof
from typing import Any, Protocol

from jitserve_engines.tensors.signature import Array, Shapes

TakeValue = Callable[[Any, Callable[[], None]], None]
"""Takes a value that a function has yielded, and a way to let it go on to the next."""

DEFAULT_LEVEL = 5
"""Of a request without a priority, so that others can go both before it and after it."""
SHADOW_LEVEL = 2**64
"""After any that a caller can ask for."""

_STRINGS_WEIGHED = 4096  # Of more, a sample and the body's size: this is on the event loop.


class Execution:
    """Where and when a call runs, perhaps together with others."""

    __slots__ = ("device", "ended_at", "started_at")

    def __init__(self, device: str) -> None:
        self.device = device
        self.started_at = self.ended_at = 0.0

    def stop_if_unwanted(self) -> None:
        """One of its calls was cancelled."""
        raise NotImplementedError


class Parent(Protocol):
    """A run that makes calls of its own."""

    @property
    def call(self) -> "Call": ...


@dataclass(slots=True, eq=False, kw_only=True)
class Call:
    """A request as a servable sees it.

    `done` gets the call, on the event loop, once it has `outputs` or an `error`.
    """

    id: str = ""
    tag: str = ""
    """Its function's, for the notes that outlast a crash."""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    """By name. An optional one may be missing."""
    seed: int | None = None
    expires_at: float = math.inf
    priority: int = 0
    """A lower level goes first, and 0 means `DEFAULT_LEVEL`. Inner calls go by their request's."""
    parent: Parent | None = None
    """For an inner call: the run of the function that made it."""
    is_bulk: bool = False
    """Whether it is one of many that its request makes at once."""
    is_shadow: bool = False
    """Whether it is a copy whose answer nobody waits for, or was made by one."""
    blocks_a_loop: bool = False
    """For an inner call: whether an async function above it waits without `await`."""
    nbytes: int = 0
    """What it weighs in a queue."""
    take_value: TakeValue | None = None
    """Makes it a stream, if its function yields. Its `outputs` then mean nothing."""

    done: Callable[[Any], None] | None = None
    """None once it is cancelled or has been called."""
    outputs: Sequence[Any] = ()
    error: BaseException | None = None
    execution: Execution | None = None
    queued_at: float = 0.0
    rank: tuple[int, int] = (DEFAULT_LEVEL, 0)
    """Its level and its turn, in a queue."""

    arrays: Sequence[Array] = ()
    """The inputs as an engine takes them."""
    overrides: bool = False
    """Whether it gives an optional input. What the graph proves does not hold for it then."""
    rows: int = 0
    """How many rows it adds to a batch, or 0 if it must run alone."""
    key: Shapes = ()
    """Calls with rows and the same key can be joined."""
    memory: int = 0
    """Bytes that an earlier run has shown it to need."""
    waits_until: float = 0.0
    """Once it has had to wait for memory: when it gives that up."""

    @property
    def request(self) -> "Call":
        """The call from outside that caused it, which may be itself."""
        return self if self.parent is None else self.parent.call.request

    @property
    def depth(self) -> int:
        """How many calls lie above it."""
        return 0 if self.parent is None else self.parent.call.depth + 1

    def measure(self, joinable: bool) -> None:
        """Set `nbytes`, `rows` and `key` from `arrays`."""
        nbytes = 0
        shapes: Shapes = ()
        for array in self.arrays:
            nbytes += array.nbytes
            shapes += (array.shape,)
            if array.dtype.hasobject:
                step = 1 + array.size // _STRINGS_WEIGHED
                nbytes += max(step * sum(map(getsizeof, array.flat[::step])), self.nbytes - nbytes)
        self.nbytes = nbytes
        self.rows, self.key = _rows_and_key(shapes) if joinable else (0, shapes)

    def finish(self) -> None:
        done, self.done = self.done, None
        if done is not None:
            done(self)


@lru_cache(maxsize=4096)
def _rows_and_key(shapes: Shapes) -> tuple[int, Shapes]:
    """The proof covers neither empty inputs nor one row that broadcasts over several."""
    if shapes and all(shape and 0 not in shape and shape[0] == shapes[0][0] for shape in shapes):
        return shapes[0][0], tuple(shape[1:] for shape in shapes)
    return 0, shapes
