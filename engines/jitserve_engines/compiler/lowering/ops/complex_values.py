"""Making complex values, and taking them apart."""

import math

from jitserve_engines.compiler.lowering.elementary import arctan2
from jitserve_engines.compiler.lowering.operands import Complex
from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.graph import GraphBuilder, Tensor


@lowers("as_complex")
def as_complex(g: GraphBuilder, x: Tensor) -> Complex:
    return Complex(g.op("Gather", x, 0, axis=-1), g.op("Gather", x, 1, axis=-1))


@lowers("as_real")
def as_real(g: GraphBuilder, x: Complex) -> Tensor:
    return g.op("Concat", *(g.op("Unsqueeze", part, [-1]) for part in (x.real, x.imag)), axis=-1)


@lowers("complex")
def complex_(g: GraphBuilder, real: Tensor, imag: Tensor) -> Complex:
    return Complex(g.op("Expand", real, g.shape(imag)), g.op("Expand", imag, g.shape(real)))


@lowers("real")
def real(g: GraphBuilder, x: Tensor | Complex) -> Tensor:
    return x.real if isinstance(x, Complex) else x


@lowers("imag")
def imag(g: GraphBuilder, x: Complex) -> Tensor:
    return x.imag


@lowers("conj")
def conj(g: GraphBuilder, x: Tensor | Complex) -> Tensor | Complex:
    return Complex(x.real, -x.imag) if isinstance(x, Complex) else x


@lowers("angle")
def angle(g: GraphBuilder, x: Tensor | Complex, *, keeps_nan: bool = True) -> Tensor:
    if isinstance(x, Complex):
        return arctan2(g, x.imag, x.real)
    result = g.cast(x < 0, x.dtype) * math.pi
    return g.op("Where", g.op("IsNaN", x), x, result) if keeps_nan else result
