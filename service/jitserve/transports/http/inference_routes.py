"""Recognises the paths that call a function."""

import re
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import parse_qsl, unquote_to_bytes

import httptools

from jitserve.core.request import Origin
from jitserve.core.target import Target
from jitserve.transports.http.apis import API_CALLS
from jitserve.transports.http.apis.call import ApiCall, ModelCall
from jitserve.transports.http.codecs.messages import Decoder, Query
from jitserve.transports.http.codecs.v1 import decode_call, decode_predict
from jitserve.transports.http.codecs.v2 import decode_inference

_MODEL = r"/models/(?P<model>[^/]+?)(?:/(?:versions|labels)/(?P<version>[^/]+?))?"
_PATHS: dict[re.Pattern[str], Decoder] = {
    re.compile(rf"/v2{_MODEL}/infer/?"): decode_inference,
    re.compile(rf"/v1{_MODEL}/functions/(?P<function>[^/]+)/?"): decode_call,
    re.compile(rf"/v1{_MODEL}:predict/?"): decode_predict,
}
# Where the body cannot choose among models, the address that the client is given can.
_API_PATHS = {
    re.compile(("" if issubclass(api, ModelCall) else f"(?:/v1{_MODEL})?") + f"{api.path}/?"): api
    for api in API_CALLS
}
_SPAN_ATTRIBUTES = {"http.request.method": "POST"}
_LONGEST_KEPT_URL = 1024


@dataclass(frozen=True, slots=True)
class Route:
    decoder: Decoder
    target: Target
    origin: Origin
    query: Query
    api: type[ApiCall] | None = None
    """For a route of another product."""
    has_templates: bool = False


def route_of(url: bytes) -> Route | None:
    return _kept_route(url) if len(url) <= _LONGEST_KEPT_URL else _route(url)


def split_url(url: bytes) -> tuple[bytes, bytes]:
    """Its path and its query. A proxy may put a scheme and a host before them."""
    try:
        parts = httptools.parse_url(url)
    except httptools.HttpParserInvalidURLError:
        return url, b""
    return parts.path or b"/", parts.query or b""


def path_text(raw_path: bytes) -> str:
    return unquote_to_bytes(raw_path).decode(errors="replace")


def _route(url: bytes) -> Route | None:
    raw_path, query = split_url(url)
    path = path_text(raw_path)
    origin = Origin("POST", path, _SPAN_ATTRIBUTES, "http.response.status_code")
    for pattern, decoder in _PATHS.items():
        if match := pattern.fullmatch(path):
            is_v2 = decoder is decode_inference
            target = Target(**match.groupdict(), is_dotted=is_v2)
            return Route(decoder, target, origin, _fields(query), has_templates=is_v2 and not query)
    for pattern, api in _API_PATHS.items():
        if match := pattern.fullmatch(path):
            named = match.groupdict()
            model, version = named.get("model") or "", named.get("version")
            target = Target(model, version, api.function, task=api.task)
            return Route(api.decode, target, origin, {}, api)
    return None


_kept_route = lru_cache(maxsize=1024)(_route)


def _fields(query: bytes) -> Query:
    """Latin-1 keeps each byte as it is, for the parameter to say what it should be."""
    fields: dict[str, list[bytes]] = {}
    for key, value in parse_qsl(query.decode("latin-1"), True, encoding="latin-1"):
        name = key.encode("latin-1").decode(errors="replace")
        fields.setdefault(name, []).append(value.encode("latin-1"))
    return fields
