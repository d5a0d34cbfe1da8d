"""A `.tar`, `.tar.gz` or `.zip` on this machine."""

import time

from jitserve.repository.scanning.fingerprint import stamps
from jitserve.repository.scanning.writers import QUIET_SECONDS, Writers
from jitserve.repository.sources.folder import absolute
from jitserve.repository.sources.mirror import Mirror
from jitserve.repository.sources.mirrored import Mirrored
from jitserve.settings import SourceSettings
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.opening import open_regular


class Archive(Mirrored):
    poll_seconds = 1

    def __init__(self, text: str, settings: SourceSettings) -> None:
        file = self._file = absolute(text)
        super().__init__(str(file), "/".join(file.parts[-2:]), Mirror(str(file)), settings)

    def _update(self, state: object) -> None:
        if state == self._stamp():
            return
        self._wait_for_writer()
        with open_regular(self._file):
            pass  # It says why a file cannot be read.
        self._unpack(self._file, self._stamp())

    def _stamp(self) -> str:
        return str(sorted(stamps([self._file])))

    def _wait_for_writer(self) -> None:
        give_up_at = time.monotonic() + QUIET_SECONDS + 1
        while why := Writers().why_unfinished(self._file):
            if time.monotonic() > give_up_at:
                raise LoadError(f"it {why}.")
            time.sleep(0.2)
