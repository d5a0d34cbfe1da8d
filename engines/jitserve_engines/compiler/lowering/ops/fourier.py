"""Complex values, Fourier transforms, and the framing of signals."""

import math
from collections.abc import Sequence

import numpy as np

from jitserve_engines.compiler.lowering.elementary import arctan2
from jitserve_engines.compiler.lowering.moving import moves
from jitserve_engines.compiler.lowering.operands import Complex
from jitserve_engines.compiler.lowering.ops.sampling import add_at
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import swap_last_axes
from jitserve_engines.graph import GraphBuilder, Tensor

# Up to this length, a product with the transform's matrix beats onnxruntime's general algorithm.
_LONGEST_MATRIX = 1024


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


def _frames(g: GraphBuilder, x: Tensor, length: int, hop: int, axis: int) -> Tensor:
    """Replace `axis` with two: the frames, and the samples of each."""
    room = g.size(x, axis) - length
    starts = g.arange(room / hop + 1) * hop
    index = g.op("Unsqueeze", starts, [1]) + g.arange(length)
    index = g.require(index, room >= 0, f"a signal of at least {length} samples")
    return g.op("Gather", x, index, axis=axis)


@moves("frame")
def frame(
    g: GraphBuilder, x: Tensor, *, frame_length: int, hop_length: int, axis: int = -1
) -> Tensor:
    frames = _frames(g, x, frame_length, hop_length, axis)
    return frames if axis == 0 else swap_last_axes(g, frames)


@moves("overlap_add")
def overlap_add(g: GraphBuilder, x: Tensor, *, hop_length: int, axis: int = -1) -> Tensor:
    if axis == 0:
        return g.op("Transpose", overlap_add(g, g.op("Transpose", x), hop_length=hop_length))
    length, count = g.size(x, -2), g.size(x, -1)
    positions = g.op("Unsqueeze", g.arange(length), [1]) + g.arange(count) * hop_length
    samples = g.reshape(x, [g.shape(x, 0, -2), length * count])
    return add_at(g, samples, g.reshape(positions, [-1]), (count - 1) * hop_length + length)


@lowers("stft")
def stft(
    g: GraphBuilder,
    x: Tensor,
    window: Tensor,
    *,
    n_fft: int,
    hop_length: int,
    normalized: bool,
    onesided: bool,
) -> Complex:
    frames = (_frames(g, x, n_fft, hop_length, -1) * window).set_shape([x.shape[0], -1, n_fft])
    scaling = "ortho" if normalized else "backward"
    spectrum = fft_r2c(g, frames, axes=[-1], normalization=scaling, forward=True, onesided=onesided)
    return Complex(swap_last_axes(g, spectrum.real), swap_last_axes(g, spectrum.imag))
