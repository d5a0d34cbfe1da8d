"""A stream of replies as server-sent events."""

import base64
import re

import orjson

MEDIA_TYPE = "text/event-stream"
ERROR, END = "error", "end"
"""The types of the events that close a stream. Those with a value have no type."""
BINARY_KEY = "binary_data"
"""An event is text, so the bytes that would follow its JSON are under this key, in base64."""

ERROR_START = b"event: error\n"
END_EVENT = b"event: end\n\n"  # With no data, so that each `data:` of a sound stream is a value.

_QUALITY = re.compile(rb";\s*q\s*=\s*([01](?:\.\d*)?)")
# JSON allows them in a string, but many readers take them for the end of a line.
_LINE_ENDS = {each.encode(): b"\\u%04x" % ord(each) for each in "\x85\u2028\u2029"}


def are_accepted(accept: bytes) -> bool:
    """Whether an `Accept` header names them, and likes them no less than JSON."""
    qualities = {
        choice.partition(b";")[0].strip(): float(q[1]) if (q := _QUALITY.search(choice)) else 1.0
        for choice in accept.lower().split(b",")
    }
    quality = qualities.get(MEDIA_TYPE.encode(), 0)
    return quality > 0 and quality >= qualities.get(b"application/json", 0)


def value_event(reply: bytes, json_length: int | None) -> bytes:
    """`json_length` is how much of the reply is JSON, if bytes follow."""
    if json_length is not None:
        tail = base64.b64encode(memoryview(reply)[json_length:])
        reply = b'%b,"%b":"%b"}' % (reply[: json_length - 1], BINARY_KEY.encode(), tail)
    return _data(reply)


def error_event(status: int, message: str) -> bytes:
    return ERROR_START + _data(orjson.dumps({"error": message, "status": status}))


def _data(document: bytes) -> bytes:
    if not document.isascii():
        for character, escape in _LINE_ENDS.items():
            document = document.replace(character, escape)
    return b"data: %b\n\n" % document
