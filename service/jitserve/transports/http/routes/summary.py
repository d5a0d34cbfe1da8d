"""`/v1/summary`, which the console polls."""

from dataclasses import dataclass
from time import monotonic

import orjson
from fastapi import APIRouter, Request, Response

from jitserve.core.dispatcher import Dispatcher
from jitserve.scheduling.statistics import SECONDS
from jitserve.telemetry.summary import ModelSummary, summarise
from jitserve.transports.http.routes.context import TheDispatcher
from jitserve.version import __version__
from jitserve_engines.errors import ForbiddenError, UnauthorizedError

router = APIRouter(prefix="/v1", tags=["health"])


@dataclass
class Admin:
    allowed: bool
    """Whether this request's key opens the admin routes."""
    reason: str = ""


@dataclass
class Summary:
    release: str
    clock: float
    """Seconds from an arbitrary start, to turn two summaries' counts into rates."""
    workers: int
    memory_used_bytes: int
    memory_limit_bytes: int
    model_memory_bytes: int
    model_memory_limit_bytes: int | None
    """These two are about `--model-memory`."""
    admin: Admin
    errors: list[str]
    """Why served paths cannot be read."""
    latency_bounds: tuple[float, ...]
    models: list[ModelSummary]


@router.get("/summary", response_model=Summary)
async def summary(request: Request, dispatcher: TheDispatcher) -> Response:
    """Every model's state, memory and counts, and what this key may do. It is cheap to poll."""
    catalog, budget = dispatcher.catalog, dispatcher.memory.budget
    document = Summary(
        release=__version__,
        clock=monotonic(),
        workers=len(catalog.snapshot.processes.workers),
        memory_used_bytes=int(budget.used),
        memory_limit_bytes=int(budget.limit),
        model_memory_bytes=sum(each.status.resident_bytes for each in catalog.models.values()),
        model_memory_limit_bytes=dispatcher.settings.model_memory,
        admin=_admin(dispatcher, dict(request.scope["headers"]).get(b"authorization")),
        errors=list(catalog.snapshot.unreadable),
        latency_bounds=SECONDS,
        models=[summarise(catalog.models[name]) for name in sorted(catalog.models, key=str.lower)],
    )
    return Response(orjson.dumps(document), media_type="application/json")


def _admin(dispatcher: Dispatcher, authorization: bytes | None) -> Admin:
    try:
        dispatcher.control(authorization)
    except UnauthorizedError:
        return Admin(False, "only an admin key may change the server's state.")
    except ForbiddenError as error:
        return Admin(False, str(error))
    return Admin(True)
