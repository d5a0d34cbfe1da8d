"""Reads small formulas, in whichever order their sums and products were written."""

import math
from dataclasses import dataclass

import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import free_producer, sole_user
from jitserve_engines.graph.reading import constant_of

_DEPTH = 4


@dataclass(frozen=True)
class Product:
    number: float
    factors: tuple[ir.Value, ...]

    def is_of(self, number: float, *factors: ir.Value) -> bool:
        return is_near(self.number, number) and self.factors == factors

    def pairs(self, number: float) -> list[tuple[ir.Value, ...]]:
        """Its two factors in both orders, if it has two and this number."""
        is_pair = len(self.factors) == 2 and is_near(self.number, number)
        return [self.factors, self.factors[::-1]] if is_pair else []


def product_of(value: ir.Value, depth: int = _DEPTH) -> Product:
    """Multiplies out what nothing else reads. A square or cube counts as repeated factors."""
    if (number := scalar_of(value)) is not None:
        return Product(number, ())
    node = free_producer(value, "Mul", "Div", "Pow")
    if node is None or depth == 0 or (depth < _DEPTH and not sole_user(value)):
        return Product(1, (value,))
    match node.op_type, node.inputs, scalar_of(node.inputs[-1]):
        case "Mul", [ir.Value() as a, ir.Value() as b], _:
            left, right = product_of(a, depth - 1), product_of(b, depth - 1)
            return Product(left.number * right.number, left.factors + right.factors)
        case "Div", [ir.Value() as a, _], float(divisor) if divisor:
            left = product_of(a, depth - 1)
            return Product(left.number / divisor, left.factors)
        case "Pow", [ir.Value() as a, _], float(exponent) if exponent in (2, 3):
            return Product(1, (a,) * int(exponent))
    return Product(1, (value,))


def terms_of(value: ir.Value | None) -> list[tuple[ir.Value, ir.Value]]:
    """The two terms of a sum, in both orders."""
    match node.inputs if (node := free_producer(value, "Add")) else None:
        case [ir.Value() as a, ir.Value() as b]:
            return [(a, b), (b, a)]
    return []


def plus(value: ir.Value | None, number: float) -> ir.Value | None:
    """What `value` adds `number` to."""
    return next((a for a, b in terms_of(value) if scalar_of(b) == number), None)


def argument_of(value: ir.Value | None, kind: str) -> ir.Value | None:
    node = free_producer(value, kind)
    return node.inputs[0] if node and node.inputs else None


def scalar_of(value: ir.Value | None) -> float | None:
    """A constant that broadcasts against any tensor with at least one axis, and adds none."""
    array = constant_of(value, at_most=1)
    if array is None or array.shape not in ((), (1,)) or array.dtype.kind not in "fi":
        return None
    return float(array.item())


def is_near(number: float, target: float) -> bool:
    """Equal but for float32's rounding. Paddle writes a sixth as 0.1666667."""
    return math.isclose(number, target, rel_tol=3e-7)
