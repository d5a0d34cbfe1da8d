"""Adds inference to FastAPI's OpenAPI document: each loaded function, and the general routes."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote

from jitserve.api.codecs.python_calls import raw_parameter
from jitserve.api.examples import example_body, example_size
from jitserve.functions.definition import Definition
from jitserve.repository.served import ServedFunction, ServedVersion
from jitserve.signature import RESULT, Parameter
from jitserve_engines.signature import DYNAMIC, TensorSpec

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
_SEED: Schema = {"type": "integer", "minimum": 0, "description": "Makes random draws repeatable"}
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


def function_path(version: ServedVersion, function: ServedFunction) -> str:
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
    fixed = document["components"]["schemas"]
    schemas = {name: each for name, each in fixed.items() if "ValidationError" not in name}
    for function in (each for version in versions for each in version.functions.values()):
        if function.python is not None:
            schemas |= function.python.definition.shared_schemas
    components = {
        "schemas": schemas,
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    security: list[Schema] = [{"key": []}] if guarded else [{}, {"key": []}]
    return {**document, "paths": paths, "components": components, "security": security}


def _function_operation(version: ServedVersion, function: ServedFunction) -> Schema:
    signature = function.signature
    if function.python is not None:
        return _python_operation(version.model, function.python.definition, example_body(function))
    inputs = _tensors(signature.inputs) | {"required": [spec.name for spec in signature.required]}
    chosen = {"type": "array", "items": {"enum": [spec.name for spec in signature.outputs]}}
    request = _object(inputs=inputs, outputs=chosen, seed=_SEED) | {"required": ["inputs"]}
    operation = _operation(
        f"Call {function.name}", version.model, request, _reply(_tensors(signature.outputs))
    )
    # In a code block, as names come from the model's files and must not become markup.
    lines = [f"in   {spec}" for spec in signature.inputs] + [f"out  {s}" for s in signature.outputs]
    operation["description"] = "\n".join("    " + " ".join(line.splitlines()) for line in lines)
    body = operation["requestBody"]["content"]["application/json"]
    if example_size(function) <= _LARGEST_INLINE_EXAMPLE:
        body["example"] = json.loads(example_body(function))
    else:
        url = f"$SERVER{function_path(version, function)}"
        command = f"curl -s {url}/example | curl {url} -d @-"
        operation["description"] += f"\n\nIts example is too large to show. Run:\n\n    {command}"
    return operation


def _python_operation(model: str, definition: Definition, example: bytes) -> Schema:
    signature = definition.signature
    parameters = signature.parameters or ()
    required = {"required": [each.name for each in parameters if each.required]}
    inputs = _object(**definition.schemas) | required | {"additionalProperties": False}
    reply = _reply(_object(**{RESULT: definition.result_schema}))
    request = _object(inputs=inputs, seed=_SEED) | {"required": ["inputs"]}
    operation = _operation(f"Call {signature.name}", model, request, reply)
    operation["description"] = definition.description
    body = operation["requestBody"]
    body["content"]["application/json"]["example"] = json.loads(example)
    if any(each.kind == "bytes" for each in parameters):
        fields = {each.name: _form_field(each, definition) for each in parameters}
        form = {"multipart/form-data": {"schema": _object(**fields) | required}}
        body["content"] = form | body["content"]  # First, so that /docs offers to pick a file.
    if raw_parameter(signature) is not None:
        body["content"]["application/octet-stream"] = {"schema": _FILE}
    return operation


def _form_field(parameter: Parameter, definition: Definition) -> Schema:
    if parameter.kind != "bytes":
        return definition.schemas[parameter.name]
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


def _tensors(specs: Iterable[TensorSpec]) -> Schema:
    return {"type": "object", "properties": {spec.name: _tensor(spec) for spec in specs}}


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
