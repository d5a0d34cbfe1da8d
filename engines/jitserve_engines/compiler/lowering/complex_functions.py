"""Elementwise functions of complex values, on their principal branches."""

from collections.abc import Callable
from typing import TypeAlias

from jitserve_engines.compiler.lowering.elementary import apply, arctan2, hypot, is_negative
from jitserve_engines.compiler.lowering.operands import Complex
from jitserve_engines.graph import GraphBuilder

ComplexFunction: TypeAlias = Callable[[GraphBuilder, Complex], Complex]


def exp(g: GraphBuilder, z: Complex) -> Complex:
    size = g.op("Exp", z.real)
    return Complex(size * g.op("Cos", z.imag), size * g.op("Sin", z.imag))


def log(g: GraphBuilder, z: Complex) -> Complex:
    return Complex(g.op("Log", hypot(g, z.real, z.imag)), arctan2(g, z.imag, z.real))


def power(g: GraphBuilder, z: Complex, exponent: Complex) -> Complex:
    length, turn = hypot(g, z.real, z.imag), arctan2(g, z.imag, z.real)
    size = g.op("Pow", length, exponent.real) * g.op("Exp", -turn * exponent.imag)
    angle = turn * exponent.real + g.op("Log", g.op("Where", length > 0, length, 1)) * exponent.imag
    return Complex(size * g.op("Cos", angle), size * g.op("Sin", angle))


def sqrt(g: GraphBuilder, z: Complex) -> Complex:
    """The smaller part comes from a division, since a difference would cancel."""
    larger = g.op("Sqrt", (hypot(g, z.real, z.imag) + g.op("Abs", z.real)) * 0.5)
    smaller = g.op("Abs", z.imag) / g.op("Where", larger > 0, larger * 2, 1)
    real, imag = (
        g.op("Where", z.real < 0, *pair) for pair in ((smaller, larger), (larger, smaller))
    )
    return Complex(real, g.op("Where", is_negative(g, z.imag), -imag, imag))


def reciprocal(g: GraphBuilder, z: Complex) -> Complex:
    size = hypot(g, z.real, z.imag)
    return Complex(z.real / size / size, -z.imag / size / size)


def sin(g: GraphBuilder, z: Complex) -> Complex:
    cosh, sinh = apply(g, "Cosh", z.imag), apply(g, "Sinh", z.imag)
    return Complex(g.op("Sin", z.real) * cosh, g.op("Cos", z.real) * sinh)


def cos(g: GraphBuilder, z: Complex) -> Complex:
    cosh, sinh = apply(g, "Cosh", z.imag), apply(g, "Sinh", z.imag)
    return Complex(g.op("Cos", z.real) * cosh, -g.op("Sin", z.real) * sinh)


def tanh(g: GraphBuilder, z: Complex) -> Complex:
    """In terms of the real tanh, which cannot overflow."""
    real, sine, cosine = g.op("Tanh", z.real), g.op("Sin", z.imag), g.op("Cos", z.imag)
    cosh = apply(g, "Cosh", z.real)
    scale = cosine * cosine + real * real * sine * sine
    return Complex(real / scale, sine * cosine / cosh / cosh / scale)


FUNCTIONS: dict[str, ComplexFunction] = {
    each.__name__: each for each in (cos, exp, log, reciprocal, sin, sqrt, tanh)
}
