"""One call of a function, from its queue to its result."""

from collections.abc import Callable, Sequence
from sys import getsizeof
from typing import TYPE_CHECKING

import numpy as np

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
        "overrides",
        "queued_at",
        "rows",
        "seed",
    )

    def __init__(
        self, inputs: Sequence[Array], done: "Callable[[Call], None]", seed: int | None = None
    ) -> None:
        self.inputs = inputs
        self.seed = seed
        self.overrides = False
        """Whether it gives an optional input. What the graph proves does not hold for it then."""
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
        rows = 0
        key: Shapes = ()
        for array in self.inputs:
            self.nbytes += array.nbytes
            if type(array) is np.ndarray and array.dtype.hasobject:
                self.nbytes += sum(map(getsizeof, array.flat))
            shape = array.shape
            # The proof covers neither empty inputs nor one row that broadcasts over several.
            if joinable and shape and 0 not in shape and (not rows or rows == shape[0]):
                rows = shape[0]
                key += (shape[1:],)
            else:
                joinable, rows = False, 0
        self.rows = rows
        self.key = key if rows else tuple([array.shape for array in self.inputs])

    @property
    def samples(self) -> int:
        """What statistics count: its rows, or 1 if it has none."""
        return self.rows or 1

    def finish(self) -> None:
        done, self.done = self.done, None
        if done is not None:
            done(self)
        self.batch = None
