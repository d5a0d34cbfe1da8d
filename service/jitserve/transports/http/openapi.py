"""Adds inference to FastAPI's OpenAPI document: each loaded function, and the general routes."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote

from jitserve.core.servable import Servable
from jitserve.core.served import ServedVersion
from jitserve.transports.http.apis import API_CALLS
from jitserve.transports.http.apis.call import ApiCall
from jitserve.transports.http.examples import example_body, example_size
from jitserve.wire import events
from jitserve.wire.signature import Parameter, Signature
from jitserve_engines.tensors.signature import DYNAMIC, TensorSpec

Schema = dict[str, Any]

_LARGEST_INLINE_EXAMPLE = 200_000
_LARGEST_DEMANDED = 4096
_ERROR: Schema = {
    "description": "What arrived, what was expected and what to do",
    "content": {
        "application/json": {
            "schema": {
                "type": "object",
                "required": ["error"],
                "properties": {"error": {"type": "string"}},
            }
        }
    },
}
_NAMES: Schema = {"type": "array", "items": {"type": "string"}}
_EVENTS = {"type": "string", "description": "An event for each value, and then `end` or `error`"}
_SEED: Schema = {"type": "integer", "minimum": 0, "description": "Makes random draws repeatable"}
_STEP: Schema = {
    "sequence_id": {"type": ["integer", "string"], "description": "The server keeps its state"},
    "sequence_start": {"type": "boolean"},
    "sequence_end": {"type": "boolean"},
}
_FILE: Schema = {"type": "string", "format": "binary"}
_V2_TENSOR: Schema = {
    "type": "object",
    "required": ["name", "shape", "datatype"],
    "properties": {
        "name": {"type": "string"},
        "shape": {"type": "array", "items": {"type": "integer", "minimum": 0}},
        "datatype": {"type": "string"},
        "data": {"type": "array", "items": {}},
        "parameters": {"type": "object"},
    },
}
_V2_TENSORS: Schema = {"type": "array", "items": _V2_TENSOR}


def function_path(version: ServedVersion, function: Servable) -> str:
    return f"/v1/models/{quote(version.model, '')}/functions/{quote(function.name, '')}"


def with_inference(document: Schema, versions: Sequence[ServedVersion], guarded: bool) -> Schema:
    functions = {
        function_path(version, function): {"post": _function_operation(version, function)}
        for version in versions
        for function in version.functions.values()
    }
    paths = {**functions, **_general_paths(), **document["paths"]}
    for operation in (each for path in paths.values() for each in path.values()):
        operation["responses"].pop("422", None)  # Errors have one form here.
        operation["responses"]["default"] = _ERROR
    paths |= {api.path: {"post": _api_operation(api)} for api in API_CALLS}
    fixed = document["components"]["schemas"]
    schemas = {name: each for name, each in fixed.items() if "ValidationError" not in name}
    for function in (each for version in versions for each in version.functions.values()):
        schemas |= function.signature.definitions
    components = {
        "schemas": schemas,
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    security: list[Schema] = [{"key": []}] if guarded else [{}, {"key": []}]
    return {**document, "paths": paths, "components": components, "security": security}


def _function_operation(version: ServedVersion, function: Servable) -> Schema:
    signature = function.signature
    required = {"required": [each.name for each in signature.of_steps.required]}
    inputs = _values(signature.parameters) | required | {"additionalProperties": False}
    chosen = {"type": "array", "items": {"enum": [each.name for each in signature.results]}}
    step = _STEP if signature.state else {}
    request = _object(inputs=inputs, outputs=chosen, seed=_SEED, **step) | {"required": ["inputs"]}
    reply = _reply(_values(signature.results))
    operation = _operation(f"Call {function.name}", version.model, request, reply)
    operation["description"] = signature.description or _shown(signature)
    if signature.yields is not None:
        operation["responses"]["200"]["content"][events.MEDIA_TYPE] = {"schema": _EVENTS}
    body = operation["requestBody"]
    if example_size(function) <= _LARGEST_INLINE_EXAMPLE:
        body["content"]["application/json"]["example"] = json.loads(example_body(function))
    else:
        url = f"$SERVER{function_path(version, function)}"
        command = f"curl -s {url}/example | curl {url} -d @-"
        operation["description"] += f"\n\nIts example is too large to show. Run:\n\n    {command}"
    if any(each.kind == "bytes" for each in signature.parameters):
        fields = {each.name: _form_field(each) for each in signature.parameters}
        form = {"multipart/form-data": {"schema": _object(**fields) | required}}
        body["content"] = form | body["content"]  # First, so that /docs offers to pick a file.
    if signature.raw_parameter is not None:
        body["content"]["application/octet-stream"] = {"schema": _FILE}
    return operation


def _api_operation(api: type[ApiCall]) -> Schema:
    request = api.model_json_schema()
    summary, _, description = request.pop("description").partition("\n\n")
    operation = _operation(summary.rstrip("."), api.product, request, _object())
    operation["description"] = description
    operation["responses"]["default"] = {
        "description": f"An error, as {api.product} writes it",
        "content": {"application/json": {"schema": _object()}},
    }
    return operation


def _shown(signature: Signature) -> str:
    """In a code block, as names come from the model's files and must not become markup."""
    lines = [f"in   {each}" for each in signature.parameters]
    lines += [f"out  {each}" for each in signature.results]
    return "\n".join("    " + " ".join(line.splitlines()) for line in lines)


def _form_field(parameter: Parameter) -> Schema:
    if parameter.kind != "bytes":
        return _value(parameter)
    return {"type": "array", "items": _FILE} if parameter.is_list else _FILE


def _general_paths() -> Schema:
    call = _object(inputs={}, instances={"type": "array", "items": {}}, outputs=_NAMES, seed=_SEED)
    predict = _object(signature_name={"type": "string"}, **call["properties"])
    asked = {"type": "array", "items": _object(name={"type": "string"}, parameters=_object())}
    infer = _object(id={"type": "string"}, inputs=_V2_TENSORS, outputs=asked, parameters=_object())
    inferred = _object(
        model_name={"type": "string"}, model_version={"type": "string"}, outputs=_V2_TENSORS
    )
    operations = {
        "/v1/models/{model}/functions/{function}": _operation(
            "Call any function", "inference", call, _reply(_object())
        ),
        "/v1/models/{model}:predict": _operation(
            "Call as TF Serving does", "inference", predict, _object(predictions={}, outputs={})
        ),
        "/v2/models/{model}/infer": _operation("Call through V2", "inference", infer, inferred),
    }
    for path, operation in operations.items():
        operation["parameters"] = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in ("model", "function")
            if f"{{{name}}}" in path
        ]
    return {path: {"post": operation} for path, operation in operations.items()}


def _operation(summary: str, tag: str, request: Schema, reply: Schema) -> Schema:
    return {
        "summary": summary,
        "tags": [tag],
        "requestBody": {"required": True, "content": {"application/json": {"schema": request}}},
        "responses": {
            "200": {
                "description": "The outputs",
                "content": {"application/json": {"schema": reply}},
            }
        },
    }


def _object(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties}


def _reply(outputs: Schema) -> Schema:
    text = {"type": "string"}
    return _object(model=text, version=text, function=text, outputs=outputs)


def _values(parameters: Iterable[Parameter]) -> Schema:
    return {"type": "object", "properties": {each.name: _value(each) for each in parameters}}


def _value(parameter: Parameter) -> Schema:
    return _tensor(parameter.spec) if parameter.schema is None else dict(parameter.schema)


def _tensor(spec: TensorSpec) -> Schema:
    if spec.shape is None:
        return {}
    kinds = {"b": "boolean", "i": "integer", "u": "integer", "O": "string"}
    number = {"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]}
    schema: Schema = {"type": kinds[spec.dtype.kind]} if spec.dtype.kind in kinds else number
    # Swagger UI invents as many items as a schema demands, and would hang on an image.
    is_large = abs(math.prod(spec.shape)) > _LARGEST_DEMANDED
    for size in reversed(spec.shape):
        fixed = {} if size == DYNAMIC else {"minItems": 1 if is_large else size, "maxItems": size}
        schema = {"type": "array", "items": schema, **fixed}
    return schema
