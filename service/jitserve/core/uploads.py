"""Bounds the bodies that are being read or decoded, for each model and for the whole server."""

from jitserve.core.catalog import Catalog, ServedVersion
from jitserve.scheduling.shared import Cells, Table
from jitserve_engines.errors import UnavailableError

_MODELS_AT_THEIR_LIMIT = 2  # So that one model's callers can never take all of the server's share.
_COUNT, _BYTES = range(2)


class Uploads:
    """Without a version, a body whose model is not known yet counts only for the server."""

    def __init__(self, max_count: int, max_bytes: int, catalog: Catalog, table: Table) -> None:
        self._max_count = max_count
        self._max_bytes = max_bytes
        self._catalog = catalog
        self._all = table.gauges(2)
        self._counts, self._sizes = self._all.column(_COUNT), self._all.column(_BYTES)

    def open(self, version: ServedVersion | None, announced: int) -> None:
        """Only bytes that have arrived are held against others, since announcing is free."""
        if (total := sum(self._counts)) >= _MODELS_AT_THEIR_LIMIT * self._max_count:
            raise _overloaded(version, f"{total:.0f} bodies")
        if total >= self._max_count and (count := self._held(version, _COUNT)) >= self._max_count:
            raise _overloaded(version, f"{count:.0f} bodies")
        if total:
            self._check_bytes(version, announced, own_count=0)
        self._add(version, 1, 0)

    def grow(self, version: ServedVersion | None, more: int) -> None:
        """A body on its own may exceed the byte limit, or it could never be sent."""
        if sum(self._counts) > 1:
            self._check_bytes(version, more, own_count=1)
        self._add(version, 0, more)

    def close(self, version: ServedVersion | None, nbytes: int) -> None:
        self._add(version, -1, -nbytes)

    def _check_bytes(self, version: ServedVersion | None, more: int, own_count: int) -> None:
        if (total := sum(self._sizes)) + more <= self._max_bytes:
            return
        has_company = self._held(version, _COUNT) > own_count
        if (has_company and self._held(version, _BYTES) + more > self._max_bytes) or (
            (has_company or own_count) and total + more > _MODELS_AT_THEIR_LIMIT * self._max_bytes
        ):
            raise _overloaded(version, f"{total:.0f} bytes of bodies")

    def _held(self, version: ServedVersion | None, position: int) -> float:
        if version is None:
            return 0
        model = self._catalog.models.get(version.model)
        versions = {version, *(model.versions.values() if model else ())}
        return sum(sum(each.uploads.column(position)) for each in versions)

    def _add(self, version: ServedVersion | None, count: int, nbytes: int) -> None:
        places: tuple[Cells, ...] = (self._all, version.uploads) if version else (self._all,)
        for cells in places:
            cells.own[_COUNT] += count
            cells.own[_BYTES] += nbytes


def _overloaded(version: ServedVersion | None, what: str) -> UnavailableError:
    who = f"'{version.model}'" if version else "the server"
    return UnavailableError(f"{who} is overloaded: {what} are being read. Try again shortly.")
