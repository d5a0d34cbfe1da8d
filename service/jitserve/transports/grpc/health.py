"""gRPC's standard health service. A service is the whole server, or a model."""

import asyncio
from typing import Any

from jitserve.core.catalog import Catalog
from jitserve.transports.grpc.small_rpc import SmallRpc
from jitserve.transports.open_inference import model_readiness
from jitserve.wire.grpc.messages import INFERENCE
from jitserve.wire.quoting import quote
from jitserve_engines.errors import NotFoundError, UnavailableError

_UNKNOWN = "SERVICE_UNKNOWN"
_WATCH_SECONDS = 0.2


def is_ready(catalog: Catalog, name: str, version: str | None) -> bool | None:
    """None if there is no such model."""
    try:
        return bool(model_readiness(catalog, name, version)["ready"])
    except NotFoundError:
        return None
    except UnavailableError:  # The server is starting.
        return False


def _status(catalog: Catalog, service: str) -> str:
    is_server = service in ("", INFERENCE.full_name)
    if (ready := catalog.ready if is_server else is_ready(catalog, service, None)) is None:
        return _UNKNOWN
    return "SERVING" if ready and not catalog.stopping else "NOT_SERVING"


class Check(SmallRpc):
    needs_key = False

    def on_message(self, message: Any) -> None:
        status = _status(self.dispatcher.catalog, message.service)
        if status == _UNKNOWN:  # Its caller has shown no key, so it learns no other names.
            raise NotFoundError(f"there is no service or model {quote(message.service)}.")
        self.answer({"status": status})


class Watchers:
    """One timer for all, which runs only while there are any."""

    def __init__(self, catalog: Catalog) -> None:
        self.calls: set[Watch] = set()
        self._catalog = catalog
        self._seen: object = None
        self._timer: asyncio.TimerHandle | None = None

    def add(self, call: "Watch") -> None:
        self.calls.add(call)
        if self._timer is None:
            self._look()

    def _look(self) -> None:
        catalog, loop = self._catalog, asyncio.get_running_loop()
        if (state := (catalog.models, catalog.ready, catalog.stopping)) != self._seen:
            self._seen = state
            for call in list(self.calls):
                call.report()
        self._timer = loop.call_later(_WATCH_SECONDS, self._look) if self.calls else None


class Watch(SmallRpc):
    """Answers at once, and again whenever the status changes."""

    needs_key = False

    def __init__(self, watchers: Watchers, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._watchers = watchers
        self._service = ""
        self._reported: str | None = None

    def on_message(self, message: Any) -> None:
        self._service = message.service
        self.report()
        self._watchers.add(self)

    def on_end(self) -> None:
        self._watchers.calls.discard(self)

    def wind_down(self) -> None:
        if self._reported is not None:
            self.report()
        self.fail(UnavailableError("the server is stopping."))

    def report(self) -> None:
        if (status := _status(self.dispatcher.catalog, self._service)) != self._reported:
            self._reported = status
            self.answer({"status": status}, is_last=False)
