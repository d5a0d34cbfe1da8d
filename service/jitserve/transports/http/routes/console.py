"""`/` and the console's files. They are the same on every server, so they need no key."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from jitserve.wire.quoting import quote
from jitserve_engines.errors import NotFoundError

router = APIRouter(include_in_schema=False)

_FOLDER = Path(__file__).parent.parent / "console"
_PREFIX = "/console/"
# A system's own table may call JavaScript plain text, which no browser runs as a module.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "connect", "img")),
    *(f"{use} 'none'" for use in ("base-uri", "form-action", "frame-ancestors")),
    "require-trusted-types-for 'script'",  # With the next, no string can be parsed as HTML.
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",  # Or modules of two releases could meet.
}


def is_console(path: str, headers: Mapping[bytes, bytes]) -> bool:
    """Whether a GET asks for the page or one of its files."""
    return path.startswith(_PREFIX) or (path == "/" and b"text/html" in headers.get(b"accept", b""))


@router.get("/")
async def home(request: Request) -> Response:
    """A browser gets the console. To KServe's V1 clients, this is the liveness route."""
    vary = {"vary": "accept"}
    if is_console("/", dict(request.scope["headers"])):
        page = (_FOLDER / "index.html").read_bytes()
        return Response(page, media_type="text/html", headers=_HEADERS | vary)
    return JSONResponse({"status": "alive", "docs": "docs"}, headers=vary)


@router.get(_PREFIX + "{name:path}")
async def asset(name: str) -> Response:
    if (file := _assets().get(name)) is None:
        raise NotFoundError(f"the console has no file {quote(name)}.")
    return Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix], headers=_HEADERS)


@cache
def _assets() -> dict[str, Path]:
    files = (file for file in _FOLDER.rglob("*") if file.suffix in _MEDIA_TYPES)
    return {file.relative_to(_FOLDER).as_posix(): file for file in files}
