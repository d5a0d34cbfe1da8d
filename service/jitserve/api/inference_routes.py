"""Recognises the paths that call a function."""

import re
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import parse_qsl, unquote_to_bytes

from jitserve.api.codecs.messages import Decoder
from jitserve.api.codecs.v1 import decode_call, decode_predict
from jitserve.api.codecs.v2 import decode_inference

_MODEL = r"/models/(?P<model>[^/]+?)(?:/versions/(?P<version>[^/]+?))?"
_PATHS: dict[re.Pattern[str], Decoder] = {
    re.compile(rf"/v2{_MODEL}/infer/?"): decode_inference,
    re.compile(rf"/v1{_MODEL}/functions/(?P<function>[^/]+)/?"): decode_call,
    re.compile(rf"/v1{_MODEL}:predict/?"): decode_predict,
}
_LONGEST_PATH = 4096


@dataclass(frozen=True, slots=True)
class Route:
    path: str
    decoder: Decoder
    model: str
    version: str | None
    function: str | None = None
    seeds: tuple[int | str, ...] = ()
    """Each `seed` of the query, unchecked."""


def route_of_path(path: str, query: bytes = b"") -> Route | None:
    for pattern, decoder in _PATHS.items():
        if match := pattern.fullmatch(path):
            return Route(path, decoder, **match.groupdict(), seeds=_seeds(query))
    return None


def _seeds(query: bytes) -> tuple[int | str, ...]:
    pairs = parse_qsl(query.decode("latin-1"), keep_blank_values=True)
    texts = (text for key, text in pairs if key == "seed")
    return tuple(int(text) if re.fullmatch("[0-9]{1,30}", text) else text for text in texts)


def route_of_url(url: bytes) -> Route | None:
    return _route_of_url(url) if len(url) <= _LONGEST_PATH else None


@lru_cache(maxsize=1024)
def _route_of_url(url: bytes) -> Route | None:
    path, _, query = url.partition(b"?")
    return route_of_path(unquote_to_bytes(path).decode(errors="replace"), query)
