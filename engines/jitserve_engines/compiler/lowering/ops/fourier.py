"""Fourier transforms."""

import math
from collections.abc import Sequence

import numpy as np

from jitserve_engines.compiler.lowering.operands import Complex
from jitserve_engines.compiler.lowering.ops.complex_values import as_complex, as_real
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.graph import GraphBuilder, Tensor

# Up to this length, a product with the transform's matrix beats onnxruntime's general algorithm.
_LONGEST_MATRIX = 1024


@lowers("fft_c2c")
def fft_c2c(
    g: GraphBuilder, x: Complex, *, axes: Sequence[int], normalization: str, forward: bool
) -> Complex:
    lengths = [g.size(x.real, axis) for axis in axes]
    for axis in axes:
        x = _transform(g, x, axis, forward)
    return _normalize(g, x, lengths, normalization, forward)


@lowers("fft_r2c")
def fft_r2c(
    g: GraphBuilder,
    x: Tensor,
    *,
    axes: Sequence[int],
    normalization: str,
    forward: bool,
    onesided: bool,
) -> Complex:
    spectrum = _transform_real(g, x, axes[-1], onesided)
    if not forward:
        spectrum = Complex(spectrum.real, -spectrum.imag)
    for axis in axes[:-1]:
        spectrum = _transform(g, spectrum, axis, forward)
    return _normalize(g, spectrum, [g.size(x, axis) for axis in axes], normalization, forward)


@lowers("fft_c2r")
def fft_c2r(
    g: GraphBuilder,
    x: Complex,
    *,
    axes: Sequence[int],
    normalization: str,
    forward: bool,
    last_dim_size: int = 0,
) -> Tensor:
    *others, last = axes
    for axis in others:
        x = _transform(g, x, axis, forward)
    length = g.constant(last_dim_size) if last_dim_size else (g.size(x.real, last) - 1) * 2
    steps = g.arange(length if length.constant is None else int(length.constant))
    # The missing half of the spectrum mirrors the given one, conjugated.
    mirrored = g.op("Min", steps, length - steps)
    signs = g.cast(g.op("Sign", length - steps * 2), x.real.dtype)
    signs = g.reshape(signs, [-1] + [1] * (x.real.rank - 1 - last % x.real.rank))
    parts = [g.op("Gather", part, mirrored, axis=last) for part in (x.real, x.imag)]
    signal = _transform(g, Complex(parts[0], parts[1] * signs), last, forward)
    lengths = [*(g.size(x.real, axis) for axis in others), length]
    return _normalize(g, signal, lengths, normalization, forward).real


def _is_power_of_two(length: int) -> bool:
    return length > 0 and length & (length - 1) == 0


def _dft(g: GraphBuilder, pairs: Tensor, axis: int) -> Complex:
    axis %= pairs.rank - 1
    # In float32, onnxruntime is off by 1e-3 at length 1000, unless the length is a power of two.
    precise = pairs if _is_power_of_two(pairs.shape[axis]) else g.cast(pairs, "float64")
    # It also wants a batch axis in front.
    spectrum = g.op("DFT", g.op("Unsqueeze", precise, [0]), None, g.constant(axis + 1))
    spectrum = g.op("Squeeze", spectrum, [0]).set_shape([*pairs.shape[:-1], 2])
    return as_complex(g, g.cast(spectrum, pairs.dtype))


def _transform(g: GraphBuilder, x: Complex, axis: int, forward: bool) -> Complex:
    """Along one axis, unscaled. Swapping the parts before and after reverses the direction."""
    if forward:
        return _dft(g, as_real(g, x), axis)
    swapped = _dft(g, as_real(g, Complex(x.imag, x.real)), axis)
    return Complex(swapped.imag, swapped.real)


def _transform_real(g: GraphBuilder, x: Tensor, axis: int, onesided: bool) -> Complex:
    length = x.shape[axis]
    is_last = axis % x.rank == x.rank - 1
    if is_last and 0 < length <= _LONGEST_MATRIX and not _is_power_of_two(length):
        turns = np.outer(range(length), range(length // 2 + 1 if onesided else length)) % length
        waves = np.exp(-2j * np.pi * turns / length)
        spectrum = Complex(x @ waves.real, x @ waves.imag)
    else:
        spectrum = _dft(g, g.op("Unsqueeze", x, [-1]), axis)
        if onesided:
            half = g.sizes([g.size(x, axis) / 2 + 1])
            parts = spectrum.real, spectrum.imag
            spectrum = Complex(*(g.op("Slice", part, [0], half, [axis]) for part in parts))
    # These bins are real. Rounding noise there would turn an angle of pi into -pi.
    bins = g.arange(g.size(spectrum.real, axis))
    is_real = g.op("Equal", bins, 0) | g.op("Equal", bins * 2, g.size(x, axis))
    is_real = g.reshape(is_real, [-1] + [1] * (x.rank - 1 - axis % x.rank))
    return Complex(spectrum.real, g.op("Where", is_real, 0, spectrum.imag))


def _normalize(
    g: GraphBuilder, x: Complex, lengths: Sequence[Tensor], normalization: str, forward: bool
) -> Complex:
    if normalization not in ("forward", "backward", "ortho"):
        raise Refusal(f"normalization '{normalization}' is not supported")
    if normalization == ("backward" if forward else "forward"):
        return x
    count = g.cast(math.prod(lengths[1:], start=lengths[0]), x.real.dtype)
    divisor = g.op("Sqrt", count) if normalization == "ortho" else count
    return Complex(x.real / divisor, x.imag / divisor)
