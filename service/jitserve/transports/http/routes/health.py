"""Probes, the health summary and metrics."""

from typing import Any, Literal

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel

from jitserve.core.catalog import Catalog
from jitserve.telemetry.metrics import metrics_text
from jitserve.transports import open_inference
from jitserve.transports.http.apis.paddlex_envelope import envelope
from jitserve.transports.http.routes.context import (
    CountedCatalog,
    TheCatalog,
    TheDispatcher,
    VersionName,
    model_route,
)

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
    logId: str
    errorCode: int
    errorMsg: str
    """These three are as PaddleX has them."""


def _or_503(model: type[BaseModel]) -> dict[int | str, dict[str, Any]]:
    return {503: {"model": model, "description": "The answer is no"}}


def _answer(response: Response, yes: bool) -> None:
    if not yes:
        response.status_code = 503
        response.headers["retry-after"] = "1"


@v2_router.get("/health/live", responses=_or_503(Probe))
async def live(catalog: TheCatalog, response: Response) -> Probe:
    """Fails only when a model has lost every device, which a restart may cure."""
    _answer(response, catalog.live)
    return Probe(live=catalog.live, ready=catalog.ready)


@v2_router.get("/health/ready", responses=_or_503(Probe))
async def ready(catalog: TheCatalog, response: Response) -> Probe:
    """Whether every model found at start-up has loaded, and the server is not stopping."""
    _answer(response, catalog.ready)
    return Probe(live=catalog.live, ready=catalog.ready)


@model_route(
    v2_router,
    "/ready",
    describes=False,
    responses=_or_503(ModelReadiness),
    response_model_exclude_none=True,
)
async def model_ready(
    model: str, version: VersionName, catalog: TheCatalog, response: Response
) -> ModelReadiness:
    readiness = ModelReadiness(**open_inference.model_readiness(catalog, model, version))
    _answer(response, readiness.ready)
    return readiness


@router.get("/health", responses=_or_503(Health))
async def health(catalog: TheCatalog, response: Response) -> Health:
    """Each model's state, with the cause of every load that failed."""
    models = {
        name: ModelHealth(
            ready=model.ready,
            state=model.state,
            versions=model.version_names,
            errors=model.problems,
        )
        for name, model in sorted(catalog.models.items())
    }
    has_errors = bool(catalog.snapshot.unreadable) or any(model.errors for model in models.values())
    status = _status(catalog, has_errors)
    is_healthy = status in ("ok", "degraded")
    _answer(response, is_healthy)
    return Health(
        status=status,
        live=catalog.live,
        ready=catalog.ready,
        models=models,
        errors=list(catalog.snapshot.unreadable),
        **(envelope(0, "Healthy") if is_healthy else envelope(503, status)),
    )


@router.get("/metrics", response_class=Response)
async def metrics(catalog: CountedCatalog, dispatcher: TheDispatcher) -> Response:
    """In Prometheus's text format."""
    text = await metrics_text(
        catalog, dispatcher.memory, dispatcher.sequences, dispatcher.settings.model_memory
    )
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _status(catalog: Catalog, has_errors: bool) -> Status:
    if catalog.stopping or not catalog.snapshot.started:
        return "stopping" if catalog.stopping else "starting"
    if not catalog.live:
        return "failed"
    return "degraded" if has_errors or not catalog.ready else "ok"
