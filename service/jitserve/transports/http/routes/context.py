"""What a route's handler can ask for."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Request

from jitserve.core.catalog import Catalog
from jitserve.core.dispatcher import Dispatcher

Handler = TypeVar("Handler", bound=Callable[..., Any])


# These are coroutines so that FastAPI does not send them to a thread.
async def _dispatcher(request: Request) -> Dispatcher:
    dispatcher: Dispatcher = request.app.state.dispatcher
    return dispatcher


async def _catalog(request: Request) -> Catalog:
    return (await _dispatcher(request)).catalog


async def _counted_catalog(request: Request) -> Catalog:
    dispatcher = await _dispatcher(request)
    await dispatcher.barrier.wait()
    return dispatcher.catalog


async def _version(request: Request) -> str | None:
    return request.path_params.get("version")


TheDispatcher = Annotated[Dispatcher, Depends(_dispatcher)]
TheCatalog = Annotated[Catalog, Depends(_catalog)]
CountedCatalog = Annotated[Catalog, Depends(_counted_catalog)]
"""Its statistics include every call that has been answered."""
VersionName = Annotated[str | None, Depends(_version)]


async def _open_model(request: Request) -> None:
    room = (await _dispatcher(request)).waiting_room
    await room.open(request.path_params["model"], await _version(request))


def model_route(
    router: APIRouter, rest: str, describes: bool = True, **options: Any
) -> Callable[[Handler], Handler]:
    """Serve GET on `/models/{model}` + `rest`, alone and with a version or a label.

    If it `describes` the version, that is opened first.
    """
    options["dependencies"] = [Depends(_open_model)] * describes

    def register(handler: Handler) -> Handler:
        router.get(f"/models/{{model}}{rest}", **options)(handler)
        for kind in ("versions", "labels"):
            versioned = f"/models/{{model}}/{kind}/{{version}}{rest}"
            router.get(versioned, include_in_schema=False, **options)(handler)
        return handler

    return register
