"""Bounds the bodies that are being read or decoded, for each model and for the whole server."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from jitserve.core.catalog import Catalog
from jitserve.core.errors import SlowUploadError
from jitserve.core.request import Request
from jitserve.core.served import ServedVersion
from jitserve.scheduling.shared import Table, add_each
from jitserve_engines.errors import UnavailableError

_MODELS_AT_THEIR_LIMIT = 2  # So that one model's callers can never take all of the server's share.

# A body has stalled if so little has come of it in a second. That is counted in looks, so that a
# pause of this worker is not held against its clients.
_PROGRESS_BYTES = 8 << 10
_LOOK_SECONDS = 0.1
_LOOKS_UNTIL_STALLED = 10


@dataclass(slots=True)
class _Progress:
    nbytes: int = 0
    """What had arrived when it last advanced."""
    looks: int = 0
    """Since then."""
    stalled_bytes: int | None = None
    """Once it has stalled: what it had by then."""


class Uploads:
    """A stalled body keeps no other out. Once a limit is passed because of that, it is shed.

    Without a version, a body whose model is not known yet counts only for the server.
    """

    def __init__(
        self,
        max_count: int,
        max_bytes: int,
        catalog: Catalog,
        table: Table,
        shed: Callable[[Request, Exception], None],
    ) -> None:
        """`shed` fails a request, and so closes its upload."""
        self._max_count = max_count
        self._max_bytes = max_bytes
        self._catalog = catalog
        self._shed = shed
        self._all = table.gauges(4)
        self._columns = list(map(self._all.column, range(4)))
        self._counts = self._columns[0]
        self._arriving: dict[Request, _Progress] = {}
        self._timer: asyncio.TimerHandle | None = None

    def open(self, request: Request, announced: int) -> None:
        """Only bytes that have arrived are held against others, since announcing is free."""
        if sum(self._counts):
            self._check(request, announced, is_counted=False)
        self._add(request.version, 1, 0)
        request.upload_bytes, self._arriving[request] = 0, _Progress()
        if self._timer is None:
            self._look_again()

    def grow(self, request: Request, more: int) -> None:
        """A body on its own may exceed the byte limit, or it could never be sent."""
        assert request.upload_bytes is not None
        nbytes, progress = request.upload_bytes + more, self._arriving.get(request)
        if progress is not None and nbytes - progress.nbytes >= _PROGRESS_BYTES:
            self._resume(request, progress)
            progress.nbytes, progress.looks = nbytes, 0
        if sum(self._counts) > 1:
            self._check(request, more, progress is None or progress.stalled_bytes is None)
        self._add(request.version, 0, more)
        request.upload_bytes = nbytes

    def note_arrival(self, request: Request) -> None:
        """Any further wait is not its sender's doing."""
        if (progress := self._arriving.pop(request, None)) is not None:
            self._resume(request, progress)

    def close(self, request: Request) -> None:
        self.note_arrival(request)
        self._add(request.version, -1, -(request.upload_bytes or 0))
        request.upload_bytes = None

    def _check(self, request: Request, more: int, is_counted: bool) -> None:
        """`is_counted` if it is among the bodies that have not stalled."""
        count, nbytes, stalled, stalled_bytes = map(sum, self._columns)
        others, total = count - stalled - is_counted, nbytes - stalled_bytes + more
        if not others or (others < self._max_count and total <= self._max_bytes):
            return
        version = request.version
        count, nbytes, stalled, stalled_bytes = self._of_model(version)
        company = max(0, count - stalled - is_counted)
        # One more model's share is kept for models that have no other body under way.
        shares = _MODELS_AT_THEIR_LIMIT + (version is not None and not company)
        if not is_counted and (company >= self._max_count or others >= shares * self._max_count):
            raise _overloaded(version, f"{others:.0f} bodies")
        if (company and nbytes - stalled_bytes + more > self._max_bytes) or (
            (company or is_counted) and total > shares * self._max_bytes
        ):
            raise _overloaded(version, f"{total - more:.0f} bytes of bodies")

    def _look_again(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look)

    def _look(self) -> None:
        stalled = []
        for request, progress in self._arriving.items():
            progress.looks += 1
            if progress.looks == _LOOKS_UNTIL_STALLED:
                progress.stalled_bytes = request.upload_bytes or 0
                self._add(request.version, 0, 0, 1, progress.stalled_bytes)
            if progress.stalled_bytes is not None:
                stalled.append(request)
        self._timer = None
        if self._arriving:
            self._look_again()
        self._shed_surplus(sorted(stalled, key=lambda each: -self._arriving[each].looks))

    def _shed_surplus(self, stalled: list[Request]) -> None:
        with_room: set[ServedVersion | None] = set()
        for request in stalled:
            if request.version in with_room:
                continue
            if self._is_past_a_limit(request.version):
                error = SlowUploadError("the body had stalled, and others needed its place.")
                self._shed(request, error)
            else:
                with_room.add(request.version)

    def _is_past_a_limit(self, version: ServedVersion | None) -> bool:
        held = (self._of_model(version), 1), (self._all.totals(), _MODELS_AT_THEIR_LIMIT)
        return any(
            count > shares * self._max_count or (count > 1 and nbytes > shares * self._max_bytes)
            for (count, nbytes, *_), shares in held
        )

    def _resume(self, request: Request, progress: _Progress) -> None:
        if progress.stalled_bytes is not None:
            self._add(request.version, 0, 0, -1, -progress.stalled_bytes)
            progress.stalled_bytes = None

    def _of_model(self, version: ServedVersion | None) -> list[float]:
        if version is None:
            return [0] * len(self._columns)
        model = self._catalog.models.get(version.model)
        versions = {version, *(model.versions.values() if model else ())}
        return list(map(sum, zip(*(each.uploads.totals() for each in versions), strict=True)))

    def _add(self, version: ServedVersion | None, *amounts: int) -> None:
        """To the count and the bytes of all bodies, and then to those of the stalled ones."""
        add_each(self._all.own, *amounts)
        if version is not None:
            add_each(version.uploads.own, *amounts)


def _overloaded(version: ServedVersion | None, what: str) -> UnavailableError:
    who = f"'{version.model}'" if version else "the server"
    return UnavailableError(f"{who} is overloaded: {what} are being read. Try again shortly.")
