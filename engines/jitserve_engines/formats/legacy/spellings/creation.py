"""Legacy ops that make, copy or convert tensors."""

from dataclasses import replace

from jitserve_engines.formats.legacy.spelling import LegacyOp, Spelling, apply_rule
from jitserve_engines.formats.program import Op

_VALUE_LISTS = ("values", "bool_values", "fp32_values", "fp64_values", "int32_values")


def _with_exact_value(op: LegacyOp) -> LegacyOp:
    """`value` is a float32, so the number is repeated as text."""
    attributes = {"value": 0.0, **op.attributes}
    if text := attributes.pop("str_value", ""):
        attributes["value"] = float({"True": 1, "False": 0}.get(text, text))
    return replace(op, attributes=attributes)


def _fill_constant(op: LegacyOp) -> list[Op]:
    rule = (
        "full_with_tensor(ValueTensor|value, ShapeTensor|*ShapeTensorList|shape, _=place_type)"
        " -> Out"
    )
    op = _with_exact_value(op)
    return [apply_rule(replace(op, attributes={"shape": [], **op.attributes}), rule)]


def _fill_batch_size_like(op: LegacyOp) -> list[Op]:
    return [apply_rule(_with_exact_value(op), "full_batch_size_like(Input) -> Out")]


def _fill_zeros_like(op: LegacyOp) -> list[Op]:
    return [apply_rule(replace(op, attributes={"value": 0}), "full_like(X, value) -> Out")]


def _assign_value(op: LegacyOp) -> list[Op]:
    """There is a list for each dtype, and all but one are empty."""
    attributes = dict(op.attributes)
    lists = [attributes.pop(name, None) for name in (*_VALUE_LISTS, "int64_values")]
    attributes["values"] = next(filter(None, lists), [])
    return [apply_rule(replace(op, attributes=attributes), "assign_value() -> Out")]


SPELLINGS: dict[str, Spelling] = {
    "assign_value": _assign_value,
    "cast": "cast(X, dtype=out_dtype, _=in_dtype) -> Out",
    "empty": "empty(ShapeTensor|*ShapeTensorList|shape) -> Out",
    "eye": "eye(num_rows, num_columns) -> Out",
    "fill_any": "fill(X, value|value_float, _=value_int) -> Out",
    "fill_any_like": "full_like(X, value) -> Out",
    "fill_constant": _fill_constant,
    "fill_constant_batch_size_like": _fill_batch_size_like,
    "fill_zeros_like": _fill_zeros_like,
    "linspace": "linspace(Start, Stop, Num) -> Out",
    "logspace": "logspace(Start, Stop, Num, Base) -> Out",
    "range": "arange(Start, End, Step) -> Out",
    "tril_indices": "tril_indices() -> out",
    "triu_indices": "triu_indices() -> out",
}
