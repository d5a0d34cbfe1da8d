import numpy as np
import paddle
from paddle import fft, signal

from tests.op_cases.case import DIALECT, case, floats, raw_op

NORMS = ("backward", "forward", "ortho")


def real_parts(*values):
    return [paddle.as_real(value) if paddle.is_complex(value) else value for value in values]


def parts(pairs, x):
    z = paddle.as_complex(pairs)
    made = paddle.complex(x, paddle.real(z))
    return real_parts(made, z.imag(), z.conj(), x.conj(), paddle.angle(z), paddle.angle(x))


def one_axis(x):
    z = paddle.complex(x, x * x)
    results = [transform(x, norm=norm) for transform in (fft.rfft, fft.ihfft) for norm in NORMS]
    for transform in (fft.fft, fft.ifft, fft.irfft, fft.hfft):
        results += [transform(z, norm=norm) for norm in NORMS]
    return real_parts(*results, fft.fft(x), fft.ifft(x), fft.fft(z, axis=0), fft.rfft(x, axis=0))


def resized(x):
    z = paddle.complex(x, x * x)
    results = [transform(z, n) for transform in (fft.fft, fft.irfft, fft.hfft) for n in (3, 4, 9)]
    return real_parts(*results, fft.rfft(x, 5), fft.rfft(x, 8), fft.irfft(z, 5, axis=1))


def several_axes(x):
    z = paddle.complex(x, x * x)
    return real_parts(
        *(transform(x, norm="ortho") for transform in (fft.fft2, fft.rfft2, fft.ihfft2, fft.ifftn)),
        *(transform(z) for transform in (fft.fftn, fft.ifft2, fft.irfft2, fft.hfftn)),
        fft.rfftn(x, axes=[2, 0]),
        fft.irfftn(z, axes=[2, 1], norm="ortho"),
        fft.irfft2(fft.rfft2(x), s=[3, 5]),
    )


def framed(x, line):
    return [
        signal.frame(x, 3, 2),
        signal.frame(x, 2, 1, axis=0),
        signal.frame(line, 4, 3),
        signal.frame(line, 4, 3, axis=0),
        *(signal.overlap_add(x, hop, axis) for hop in (1, 2) for axis in (0, -1)),
        *(signal.overlap_add(x[0], 2, axis) for axis in (0, -1)),
    ]


def windowed(x, window):
    """`signal.stft` cannot be saved with a window, so this calls its op."""
    if DIALECT == "paddle3":
        return paddle._C_ops.stft(x, window, 12, 3, False, True)
    options = {"n_fft": 12, "hop_length": 3, "normalized": False, "onesided": True}
    return raw_op("stft", {"X": x, "Window": window}, {"Out": "complex64"}, **options)[0]


def spectrograms(x, window):
    return real_parts(
        windowed(x, window),
        signal.stft(x, 16, 5, 12, center=False, normalized=True, onesided=False),
        signal.stft(x, 8, pad_mode="constant"),
        paddle.abs(windowed(x, window)) ** 2,
    )


CASES = {
    "complex_parts": case(
        lambda pairs, x: parts(pairs, x),
        np.float32([[[0, 0], [-1, 0], [0, -2]], [[3, 4], [-1, -1], [-2, 0.5]]]),
        np.float32([-1.5, 0, 2]),
    ),
    "fft_of_any_length": case(
        lambda x: one_axis(x),
        floats(3, 7),
        dynamic="all",
        more=[(floats(1, 8),), (floats(2, 2),)],
    ),
    "fft_of_fixed_length": case(lambda x: one_axis(x), floats(2, 6)),
    "fft_float64": case(
        lambda x: one_axis(x), floats(2, 5, dtype="float64"), rtol=1e-10, atol=1e-11
    ),
    "fft_resized": case(lambda x: resized(x), floats(2, 2, 6)),
    "fft_of_several_axes": case(lambda x: several_axes(x), floats(2, 3, 4)),
    "fft_long": case(
        lambda x, y: real_parts(
            fft.rfft(x), fft.rfft(y), fft.rfft(x[0]), paddle.angle(fft.rfft(x))
        ),
        floats(1, 400),
        floats(1, 1500),
        atol=1e-4,
    ),
    "fft_shifts": case(
        lambda x: [
            *real_parts(fft.fftshift(fft.fft2(x), [0, 1]), fft.ifftshift(x, [1])),
            x + fft.fftfreq(5, 0.5),
            x + fft.rfftfreq(8),
        ],
        floats(2, 5),
        dynamic=(),
        only="paddle2",
    ),
    "spectral_convolution": case(
        lambda x, w: fft.irfft(paddle.einsum("bik,iok->bok", fft.rfft(x), paddle.as_complex(w))),
        floats(2, 3, 6),
        floats(3, 2, 4, 2),
        dynamic=[(0,), ()],
        only="paddle3",
    ),
    "frames": case(
        lambda x, line: framed(x, line),
        floats(3, 2, 7),
        floats(11),
        more=[(floats(2, 2, 7), floats(4))],
        bad=[(floats(2, 2, 7), floats(3))],
    ),
    "stft": case(
        lambda x, window: spectrograms(x, window),
        floats(2, 30),
        floats(12, low=0.1),
        dynamic=[(0,), ()],
        oracle="saved",
    ),
    "stft_of_any_length": case(
        lambda x: real_parts(signal.stft(x, 12, 3)),
        floats(2, 30),
        dynamic="all",
        more=[(floats(1, 17),)],
    ),
    "istft": case(
        lambda x: signal.istft(paddle.as_complex(x), 12, 3),
        floats(2, 7, 5, 2),
        dynamic=(),
    ),
}
