"""What each connection sends next: always the same request, or the steps of its own sequence."""

import random
from collections.abc import Callable, Iterator

from jitserve.wire.steps import Step

# All ids have as many digits, and as many bytes in protobuf, so one can be written over another.
_FIRST_ID, _IDS = 1 << 49, 1 << 47


class Script:
    """Messages are encoded beforehand, so that the generator stays quick."""

    def __init__(
        self, encode: Callable[[Step | None], bytes], spell: Callable[[int], bytes], length: int
    ) -> None:
        """`spell` gives an id as `encode` writes it. A `length` of 0 means no sequences."""
        self._length = length
        self._spell = spell
        self._base = _FIRST_ID + random.randrange(_IDS)  # Apart from another test's.
        self._open: set[int] = set()
        self.trial = Step(self._base, starts=True, ends=True) if length else None
        """For a request that stands alone."""
        self._plain = b"" if length else encode(None)
        flags = [(starts, ends) for starts in (False, True) for ends in (False, True) if length]
        self._steps = {each: encode(Step(self._base, *each)) for each in flags}

    def message(self, connection: int, streak: int) -> bytes:
        """`streak` is how many requests it has had answered since its last failure."""
        if not self._length:
            return self._plain
        self._open.add(connection)
        position = streak % self._length
        message = self._steps[position == 0, position == self._length - 1]
        return message.replace(self._spell(self._base), self._spell(self._base + connection), 1)

    def last_steps(self) -> Iterator[Step]:
        """To end the sequences that the test may have left open."""
        return (Step(self._base + connection, ends=True) for connection in self._open)
