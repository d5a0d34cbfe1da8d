"""An inner call to a function that yields, whose caller asks for one value at a time."""

from collections.abc import Callable
from typing import Any

from jitserve.functions.errors import ended
from jitserve.functions.frame import Outputs
from jitserve.functions.inner_calls import Finished, InnerCalls
from jitserve.scheduling.call import TakeValue


class InnerStream:
    """Use it only on the event loop."""

    def __init__(self, prepare: Callable[[Finished, TakeValue], InnerCalls]) -> None:
        self._call = prepare(self._end, self._take)
        self._go_on: Callable[[], None] | None = self._call.start
        self._asker: Finished | None = None
        self._error: BaseException | None = None

    def pull(self, done: Finished) -> None:
        """`done` gets the next value as one call's outputs, or no outputs after the last."""
        self._asker, go_on, self._go_on = done, self._go_on, None
        if go_on is None:  # It has ended meanwhile.
            self._answer([])
        else:
            go_on()

    def stop(self) -> None:
        self._call.stop(ended())

    def _take(self, value: Any, resume: Callable[[], None]) -> None:
        self._go_on = resume
        self._answer([[value]])

    def _end(self, outputs: Outputs, error: BaseException | None) -> None:
        self._go_on, self._error = None, error
        self._answer([])

    def _answer(self, outputs: Outputs) -> None:
        asker, self._asker = self._asker, None
        if asker is not None:
            asker(outputs, self._error)
