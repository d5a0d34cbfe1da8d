"""Gives each operand the form that its parameter's annotation asks for.

| Annotation | Arrives as |
| --- | --- |
| `Tensor` | a real tensor; a number in the file is an int64, float64 or bool constant |
| `TensorArray`, `Complex` | such a value |
| `IntArray` | an int64 vector, whether the file has a tensor, a list of them or plain numbers |
| `bool`, `int`, `float`, `list[int]`, `list[float]` | a constant; the op is refused if it varies |
| `list[Tensor]` | a list, of any of the value kinds |
| `A | B`, `A | None` | the first that fits; an absent operand takes the parameter's default |
"""

import types
import typing
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np

from jitserve_engines.compiler.lowering.registry import Refusal
from jitserve_engines.formats.program import Literal
from jitserve_engines.graph import GraphBuilder, Tensor, TensorArray
from jitserve_engines.graph.tensor import NotStaticError

IntArray: TypeAlias = Annotated[Tensor, "int64 vector"]


@dataclass(frozen=True)
class Complex:
    """onnxruntime has no complex types, so a complex tensor is two real ones of one shape."""

    real: Tensor
    imag: Tensor


Value: TypeAlias = Tensor | TensorArray | Complex


def coerce(g: GraphBuilder, name: str, operand: Any, annotation: Any) -> Any:
    """`operand` is a value, a list of values, a `Literal` or None."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return _first_that_fits(g, name, operand, arguments)
    if operand is None:
        raise Refusal(f"its operand '{name}' is missing")
    if annotation in (bool, int, float):
        numbers = _numbers(name, operand)
        if len(numbers) != 1:
            raise Refusal(f"its '{name}' must be one number, not {numbers}")
        return annotation(numbers[0])
    if origin is list and arguments[0] in (bool, int, float):
        return [arguments[0](number) for number in _numbers(name, operand)]
    if origin is list:
        return [coerce(g, name, item, arguments[0]) for item in _as_list(operand)]
    if annotation == IntArray:
        if isinstance(operand, Literal):
            return g.sizes([int(number) for number in _numbers(name, operand)])
        return g.sizes([coerce(g, name, item, Tensor) for item in _as_list(operand)])
    if isinstance(operand, Literal):
        operand = g.constant(np.asarray(operand.value))
    if type(operand) is not annotation:
        kinds = {Complex: "complex", TensorArray: "a tensor array", list: "a list"}
        raise Refusal(f"its '{name}' cannot be {kinds.get(type(operand), 'a real tensor')}")
    return operand


def _first_that_fits(g: GraphBuilder, name: str, operand: Any, options: tuple[Any, ...]) -> Any:
    if operand is None and types.NoneType in options:
        return None
    *earlier, last = (option for option in options if option is not types.NoneType)
    for option in earlier:
        try:
            return coerce(g, name, operand, option)
        except (Refusal, NotStaticError):
            continue
    return coerce(g, name, operand, last)


def _as_list(operand: Any) -> list[Any]:
    return operand if isinstance(operand, list) else [operand]


def _numbers(name: str, operand: Any) -> list[Any]:
    if isinstance(operand, Literal):
        return list(np.ravel(operand.value).tolist())
    numbers = []
    for item in _as_list(operand):
        if not isinstance(item, Tensor) or item.constant is None:
            raise NotStaticError(f"its '{name}' must be a constant, but is computed at run time")
        numbers += item.constant.ravel().tolist()
    return numbers
