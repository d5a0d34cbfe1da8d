"""Cutting a signal into overlapping frames, and what is computed from them."""

from jitserve_engines.compiler.lowering.moving import moves
from jitserve_engines.compiler.lowering.operands import Complex
from jitserve_engines.compiler.lowering.ops.fourier import fft_r2c
from jitserve_engines.compiler.lowering.placing import add_at
from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.compiler.lowering.sizes import swap_last_axes
from jitserve_engines.graph import GraphBuilder, Tensor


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
