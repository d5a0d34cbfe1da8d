"""PaddleHub's answer for a module that is not served."""

from fastapi import APIRouter

from jitserve.transports.http.apis.ocr_routes import HUB_NO_MODULE, OcrSystem, hub_error
from jitserve.wire.quoting import quote

router = APIRouter(include_in_schema=False)


@router.post("/predict/{module}")
async def unknown_module(module: str) -> dict[str, str]:
    return hub_error(HUB_NO_MODULE, f"there is no module {quote(module)}. Use {OcrSystem.path}.")
