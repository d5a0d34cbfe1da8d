"""What a route's handler can ask for."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Request

from jitserve.api.gateway import Gateway
from jitserve.repository.manager import Repository

Handler = TypeVar("Handler", bound=Callable[..., Any])


# These are coroutines so that FastAPI does not send them to a thread.
async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


async def _repository(request: Request) -> Repository:
    return (await _gateway(request)).repository


async def _version(request: Request) -> str | None:
    return request.path_params.get("version")


TheGateway = Annotated[Gateway, Depends(_gateway)]
TheRepository = Annotated[Repository, Depends(_repository)]
VersionName = Annotated[str | None, Depends(_version)]


def model_route(router: APIRouter, rest: str, **options: Any) -> Callable[[Handler], Handler]:
    """Serve GET on `/models/{model}` + `rest`, with and without a version."""

    def register(handler: Handler) -> Handler:
        router.get(f"/models/{{model}}{rest}", **options)(handler)
        versioned = f"/models/{{model}}/versions/{{version}}{rest}"
        router.get(versioned, include_in_schema=False, **options)(handler)
        return handler

    return register
