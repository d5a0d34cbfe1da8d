"""Shows that slow work is going on. Back ends cannot say how far they are, so it tells the time."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from time import monotonic

log = logging.getLogger(__name__)

_FIRST_SECONDS = 3.0
_LONGEST_SECONDS = 30.0


@contextlib.contextmanager
def showing_progress(work: str) -> Iterator[None]:
    """Logs "still `work`" at growing intervals, and nothing for work that ends soon."""
    started, ended = monotonic(), threading.Event()

    def report() -> None:
        pause = _FIRST_SECONDS
        while not ended.wait(pause):
            log.info("still %s (%d s so far)", work, monotonic() - started)
            pause = min(1.5 * pause, _LONGEST_SECONDS)

    threading.Thread(target=report, name="jitserve-progress", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
