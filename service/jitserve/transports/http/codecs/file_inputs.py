"""Inputs that come as a form, or as a raw body with the others in the query string."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from jitserve.transports.http.codecs.forms import read_form
from jitserve.transports.http.codecs.messages import Envelope, Query, one_seed
from jitserve.wire.datatypes import Buffer
from jitserve.wire.quoting import quote
from jitserve.wire.signature import Signature
from jitserve.wire.values import check_fields, from_file, from_json, gather
from jitserve_engines.advice import did_you_mean
from jitserve_engines.errors import InputError

# curl and browsers label any body with one of these, so its first characters decide.
_VAGUE_TYPES = (b"", b"application/x-www-form-urlencoded", b"text/plain")
_FORM_TYPE = b"multipart/form-data"
_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*["}]')


def is_upload(signature: Signature, content_type: bytes, body: Buffer) -> bool:
    """Whether the body is a form or raw bytes, and not JSON."""
    if signature.has_only_tensors:  # Their clients often get the Content-Type wrong.
        return False
    media_type = _media_type(content_type)
    if media_type == _FORM_TYPE:
        return True
    if signature.raw_parameter is None or media_type.endswith((b"/json", b"+json")):
        return False
    return media_type not in _VAGUE_TYPES or not (len(body) == 0 or _JSON_OBJECT.match(body))


def read_upload(signature: Signature, envelope: Envelope) -> tuple[dict[str, Any], int | None]:
    """The inputs and the seed."""
    query = envelope.query or {}
    if _media_type(envelope.content_type) == _FORM_TYPE:
        fields = read_form(envelope.body, envelope.content_type)
        # A form can hold every input, so other keys are left to proxies and caches.
        query = {key: query[key] for key in query if key == "seed" or key in signature.by_name}
    else:
        assert signature.raw_parameter is not None
        fields = {signature.raw_parameter.name: [bytes(envelope.body)]}
    signature.bind((), fields | dict.fromkeys(query.keys() & signature.by_name.keys()))
    return with_query(signature, _read_fields(signature, fields), query)


def with_query(
    signature: Signature, inputs: dict[str, Any], query: Query | None
) -> tuple[dict[str, Any], int | None]:
    """The body's inputs together with those of the query string, and the seed there."""
    fields = dict(query or {})
    seed = None if "seed" in signature.by_name else one_seed({"seed": fields.pop("seed", ())})
    for name in fields:
        if name not in signature.by_name:
            raise InputError(
                f"the query string has the unknown key {quote(name)}."
                f"{did_you_mean(name, signature.by_name)} {signature.describe_inputs()}"
            )
        if name in inputs:
            raise InputError(f"input '{name}' is in both the body and the query string.")
    inputs = inputs | _read_fields(signature, fields)
    signature.check_names(inputs)
    return inputs, seed


def _read_fields(signature: Signature, fields: Mapping[str, Sequence[bytes]]) -> dict[str, Any]:
    inputs = {}
    for name, items in fields.items():
        parameter = signature.by_name[name]
        check_fields(parameter, items)
        value = gather(parameter, [from_file(parameter, item) for item in items])
        inputs[name] = from_json(parameter, value) if parameter.is_array else value
    return inputs


def _media_type(content_type: bytes) -> bytes:
    return content_type.partition(b";")[0].strip().lower()
