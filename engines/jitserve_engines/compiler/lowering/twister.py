"""The numbers of an op that was saved with a seed of its own, as Paddle makes them on a CPU.

Such an op starts a new 64-bit Mersenne Twister at every call, so it is not random at all. The
distributions are those of GNU's C++ library, which Paddle is built with on Linux.
"""

import numpy as np

from jitserve_engines.compiler.lowering.sizes import cut
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import Array, DType

_HALF = 156  # Of the state. This many new words do not depend on each other.
_LOW_BITS = 2**31 - 1
_TWIST = 0xB5026F5AA96619E9
_TEMPERING = (
    ("RIGHT", 29, 0x5555555555555555),
    ("LEFT", 17, 0x71D67FFFEDA60000),
    ("LEFT", 37, 0xFFF7EEE000000000),
    ("RIGHT", 43, 2**64 - 1),
)


def uniform(g: GraphBuilder, seed: int, count: Tensor, dtype: DType) -> Tensor:
    """A vector of the first `count` numbers, from 0 to below 1."""
    numbers = g.cast(_words(g, seed, count), dtype) * 2.0**-64
    return g.op("Min", numbers, np.nextafter(dtype.type(1), dtype.type(0)))


def normal(g: GraphBuilder, seed: int, count: Tensor, dtype: DType) -> Tensor:
    """By the polar method: each point that falls in the unit circle gives two numbers."""
    points = count * 2 / 3 + 1000  # Over 20 standard deviations more than are needed.
    pairs = g.reshape(uniform(g, seed, points * 2, dtype) * 2 - 1, [-1, 2])
    squares = g.op("ReduceSum", pairs * pairs, [1])
    factors = g.op("Sqrt", g.op("Log", squares) * -2 / squares)
    scaled = g.op("Gather", pairs, [1, 0], axis=1) * factors
    inside = g.reshape((squares > 0) & (squares <= 1), [-1])
    return cut(g, g.reshape(g.op("Compress", scaled, inside, axis=0), [-1]), 0, 0, count)


def _words(g: GraphBuilder, seed: int, count: Tensor) -> Tensor:
    def twist(_: Tensor, older: Tensor, newer: Tensor) -> list[Tensor]:
        following = g.op("Concat", cut(g, older, 0, 1), cut(g, newer, 0, 0, 1), axis=0)
        high = g.op("BitwiseAnd", older, 2**64 - 1 - _LOW_BITS)
        joined = high + g.op("BitwiseAnd", following, _LOW_BITS)
        shifted = g.op("BitShift", joined, 1, direction="RIGHT")
        twisted = g.op("BitwiseXor", shifted, g.op("BitwiseAnd", joined, 1) * _TWIST)
        newest = g.op("BitwiseXor", newer, twisted)
        return [newer, newest, newest]

    halves = [g.constant(half) for half in _first_state(seed).reshape(2, _HALF)]
    words = cut(g, g.reshape(g.loop(count / _HALF + 1, halves, twist)[-1], [-1]), 0, 0, count)
    for direction, bits, mask in _TEMPERING:
        shifted = g.op("BitShift", words, bits, direction=direction)
        words = g.op("BitwiseXor", words, g.op("BitwiseAnd", shifted, mask))
    return words


def _first_state(seed: int) -> Array:
    words = [seed % 2**64]
    for n in range(1, 2 * _HALF):
        words.append((6364136223846793005 * (words[-1] ^ words[-1] >> 62) + n) % 2**64)
    return np.array(words, np.uint64)
