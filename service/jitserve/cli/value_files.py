"""A Python function's arguments and result in files, for `call`."""

import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jitserve.cli import tensor_files
from jitserve.transports.http.codecs.v1 import by_name
from jitserve.wire.signature import RESULT, Parameter, Signature
from jitserve.wire.spellings import from_base64
from jitserve.wire.values import from_file, from_json, gather, to_json
from jitserve_engines.errors import InputError


def read_values(signature: Signature, arguments: Sequence[str]) -> dict[str, Any]:
    """`NAME=FILE` is like a field of a form. A bare `FILE` is like a request's body."""
    parameters = signature.by_name
    values: dict[str, Any] = {}
    fields: dict[str, list[Any]] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not path or (name not in parameters and Path(argument).exists()):
            name, path = "", argument
        elif name not in parameters:
            raise signature.no_such_input(name)
        if not name and (path == "-" or path.lower().endswith(".json")):
            values |= _from_body(signature, path)
            continue
        parameter = parameters[name] if name else _only_parameter(signature, path)
        fields.setdefault(parameter.name, []).append(_from_path(parameter, path))
    return values | {name: gather(parameters[name], items) for name, items in fields.items()}


def check_output_path(path: Path | None, signature: Signature) -> None:
    (result,) = signature.results
    if path is None or path.suffix.lower() == ".json":
        return
    if result.kind == "array":
        tensor_files.check_output_path(path, [RESULT])
    elif result.kind not in ("bytes", "text") or result.is_list:
        raise InputError(f"cannot write {result.hint} to {path}: expected a .json file.")


def write_result(path: Path | None, result: Any) -> None:
    """As JSON, unless the file's name asks for an array, or for bytes or text as they are."""
    if path is None or path.suffix.lower() == ".json":
        result = to_json({"outputs": {RESULT: result}}) + b"\n"
    if path is None:
        sys.stdout.buffer.write(result)
    elif isinstance(result, np.ndarray):
        tensor_files.write_outputs(path, {RESULT: result})
    else:
        try:
            path.write_bytes(result.encode() if isinstance(result, str) else result)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}.") from error


def _only_parameter(signature: Signature, path: str) -> Parameter:
    needed = signature.required
    if found := signature.raw_parameter or (needed[0] if len(needed) == 1 else None):
        return found
    raise InputError(f"give {path} as NAME={path}. {signature.describe_inputs()}")


def _read(path: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error


def _from_path(parameter: Parameter, path: str) -> Any:
    data, suffix = _read(path), Path(path).suffix.lower()
    if parameter.kind == "bytes" or suffix not in (".npy", ".json"):
        return from_file(parameter, data)
    try:
        if suffix == ".json":
            return json.loads(data)
        array = np.load(io.BytesIO(data))
        return array if parameter.kind == "array" else np.asarray(array).tolist()
    except (ValueError, EOFError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {error}.") from error


def _from_body(signature: Signature, path: str) -> dict[str, Any]:
    data = _read(path)
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {error}.") from error
    is_body = type(document) is dict and document.keys() == {"inputs"}
    inputs = document["inputs"] if is_body else document
    values = by_name(signature, inputs)
    for each in signature.parameters:
        if each.is_array and each.name in values:
            values[each.name] = from_json(each, values[each.name])
        elif each.kind == "bytes" and each.name in values:
            value = values[each.name]
            items = value if each.is_list and type(value) is list else [value]
            values[each.name] = gather(each, [from_base64(item, each.name) for item in items])
    return values
