"""Registers ops that only move or add entries, and so treat both parts of a complex one alike."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

from jitserve_engines.compiler.lowering.operands import Complex
from jitserve_engines.compiler.lowering.registry import Lowering, lowers
from jitserve_engines.graph import GraphBuilder, Tensor

_EITHER = {Tensor: Tensor | Complex, list[Tensor]: list[Tensor | Complex]}


def moves(
    *names: str, data: Collection[str] = ("x",), limits: str = "", ignore: Collection[str] = ()
) -> Callable[[Lowering], Lowering]:
    """Like `lowers`, for a function of real tensors. The operands in `data` may be complex."""

    def register(function: Lowering) -> Lowering:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def by_parts(g: GraphBuilder, *operands: Any, **attributes: Any) -> Any:
            if not any(map(_is_complex, operands)):
                return function(g, *operands, **attributes)
            given = list(zip(list(signature.parameters)[1:], operands, strict=False))
            parts = (
                [_part(g, each, part) if name in data else each for name, each in given]
                for part in ("real", "imag")
            )
            real, imag = (function(g, *each, **attributes) for each in parts)
            return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)

        parameters = [
            each.replace(annotation=_EITHER[each.annotation]) if name in data else each
            for name, each in signature.parameters.items()
        ]
        by_parts.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        lowers(*names, limits=limits, ignore=ignore)(by_parts)
        return function

    return register


def _is_complex(operand: Any) -> bool:
    return any(map(_is_complex, operand)) if type(operand) is list else type(operand) is Complex


def _part(g: GraphBuilder, operand: Any, part: str) -> Any:
    if isinstance(operand, list):
        return [_part(g, item, part) for item in operand]
    if isinstance(operand, Complex):
        return getattr(operand, part)
    return operand if part == "real" else g.full(g.shape(operand), 0, operand.dtype)
