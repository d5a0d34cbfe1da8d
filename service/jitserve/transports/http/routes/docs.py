"""`/docs`, which needs no internet, and the OpenAPI document behind it."""

import asyncio
import copy
from importlib.resources import files

from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, RedirectResponse

from jitserve.transports.http.openapi import with_inference
from jitserve.transports.http.routes.context import TheDispatcher
from jitserve.wire.json_writing import dumps
from jitserve.wire.quoting import not_found

router = APIRouter(include_in_schema=False)

_ASSETS = ("swagger-ui-bundle.js", "swagger-ui.css", "favicon.png")


@router.get("/docs")
async def page(request: Request) -> Response:
    if request.scope["raw_path"].endswith(b"/"):
        return RedirectResponse("../docs")
    # Relative links keep working behind a proxy that adds a prefix.
    script, style, icon = (f"docs/{name}" for name in _ASSETS)
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="jitserve",
        swagger_js_url=script,
        swagger_css_url=style,
        swagger_favicon_url=icon,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
    )


@router.get("/docs/{name}")
async def asset(name: str) -> Response:
    if name not in _ASSETS:
        raise not_found("there is no file", name, _ASSETS)
    return FileResponse(str(files("fastapi_offline") / "static" / name))


@router.get("/openapi.json")
async def document(request: Request, dispatcher: TheDispatcher) -> Response:
    models = dispatcher.catalog.models
    versions = [model.version() for _, model in sorted(models.items()) if model.routing.shares]

    def write() -> bytes:
        fixed = copy.deepcopy(request.app.openapi())
        return dumps(with_inference(fixed, versions, dispatcher.needs_keys))

    return Response(await asyncio.to_thread(write), media_type="application/json")
