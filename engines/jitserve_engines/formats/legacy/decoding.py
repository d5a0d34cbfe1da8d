"""The variables and attribute values of a legacy program."""

from typing import Any

from jitserve_engines.formats.bookkeeping import is_bookkeeping
from jitserve_engines.formats.dtypes import DTYPE_CODES, declared_shape
from jitserve_engines.formats.program import Variable
from jitserve_engines.formats.schema import text

TENSOR, TENSOR_ARRAY = 7, 13

# The field that holds the value, by attribute type.
_FIELDS = dict(
    enumerate(
        [
            *("int", "float", "string", "ints", "floats", "strings", "bool", "bools", "block"),
            *("long", "blocks", "longs", "doubles", "var", "vars", "double", "scalar", "scalars"),
        ]
    )
)


class VariableName(str):
    """An attribute value that stands for a variable."""


def declared(var: Any) -> Variable:
    name, kind = text(var.name), var.type
    if kind.kind == TENSOR_ARRAY:
        desc = kind.tensor_array.desc
        dtype = DTYPE_CODES.get(desc.dtype) if desc.HasField("dtype") else None
        return Variable(name, dtype, is_array=True)
    if kind.kind != TENSOR or not kind.tensor.desc.HasField("dtype"):
        return Variable(name)
    desc = kind.tensor.desc
    return Variable(name, DTYPE_CODES.get(desc.dtype), declared_shape(desc.dims))


def slots_of(slots: Any) -> dict[str, list[str]]:
    """The variable names in each slot that is filled."""
    filled = {text(s.name): [text(v) for v in s.variables if v != "@EMPTY@"] for s in slots}
    return {slot: names for slot, names in filled.items() if names}


def attributes_of(op: Any) -> dict[str, Any]:
    values = {text(attribute.name): _value(attribute) for attribute in op.attributes}
    if "quantization_type" in values and "quantize" not in text(op.name):
        values.pop("bit_length", None)  # A note for other back ends, beside an op that is exact.
    return {name: value for name, value in values.items() if not is_bookkeeping(name, value)}


def _value(attribute: Any) -> Any:
    field = _FIELDS.get(attribute.type)
    if field is None:
        raise ValueError(f"an attribute has the unknown type {attribute.type}")
    value = getattr(attribute, field)
    if field.endswith("s"):
        return [_element(field[:-1], item) for item in value]
    return _element(field, value)


def _element(field: str, value: Any) -> Any:
    match field:
        case "string":
            return text(value)
        case "var":
            return VariableName(text(value))
        case "scalar":
            pair = complex(value.pair.real, value.pair.imag)
            return {1: value.bool, 2: value.long, 3: value.double, 4: pair}[value.type]
    return value
