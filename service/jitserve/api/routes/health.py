"""Probes, the health summary and metrics."""

import asyncio
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel

from jitserve.api.routes.context import TheRepository, VersionName, model_route
from jitserve.repository.manager import Repository
from jitserve_engines.errors import UnavailableError

router = APIRouter(tags=["health"])
v2_router = APIRouter(prefix="/v2", tags=["health"])


class Probe(BaseModel):
    live: bool
    ready: bool


class ModelReadiness(BaseModel):
    name: str
    ready: bool
    error: str | None = None


class ModelHealth(BaseModel):
    ready: bool
    state: str
    versions: list[str]
    errors: list[str]


Status = Literal["ok", "degraded", "starting", "stopping", "failed"]


class Health(Probe):
    status: Status
    models: dict[str, ModelHealth]
    errors: list[str]


def _or_503(model: type[BaseModel]) -> dict[int | str, dict[str, Any]]:
    return {503: {"model": model, "description": "The answer is no"}}


def _answer(response: Response, yes: bool) -> None:
    if not yes:
        response.status_code = 503
        response.headers["retry-after"] = "1"


@v2_router.get("/health/live", responses=_or_503(Probe))
async def live(repository: TheRepository, response: Response) -> Probe:
    """Fails only when a model has lost every device, which a restart may cure."""
    _answer(response, repository.live)
    return Probe(live=repository.live, ready=repository.ready)


@v2_router.get("/health/ready", responses=_or_503(Probe))
async def ready(repository: TheRepository, response: Response) -> Probe:
    """Whether every model found at start-up has loaded, and the server is not stopping."""
    _answer(response, repository.ready)
    return Probe(live=repository.live, ready=repository.ready)


@model_route(
    v2_router, "/ready", responses=_or_503(ModelReadiness), response_model_exclude_none=True
)
async def model_ready(
    model: str, version: VersionName, repository: TheRepository, response: Response
) -> ModelReadiness:
    found, function = repository.split_name(model)
    try:
        served = found.version(version)
    except UnavailableError as error:
        _answer(response, False)
        return ModelReadiness(name=model, ready=False, error=str(error))
    if function is not None:
        served.function(function)
    _answer(response, served.has_devices)
    return ModelReadiness(name=model, ready=served.has_devices)


@router.get("/health", responses=_or_503(Health))
async def health(repository: TheRepository, response: Response) -> Health:
    """Each model's state, with the cause of every load that failed."""
    models = {
        name: ModelHealth(
            ready=model.ready,
            state=model.state,
            versions=model.version_names,
            errors=model.problems,
        )
        for name, model in sorted(repository.models.items())
    }
    has_errors = bool(repository.unreadable) or any(model.errors for model in models.values())
    status = _status(repository, has_errors)
    _answer(response, status in ("ok", "degraded"))
    return Health(
        status=status,
        live=repository.live,
        ready=repository.ready,
        models=models,
        errors=repository.unreadable,
    )


@router.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    snapshot = _Snapshot(list(request.app.state.registry.collect()))
    text = await asyncio.to_thread(generate_latest, snapshot)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _status(repository: Repository, has_errors: bool) -> Status:
    if repository.stopping or not repository.started:
        return "stopping" if repository.stopping else "starting"
    if not repository.live:
        return "failed"
    return "degraded" if has_errors or not repository.ready else "ok"


class _Snapshot(Collector):
    """Counters are read on the event loop, which owns them, and formatted off it."""

    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics
