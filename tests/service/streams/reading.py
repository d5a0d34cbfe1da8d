"""Reads server-sent events as a plain HTTP client would."""

import contextlib
import json

from tests.service.functions.folders import route

EVENTS = {"accept": "text/event-stream"}
END = ("end", None)


def parsed(lines):
    """Each value, and then the closing event's type and data."""
    kind = data = None
    for line in lines:
        if line:
            field, _, value = line.partition(": ")
            kind, data = (value, data) if field == "event" else (kind, json.loads(value))
        else:
            yield (kind, data) if kind else data["outputs"]["result"]
            kind = data = None


@contextlib.contextmanager
def reading(server, name, /, headers=None, **inputs):
    options = {"json": {"inputs": inputs}, "headers": EVENTS | (headers or {})}
    with server.http.stream("POST", route(name), **options) as reply:
        assert reply.status_code == 200, reply.read()
        assert reply.headers["content-type"].startswith("text/event-stream")
        yield parsed(reply.iter_lines())


def read(server, name, /, **inputs):
    with reading(server, name, **inputs) as events:
        return list(events)
