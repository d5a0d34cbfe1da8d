"""V2's repository routes, and the others that change the server's state."""

import asyncio
from typing import Any, TypeVar

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, ValidationError

from jitserve.api.codecs.compression import decompress, is_compressed
from jitserve.api.codecs.json_reading import parse_object
from jitserve.api.routes.context import TheGateway, TheRepository
from jitserve.api.routes.v2 import v2_name
from jitserve.api.statuses import SlowUploadError
from jitserve.repository.served import Model
from jitserve.settings import describe_mistakes
from jitserve_engines.errors import ForbiddenError, InputError, TooLargeError

_MAX_BODY = 64 << 10

Body = TypeVar("Body", bound=BaseModel)


async def _require_admin(request: Request, gateway: TheGateway) -> None:
    gateway.access.check_admin(dict(request.scope["headers"]).get(b"authorization"))


router = APIRouter(tags=["repository"])
_ADMIN = [Depends(_require_admin)]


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
async def index(request: Request, gateway: TheGateway) -> list[IndexEntry]:
    """Every version in the repository, served or not. `{"ready": true}` leaves out the others."""
    only_ready = (await _read(request, gateway, IndexRequest)).ready
    repository = gateway.repository
    found = (await repository.scan()).models
    entries = []
    for name in sorted(found.keys() | repository.models.keys()):
        model = repository.models.get(name) or Model(name, found[name], loading=False)
        entries += _entries(model, set(found[name].versions) if name in found else set())
    return [entry for entry in entries if entry.state == "READY" or not only_ready]


@router.post("/v2/repository/models/{model}/load", dependencies=_ADMIN)
async def load(model: str, request: Request, gateway: TheGateway) -> Response:
    """Load a model from the served paths, or load it again. Needs an admin key."""
    if (await _read(request, gateway, LoadRequest)).parameters:
        raise ForbiddenError(
            "a load takes no 'config' or files. Put them in the model's folder, then load it."
        )
    await asyncio.shield(gateway.repository.load(model))
    return Response()


@router.post("/v2/repository/models/{model}/unload", dependencies=_ADMIN)
async def unload(model: str, repository: TheRepository) -> Response:
    """Stop serving a model until it is loaded again. Needs an admin key."""
    await asyncio.shield(repository.unload(model))
    return Response()


@router.post("/v1/models/{model}/scratch/drop", dependencies=_ADMIN)
async def drop_scratch(model: str, gateway: TheGateway) -> Response:
    """Give back the working memory of a model's engines now. Needs an admin key."""
    versions = gateway.repository.model(model).versions.values()
    functions = [function for version in versions for function in version.functions.values()]
    scratch = gateway.scheduler.scratch
    drops = [scratch.drop(pool, "request") for each in functions for pool in each.lane.pools]
    await asyncio.shield(asyncio.gather(*drops))
    return Response()


def _entries(model: Model, on_disk: set[int]) -> list[IndexEntry]:
    entries = []
    problem = model.source.problem if model.source else None
    idle = "LOADING" if model.loading else "UNAVAILABLE"
    for number in sorted(on_disk | model.versions.keys()):
        failure = model.failures.get(number)
        reason = failure.reason if failure else problem or ""
        if (version := model.versions.get(number)) is None:
            names, state = [model.name], idle
            reason = reason or ("unloaded" if model.unloaded else "not loaded")
        else:
            functions = (v2_name(version, each) for each in version.functions.values())
            names, state = list(dict.fromkeys([model.name, *functions])), "READY"
        entries += [
            IndexEntry(name=name, version=str(number), state=state, reason=reason) for name in names
        ]
    return entries or [IndexEntry(name=model.name, state=idle, reason=problem or "")]


async def _read(request: Request, gateway: TheGateway, form: type[Body]) -> Body:
    """Clients send these bodies empty, or with any Content-Type."""
    body = b""
    try:
        async with asyncio.timeout(gateway.settings.upload_timeout):
            while (message := await request.receive())["type"] == "http.request":
                body += message.get("body", b"")
                if len(body) > _MAX_BODY:
                    raise TooLargeError(f"this route takes a body of at most {_MAX_BODY} bytes.")
                if not message.get("more_body"):
                    return form.model_validate(_parse(body, request))
    except TimeoutError:
        pass
    except ValidationError as error:
        raise InputError(f"the body is not valid: {describe_mistakes(error)[:300]}.") from None
    raise SlowUploadError("the body did not arrive in time.")


def _parse(body: bytes, request: Request) -> dict[str, Any]:
    if body and is_compressed(request.headers.get("content-encoding", "").encode("latin-1")):
        body = decompress(body, _MAX_BODY)
    return parse_object(body) if body.strip() else {}
