"""Puts the parts of a server together."""

from functools import partial

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message

from jitserve import __version__
from jitserve.api.front import Front
from jitserve.api.gateway import Gateway
from jitserve.api.routes import admin, docs, health, models, v2
from jitserve.api.statuses import message_reply
from jitserve.metrics import make_registry
from jitserve.repository.loading import load_version
from jitserve.repository.manager import Repository
from jitserve.repository.scan import Root
from jitserve.scheduling.scheduler import Scheduler
from jitserve.scheduling.scratch import ScratchPolicy
from jitserve.settings import Settings
from jitserve.signature import quote
from jitserve_engines.errors import Error


def make_gateway(roots: list[Root], settings: Settings) -> Gateway:
    policy = ScratchPolicy(settings.scratch_idle, settings.scratch_runs, settings.scratch_bytes)
    scheduler = Scheduler(policy)
    loader = partial(load_version, settings=settings, scheduler=scheduler)
    gateway = Gateway(
        settings, Repository(roots, loader, scheduler, settings.allow_python), scheduler
    )
    if settings.traces is not None:
        try:
            from jitserve.api.tracing import Tracing
        except ImportError as error:
            raise Error(
                "--traces needs OpenTelemetry. In jitserve's clone, run: pip install '.[otel]'"
            ) from error
        gateway.observers.append(Tracing(settings.traces))
    return gateway


def make_api(gateway: Gateway) -> FastAPI:
    """Every route but inference."""
    api = FastAPI(
        title="jitserve",
        version=__version__,
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _on_no_route, Exception: _pass_up},
    )
    api.state.gateway = gateway
    api.state.registry = make_registry(gateway.repository)
    for module in (health, v2, models, admin, docs):
        api.include_router(module.router)
    api.include_router(health.v2_router)
    return api


async def warm(api: FastAPI) -> None:
    """FastAPI prepares its routes on the first request, which a probe under load should not be."""

    async def receive() -> Message:
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        pass

    request = {"type": "http", "method": "GET", "headers": [], "query_string": b""}
    await api({**request, "path": "/v2/health/ready"}, receive, send)


def make_app(gateway: Gateway, api: FastAPI) -> ASGIApp:
    app = Front(gateway, api)
    if not gateway.settings.cors_origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=gateway.settings.cors_origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=["x-request-id", "retry-after", "inference-header-content-length"],
    )


async def _on_no_route(request: Request, error: HTTPException) -> Response:
    asked = f"{request.method} {quote(request.scope['path'])}"
    reply = message_reply(error.status_code, f"there is no route {asked}. /docs lists the routes.")
    headers = {name.decode(): value.decode() for name, value in reply.headers}
    return Response(reply.body, reply.status, {**headers, **(error.headers or {})})


async def _pass_up(request: Request, error: Exception) -> Response:
    """The front answers every other error, the same way as for inference."""
    raise error
