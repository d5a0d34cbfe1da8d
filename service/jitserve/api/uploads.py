"""Bounds the bodies that are being read or decoded, for each model and for the whole server."""

from jitserve_engines.errors import UnavailableError

_MODELS_AT_THEIR_LIMIT = 2  # So that one model's callers can never take all of the server's share.


class Uploads:
    def __init__(self, max_count: int, max_bytes: int) -> None:
        self._max_count = max_count
        self._max_bytes = max_bytes
        self._by_model: dict[str, list[int]] = {}
        self.count = 0
        self.nbytes = 0

    def open(self, model: str, announced: int) -> None:
        """Only bytes that have arrived are held against others, since announcing is free."""
        count, nbytes = self._by_model.get(model) or (0, 0)
        if count >= self._max_count or self.count >= _MODELS_AT_THEIR_LIMIT * self._max_count:
            raise _overloaded(model, f"{count} bodies")
        if count:
            self._check_bytes(model, nbytes, announced)
        self._by_model[model] = [count + 1, nbytes]
        self.count += 1

    def grow(self, model: str, more: int) -> None:
        """A body on its own may exceed the byte limit, or it could never be sent."""
        held = self._by_model[model]
        if self.count > 1:
            self._check_bytes(model, held[1] if held[0] > 1 else -more, more)
        held[1] += more
        self.nbytes += more

    def close(self, model: str, nbytes: int) -> None:
        held = self._by_model[model]
        held[0] -= 1
        held[1] -= nbytes
        self.count -= 1
        self.nbytes -= nbytes
        if not held[0]:
            del self._by_model[model]

    def _check_bytes(self, model: str, held: int, more: int) -> None:
        server_limit = _MODELS_AT_THEIR_LIMIT * self._max_bytes
        if held + more > self._max_bytes or self.nbytes + more > server_limit:
            raise _overloaded(model, f"{self.nbytes} bytes of bodies")


def _overloaded(model: str, what: str) -> UnavailableError:
    return UnavailableError(f"'{model}' is overloaded: {what} are being read. Try again shortly.")
