"""Request bodies that a function accepts, for `/docs` and the start-up message."""

import math
from collections.abc import Mapping
from typing import Any

from jitserve.core.servable import Servable
from jitserve.wire.json_writing import dumps, tensor_json
from jitserve.wire.signature import Parameter
from jitserve_engines.tensors.inventing import invent_inputs

_DEEPEST = 8
_WORDS = {"date": "2025-01-31", "date-time": "2025-01-31T12:00:00Z", "uri": "https://example.com"}


def example_size(function: Servable) -> int:
    """About how many elements the example has."""
    if function.example is not None:
        return sum(array.size for array in function.example.values())
    return sum(abs(math.prod(each.spec.shape or ())) for each in function.signature.required)


def example_body(function: Servable) -> bytes:
    required = function.signature.required
    return dumps({"inputs": {each.name: _example(function, each) for each in required}})


def _example(function: Servable, parameter: Parameter) -> Any:
    if function.example is not None:
        return tensor_json(function.example[parameter.name])
    if parameter.schema is not None:
        return _invent(parameter.schema, function.signature.definitions)
    return tensor_json(*invent_inputs([parameter.spec]))


def _invent(schema: Mapping[str, Any], shared: Mapping[str, Any], depth: int = 0) -> Any:
    """A value for a JSON schema. The owner's own examples come first."""

    def inner(part: Mapping[str, Any]) -> Any:
        return _invent(part, shared, depth + 1) if depth < _DEEPEST else None

    if listed := schema.get("examples") or schema.get("enum"):
        return listed[0]
    if "const" in schema:
        return schema["const"]
    if "$ref" in schema:
        return inner(shared[schema["$ref"].rpartition("/")[2]])
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return inner(members[0])
    match schema.get("type"):
        case "object":
            return {name: inner(schema["properties"][name]) for name in schema.get("required", ())}
        case "array" if "prefixItems" in schema:
            return list(map(inner, schema["prefixItems"]))
        case "array":
            count = schema.get("minItems") or int(depth < _DEEPEST // 2)
            return [inner(schema.get("items", {}))] * count
        case "string" if "contentEncoding" in schema:
            return "dGV4dA=="
        case "string":
            word = "text".ljust(schema.get("minLength", 0), "s")[: schema.get("maxLength")]
            return _WORDS.get(schema.get("format", ""), word)
        case "boolean":
            return True
        case "null":
            return None
    return _invent_number(schema)


def _invent_number(schema: Mapping[str, Any]) -> float:
    low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    if low < 1 < high:
        return 1
    number: float = (low + high) / 2
    if math.isinf(number):
        number = low + 1 if number > 0 else high - 1
    return math.ceil(number) if schema.get("type") == "integer" else number
