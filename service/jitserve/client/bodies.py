"""The caller's side of the Open Inference Protocol's inference bodies."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import numpy as np

from jitserve.wire.datatypes import (
    DATATYPES,
    DTYPES,
    JSON_LENGTH_HEADER,
    Buffer,
    as_text,
    from_bytes,
    to_bytes,
)
from jitserve.wire.steps import Step
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.signature import Array

JSON_LENGTH = JSON_LENGTH_HEADER.decode()


def binary_request(
    inputs: Mapping[str, Array], seed: int | None = None, step: Step | None = None
) -> tuple[bytes, dict[str, str]]:
    """The body and headers of a call that sends bytes and asks for bytes."""
    blobs = [tensor_bytes(name, array) for name, array in inputs.items()]
    tensors = [
        {**_tensor(name, array), "parameters": {"binary_data_size": len(blob)}}
        for (name, array), blob in zip(inputs.items(), blobs, strict=True)
    ]
    parameters = {"binary_data_output": True} | ({} if seed is None else {"seed": seed})
    parameters |= step.parameters if step else {}
    head = _dumps({"inputs": tensors, "parameters": parameters})
    headers = {"content-type": "application/octet-stream", JSON_LENGTH: str(len(head))}
    return b"".join([head, *blobs]), headers


def json_request(
    inputs: Mapping[str, Array], step: Step | None = None
) -> tuple[bytes, dict[str, str]]:
    tensors = [{**_tensor(name, each), "data": _items(name, each)} for name, each in inputs.items()]
    parameters = {"parameters": step.parameters} if step else {}
    return _dumps({**parameters, "inputs": tensors}), {"content-type": "application/json"}


def step_headers(step: Step) -> dict[str, str]:
    """For a load balancer, which cannot see the id in the body."""
    return {"x-sequence-id": quote(str(step.id), safe="", errors="replace")}


def read_reply(body: bytes, json_length: str | None) -> tuple[str | None, dict[str, Array]]:
    """The version that answered, and its outputs. Each array is writable and has its own memory."""
    position = len(body) if json_length is None else int(json_length)
    reply = json.loads(body[:position])
    return reply.get("model_version"), read_outputs(reply, memoryview(body)[position:])


def read_outputs(reply: Mapping[str, Any], tail: Buffer) -> dict[str, Array]:
    """`tail` is what follows the reply's JSON."""
    outputs, position = {}, 0
    for tensor in reply["outputs"]:
        name, dtype = tensor["name"], DTYPES[tensor["datatype"]]
        size = tensor.get("parameters", {}).get("binary_data_size")
        if size is None:
            flat = np.array(tensor["data"], dtype)
        else:
            flat = from_bytes(name, memoryview(tail)[position : position + size], dtype)
            position += size
            if dtype.kind == "O":
                flat = np.fromiter(map(_text, flat), object, flat.size)
        outputs[name] = flat.reshape(tensor["shape"]).copy()
    return outputs


def _tensor(name: str, array: Array) -> dict[str, Any]:
    return {"name": name, "shape": array.shape, "datatype": DATATYPES[array.dtype]}


def tensor_bytes(name: str, array: Array) -> bytes | memoryview:
    try:
        return to_bytes(array)
    except UnicodeError as error:
        raise InputError(f"input '{name}' has a string that is not valid Unicode.") from error


def _items(name: str, array: Array) -> list[Any]:
    if array.dtype.kind == "O":
        return list(as_text(array, f"input '{name}' is not UTF-8, so JSON cannot carry it."))
    if array.dtype.kind in "biu":
        return list(array.ravel().tolist())
    # By way of text, so that a float32 is sent as 0.1 and not as 0.10000000149011612.
    shortest = array.astype(np.float32) if array.dtype.kind == "V" else array
    return [float(text) for text in shortest.ravel().astype(str)]


def _text(item: bytes) -> str | bytes:
    with contextlib.suppress(UnicodeError):
        return item.decode()
    return item


def _dumps(document: Any) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()
