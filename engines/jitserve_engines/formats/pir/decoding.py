"""The types, blocks and attribute values of a PIR program."""

import math
from typing import Any

import numpy as np

from jitserve_engines.formats.bookkeeping import is_bookkeeping
from jitserve_engines.formats.dtypes import DTYPE_CODES, declared_shape
from jitserve_engines.formats.program import Variable

_DTYPES = {dtype.name: dtype for dtype in DTYPE_CODES.values()}
_ELEMENTS = {
    "0.t_bool": "bool",
    "0.t_i8": "int8",
    "0.t_ui8": "uint8",
    "0.t_i16": "int16",
    "0.t_i32": "int32",
    "0.t_i64": "int64",
    "0.t_index": "int64",
    "0.t_bf16": "bfloat16",
    "0.t_f16": "float16",
    "0.t_f32": "float32",
    "0.t_f64": "float64",
    "0.t_c64": "complex64",
    "0.t_c128": "complex128",
}
_NON_FINITE = {"INF": math.inf, "-INF": -math.inf, "NAN": math.nan}


def declared(name: str, saved_type: Any) -> Variable:
    kind = saved_type["#"] if saved_type else None
    if kind not in ("0.t_dtensor", "1.t_dense_tensor_array"):
        return Variable(name)
    element, dims = saved_type["D"][:2]
    dtype = _DTYPES.get(_ELEMENTS.get(element["#"], ""))
    if kind == "0.t_dtensor":
        return Variable(name, dtype, declared_shape(dims))
    return Variable(name, dtype, is_array=True)


def blocks_of(op: Any) -> list[Any]:
    return [block for region in op.get("regions", ()) for block in region["blocks"]]


def all_attributes(op: Any) -> dict[str, Any]:
    return {str(entry["N"]): _value(entry["AT"]) for entry in op.get("A") or ()}


def attributes_of(op: Any) -> dict[str, Any]:
    return {k: v for k, v in all_attributes(op).items() if not is_bookkeeping(k, v)}


def _value(saved: Any) -> Any:
    kind = saved["#"]
    if "VD" in saved:
        return _NON_FINITE[saved["VD"].upper()]
    data = saved.get("D")
    match kind:
        case "0.a_array":
            return [_value(item) for item in data]
        case "0.a_f32" | "0.a_f64":
            return float(data)
        case "0.a_c64" | "0.a_c128":
            return complex(*data)
        case "1.a_dtype":
            return None if data.startswith("Undefined") else _DTYPES.get(data, data)
        case "1.a_scalar":
            return complex(*data[1:]) if np.size(data) == 3 else data[1]
    return data
