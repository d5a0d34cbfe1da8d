"""The FastAPI app, which has every route but inference."""

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from jitserve.core.dispatcher import Dispatcher
from jitserve.transports.http.routes import (
    admin,
    console,
    docs,
    health,
    models,
    paddle_hub,
    summary,
    tf_serving,
    v2,
)
from jitserve.transports.http.statuses import message_reply
from jitserve.version import __version__
from jitserve.wire.quoting import quote


def make_api(dispatcher: Dispatcher) -> FastAPI:
    api = FastAPI(
        title="jitserve",
        version=__version__,
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _on_no_route, Exception: _pass_up},
    )
    api.state.dispatcher = dispatcher
    api.include_router(health.v2_router)  # First, since routes are tried in order.
    for module in (health, v2, models, tf_serving, paddle_hub, admin, summary, docs, console):
        api.include_router(module.router)
    return api


async def _on_no_route(request: Request, error: HTTPException) -> Response:
    asked = f"{request.method} {quote(request.scope['path'])}"
    call = " A call is POST /v1/models/MODEL/functions/FUNCTION." * (request.method == "POST")
    message = f"there is no route {asked}.{call} /docs lists the routes."
    reply = message_reply(error.status_code, message)
    headers = {name.decode(): value.decode() for name, value in reply.headers}
    return Response(reply.body, reply.status, {**headers, **(error.headers or {})})


async def _pass_up(request: Request, error: Exception) -> Response:
    """`server.py` answers every other error, the same way as for inference."""
    raise error
