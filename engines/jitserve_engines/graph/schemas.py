"""What ONNX's op definitions say about operands, and which of their types onnxruntime can run."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

from jitserve_engines.errors import GraphError
from jitserve_engines.tensors.signature import DType

OPSET = 20
IR_VERSION = 9

KERNEL_TYPES = Path(__file__).with_name("kernel_types.json")
"""The tensor types of onnxruntime's CPU kernels, as tests/kernel_types.py writes them.

Asking onnxruntime is no option: its GPU build then loads CUDA, and crashes if it cannot.
"""

# Types that hold every value of the key exactly, cheapest first.
_WIDER = {
    "bool": ("uint8", "int32", "int64", "float32"),
    "uint8": ("int32", "int64", "float32"),
    "int8": ("int32", "int64", "float32"),
    "int16": ("int32", "int64", "float32"),
    "int32": ("int64", "float64"),
    "float16": ("float32",),
    "bfloat16": ("float32",),
}
_ONNX_NAMES = {"float32": "float", "float64": "double", "object": "string"}


@functools.cache
def schema_of(op_type: str) -> onnx.defs.OpSchema:
    try:
        return onnx.defs.get_schema(op_type, OPSET)
    except onnx.defs.SchemaError:
        raise GraphError(f"{op_type} is not an op of ONNX opset {OPSET}") from None


@functools.cache
def type_variables(op_type: str, count: int, of_results: bool = False) -> tuple[str, ...]:
    """For each of `count` operands, a key that operands of one type share."""
    schema = schema_of(op_type)
    names = [formal.type_str for formal in (schema.outputs if of_results else schema.inputs)]
    return tuple((names + names[-1:] * count)[:count]) if names else ("",) * count


@functools.cache
def runnable_dtype(op_type: str, variable: str, dtype: DType) -> DType:
    """`dtype` if the op has a kernel for it, or else a wider type that has one."""
    allowed = _kernel_types().get(op_type, {}).get(variable)
    if allowed is None:
        return dtype
    for name in (dtype.name, *_WIDER.get(dtype.name, ())):
        if _ONNX_NAMES.get(name, name) in allowed.split():
            return dtype if name == dtype.name else np.dtype(name)
    raise GraphError(f"{op_type} cannot be computed on {dtype.name}")


@functools.cache
def _kernel_types() -> Mapping[str, Mapping[str, str]]:
    table: Mapping[str, Mapping[str, str]] = json.loads(KERNEL_TYPES.read_text())
    return table
