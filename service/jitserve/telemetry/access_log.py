"""A line for each request."""

import logging

from jitserve.core.request import Request

log = logging.getLogger("jitserve.access")


def log_access(method: str, path: str, status: int | str, seconds: float, request_id: str) -> None:
    fields = {"status": status, "ms": round(seconds * 1e3, 2), "request_id": request_id}
    log.info("%s %s", method, path, extra={"fields": fields})


def log_request(request: Request) -> None:
    assert request.origin is not None
    origin, seconds = request.origin, request.ended_at - request.started_at
    log_access(origin.method, origin.path, request.status, seconds, request.id)
