"""What all inference requests share, whichever way they arrive."""

import logging
from collections.abc import Callable, Mapping

from jitserve.api.access import Access
from jitserve.api.deadlines import Deadlines
from jitserve.api.exchange import Exchange, Respond
from jitserve.api.inference_routes import Route
from jitserve.api.offload import Offload
from jitserve.api.uploads import Uploads
from jitserve.repository.manager import Repository
from jitserve.scheduling.scheduler import Scheduler
from jitserve.settings import Settings
from jitserve_engines.errors import UnavailableError
from jitserve_engines.runtime.devices import as_device

access_log = logging.getLogger("jitserve.access")


class Gateway:
    def __init__(self, settings: Settings, repository: Repository, scheduler: Scheduler) -> None:
        self.settings = settings
        self.repository = repository
        self.scheduler = scheduler
        self.access = Access(settings)
        self.deadlines: Deadlines[Exchange] = Deadlines()
        self.uploads = Uploads(settings.max_uploads, settings.max_upload_bytes)
        self.offload = Offload(as_device("cpu").cores, settings.max_body, settings.scratch_idle)
        self.observers: list[Callable[[Exchange], None]] = []
        """Each is shown every request as it ends."""
        if settings.access_log:
            self.observers.append(_log_exchange)

    def open(
        self,
        route: Route,
        headers: Mapping[bytes, bytes],
        respond: Respond,
        body: bytes | None = None,
    ) -> Exchange:
        """`respond` is called once, perhaps before this returns, unless the caller leaves."""
        exchange = Exchange(self, route, headers, respond)
        exchange.admit(body)
        return exchange

    def refuse_unfinished(self) -> None:
        for exchange in list(self.deadlines.watched):
            exchange.fail(UnavailableError("the server stopped before this call had ended."))


def log_request(method: str, path: str, status: int, seconds: float, request_id: bytes) -> None:
    fields = {"status": status, "ms": round(seconds * 1e3, 2), "request_id": request_id.decode()}
    access_log.info("%s %s", method, path, extra={"fields": fields})


def _log_exchange(exchange: Exchange) -> None:
    seconds = exchange.ended_at - exchange.started_at
    log_request("POST", exchange.route.path, exchange.status, seconds, exchange.id)
