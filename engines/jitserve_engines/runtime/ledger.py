"""Where work asks for memory before it takes any.

    with ledger.reserve(3 * pixels, "decoding the image"):
        ...

Reserve what the work adds at its peak, for as long as it may still grow. What it leaves behind is
measured, and needs no reservation. Memory belongs to the process, and so does its ledger: a server
installs its budget, and elsewhere everything is granted.
"""

from collections.abc import Callable

TRIFLE_BYTES = 2 << 20
"""Work that takes no more than this need not ask."""


class Reservation:
    """Release it when the work has ended, or use it in `with`."""

    __slots__ = ("_give_back", "nbytes")

    def __init__(self, nbytes: int, give_back: Callable[[int], None] | None = None) -> None:
        self.nbytes = nbytes
        self._give_back = give_back

    def reduce(self, taken: int) -> None:
        """The work has taken so much of it, which would otherwise count twice."""
        if taken := min(taken, self.nbytes):
            self.nbytes -= taken
            if self._give_back is not None:
                self._give_back(taken)

    def release(self) -> None:
        self.reduce(self.nbytes)

    def __enter__(self) -> "Reservation":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Ledger:
    """This one has no limit. Thread-safe."""

    arena_bytes = 1 << 46
    """How far the working memory that an engine's runs share may grow."""

    def reserve(self, nbytes: int, what: str, wait: bool, up_to: int) -> Reservation:
        return Reservation(max(nbytes, up_to))

    def reserve_if_free(self, nbytes: int) -> Reservation | None:
        return Reservation(nbytes)


_installed = Ledger()


def install(ledger: Ledger) -> None:
    """Before any engine is opened."""
    global _installed
    _installed = ledger


def reserve(nbytes: int, what: str, *, wait: bool = True, up_to: int = 0) -> Reservation:
    """`nbytes`, and as much of `up_to` as is free. `what` starts the message of a refusal.

    Raises `TooLargeError` if they can never fit, and `ShortageError` if they do not now. Unless
    told not to, it first waits a while, which an event loop must not.
    """
    return _installed.reserve(nbytes, what, wait, up_to)


def reserve_if_free(nbytes: int) -> Reservation | None:
    """For work that has another way. It never waits, and makes nobody give memory back."""
    return _installed.reserve_if_free(nbytes)


def has_room(nbytes: int) -> bool:
    """For memory that is nice to have."""
    if reservation := reserve_if_free(nbytes):
        reservation.release()
    return reservation is not None


def arena_bytes() -> int:
    return _installed.arena_bytes
