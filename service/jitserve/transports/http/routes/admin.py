"""V2's repository routes, and the others that change the server's state."""

import asyncio
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, ValidationError

from jitserve.core.control import Control
from jitserve.core.errors import SlowUploadError
from jitserve.settings import describe_mistakes
from jitserve.transports import open_inference
from jitserve.transports.compression import decompress, is_compressed
from jitserve.transports.http.asgi import MAX_BODY
from jitserve.transports.http.routes.context import TheDispatcher
from jitserve.wire.json_reading import parse_object
from jitserve_engines.errors import InputError, TooLargeError

router = APIRouter(tags=["repository"])

Body = TypeVar("Body", bound=BaseModel)


async def _control(request: Request, dispatcher: TheDispatcher) -> Control:
    return dispatcher.control(dict(request.scope["headers"]).get(b"authorization"))


AdminControl = Annotated[Control, Depends(_control)]


class IndexRequest(BaseModel):
    ready: bool = False


class LoadRequest(BaseModel):
    parameters: dict[str, Any] = {}


class IndexEntry(BaseModel):
    name: str
    version: str | None = None
    state: str
    reason: str = ""


@router.post("/v2/repository/index", response_model_exclude_none=True)
async def index(request: Request, dispatcher: TheDispatcher) -> list[IndexEntry]:
    """Every version in the repository, served or not. `{"ready": true}` leaves out the others."""
    only_ready = (await _read(request, dispatcher, IndexRequest)).ready
    entries = open_inference.repository_index(
        dispatcher.catalog, await dispatcher.on_disk(), only_ready
    )
    return [IndexEntry(**entry) for entry in entries]


@router.post("/v2/repository/models/{model}/load")
async def load(
    model: str, request: Request, dispatcher: TheDispatcher, control: AdminControl
) -> Response:
    """Load a model from the served paths, or load it again. Needs an admin key."""
    open_inference.check_load_parameters((await _read(request, dispatcher, LoadRequest)).parameters)
    await control.load(model)
    return Response()


@router.post("/v2/repository/models/{model}/unload")
async def unload(model: str, control: AdminControl) -> Response:
    """Stop serving a model until it is loaded again. Needs an admin key."""
    await control.unload(model)
    return Response()


@router.post("/v1/models/{model}/scratch/drop")
async def drop_scratch(model: str, control: AdminControl) -> Response:
    """Give back the working memory of a model's engines now. Needs an admin key."""
    await control.drop_scratch(model)
    return Response()


async def _read(request: Request, dispatcher: TheDispatcher, form: type[Body]) -> Body:
    """Clients send these bodies empty, or with any Content-Type."""
    try:
        body = await asyncio.wait_for(request.body(), dispatcher.settings.upload_timeout)
    except TimeoutError:
        raise SlowUploadError("the body did not arrive in time.") from None
    if len(body) > MAX_BODY:
        raise TooLargeError(f"this route takes a body of at most {MAX_BODY} bytes.")
    try:
        return form.model_validate(_parse(body, request))
    except ValidationError as error:
        raise InputError(f"the body is not valid: {describe_mistakes(error)[:300]}.") from None


def _parse(body: bytes, request: Request) -> dict[str, Any]:
    if body and is_compressed(request.headers.get("content-encoding", "").encode("latin-1")):
        body = decompress(body, MAX_BODY)
    return parse_object(body) if body.strip() else {}
