"""How a Python process ended."""

import re
import signal
from collections.abc import Sequence

from jitserve.functions.processes.job import Job
from jitserve.functions.processes.values import RemoteError
from jitserve.system.exits import describe_exit

_CRASHED_THREAD = re.compile(r"^Current thread (0x[0-9a-f]+) .*(?:\n .*)*", re.MULTILINE)


class Death:
    def __init__(self, code: int, last_words: str) -> None:
        """Takes its `returncode`, and what `faulthandler` wrote."""
        self.how = describe_exit(code)
        self.is_own_fault = code != -signal.SIGKILL
        crashed = _CRASHED_THREAD.search(last_words)
        self.where = RemoteError(f"\n{crashed[0]}") if crashed else None
        self._thread = int(crashed[1], 16) if crashed else None

    def suspects(self, jobs: Sequence[Job]) -> list[Job]:
        """Those on the thread that crashed, or else all that were running."""
        begun = [job for job in jobs if job.has_begun]
        return [job for job in begun if job.thread == self._thread] or begun
