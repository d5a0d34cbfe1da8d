"""A layer's attributes, as `.meta` files and ONNX metadata hold them."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jitserve_engines.errors import LoadError
from jitserve_engines.formats import schema
from jitserve_engines.formats.opening import damaged, read_bytes
from jitserve_engines.tensors.signature import Attribute, AttributeType

TYPES_KEY = "jitserve.attribute_types"
"""The metadata entry that maps names to `[type, full name]`, as JSON."""

_TYPE_CODES: dict[int, AttributeType] = {
    1: "float",
    2: "int",
    3: "string",
    6: "floats",
    7: "ints",
    8: "strings",
}
_ELEMENTS = {"float": float, "int": int, "string": str}


def read_meta(path: Path) -> tuple[Attribute, ...]:
    try:
        entries = schema.parse("Meta", read_bytes(path, may_be_empty=True)).entries
    except ValueError as error:
        raise damaged(path, error) from error
    by_name = {schema.text(entry.name): entry for entry in entries}
    uses = Counter(map(_short, by_name))
    attributes = []
    for full_name, entry in by_name.items():
        kind = _TYPE_CODES.get(entry.type)
        if kind is None or not full_name:
            raise damaged(path, f"attribute {full_name!r} has the unknown type {entry.type}")
        name = _short(full_name) if uses[_short(full_name)] == 1 else full_name
        value = getattr(entry, kind)
        value = [_plain(item) for item in value] if kind.endswith("s") else _plain(value)
        attributes.append(Attribute(name, full_name, kind, value))
    return tuple(attributes)


def _short(full_name: str) -> str:
    return full_name.partition(".")[2] or full_name


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return float(str(np.float32(value)))  # 1.4, not 1.399999976
    return value if isinstance(value, int) else schema.text(value)


def attributes_to_metadata(attributes: Iterable[Attribute]) -> dict[str, str]:
    """Strings stay as they are, for any ONNX tool to read. Other values become JSON."""
    metadata, types = {}, {}
    for attribute in attributes:
        value = attribute.value
        metadata[attribute.name] = value if isinstance(value, str) else json.dumps(value)
        types[attribute.name] = [attribute.type, attribute.full_name]
    return {**metadata, TYPES_KEY: json.dumps(types)} if types else {}


def attributes_from_metadata(metadata: Mapping[str, str]) -> tuple[Attribute, ...]:
    """The inverse of `attributes_to_metadata`. An entry without a stated type is a string."""
    try:
        types = json.loads(metadata.get(TYPES_KEY, "{}"))
        return tuple(
            _typed(name, metadata[name], *types.get(name, ("string", name)))
            for name in {**types, **metadata}  # In saved order, for ONNX writers sort the entries.
            if name != TYPES_KEY and name in metadata
        )
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise LoadError(
            f"The ONNX metadata does not agree with its entry '{TYPES_KEY}': {error}. "
            "Export the model again, or remove that entry."
        ) from error


def _typed(name: str, encoded: str, kind: AttributeType, full_name: str) -> Attribute:
    value = encoded if kind == "string" else json.loads(encoded)
    items = value if kind.endswith("s") else [value]
    element = _ELEMENTS.get(kind.removesuffix("s"))
    if not element or not isinstance(items, list) or any(type(x) is not element for x in items):
        raise ValueError(f"{name!r} is not of type {kind!r}")
    return Attribute(name, str(full_name), kind, value)
