"""Request bodies that a function accepts, for `/docs` and the start-up message."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jitserve.api.codecs.json_writing import dumps, tensor_json
from jitserve.repository.served import ServedFunction
from jitserve_engines.samples import invent_inputs
from jitserve_engines.signature import Array

_DEEPEST = 8
_WORDS = {"date": "2025-01-31", "date-time": "2025-01-31T12:00:00Z", "uri": "https://example.com"}


def example_size(function: ServedFunction) -> int:
    """About how many elements the example has."""
    if function.example is not None:
        return sum(array.size for array in function.example)
    return sum(abs(math.prod(spec.shape or ())) for spec in function.signature.required)


def example_body(function: ServedFunction) -> bytes:
    if function.python is not None:
        definition = function.python.definition
        needed = (each.name for each in function.signature.parameters or () if each.required)
        shared = definition.shared_schemas
        return dumps({"inputs": {n: _invent(definition.schemas[n], shared) for n in needed}})
    specs = function.signature.required
    arrays: Sequence[Array] = invent_inputs(specs) if function.example is None else function.example
    inputs = {spec.name: tensor_json(array) for spec, array in zip(specs, arrays, strict=True)}
    return dumps({"inputs": inputs})


def _invent(schema: Mapping[str, Any], shared: Mapping[str, Any], depth: int = 0) -> Any:
    """A value for a Python function's JSON schema. The owner's own examples come first."""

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
