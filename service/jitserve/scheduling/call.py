"""One call of a function, from its queue to its result."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from jitserve_engines.signature import Array

if TYPE_CHECKING:
    from jitserve.scheduling.batch import Batch

Shapes = tuple[tuple[int, ...], ...]


class Call:
    """`done` gets the call, on the event loop, once it has `outputs` or an `error`."""

    __slots__ = (
        "batch",
        "done",
        "error",
        "inputs",
        "key",
        "nbytes",
        "outputs",
        "queued_at",
        "rows",
    )

    def __init__(self, inputs: Sequence[Array], done: "Callable[[Call], None]") -> None:
        self.inputs = inputs
        self.done: Callable[[Call], None] | None = done
        """None once it is cancelled or has been called."""
        self.outputs: Sequence[Array] = ()
        self.error: BaseException | None = None
        self.batch: Batch | None = None
        self.queued_at = 0.0
        self.nbytes = 0
        self.rows = 0
        """How many rows it adds to a batch, or 0 if it must run alone."""
        self.key: Shapes = ()
        """Calls with rows and the same key can be joined."""

    def measure(self, joinable: bool) -> None:
        """Set `nbytes`, `rows` and `key`."""
        rows, tails = 0, []
        for array in self.inputs:
            self.nbytes += array.nbytes
            if joinable:
                shape = array.shape
                # The proof covers neither empty inputs nor one row that broadcasts over several.
                joinable = bool(shape) and 0 not in shape and rows in (0, shape[0])
                rows = shape[0] if joinable else 0
                tails.append(shape[1:])
        self.rows = rows
        self.key = tuple(tails) if rows else tuple([array.shape for array in self.inputs])

    @property
    def samples(self) -> int:
        """What statistics count: its rows, or 1 if it has none."""
        return self.rows or 1

    def finish(self) -> None:
        done, self.done = self.done, None
        if done is not None:
            done(self)
        self.batch = None
