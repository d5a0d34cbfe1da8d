"""Chooses the integers that stand for a product's data and weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jitserve_engines.tensors.signature import Array
from jitserve_engines.tools.int8.calibration import Channels
from jitserve_engines.tools.int8.products import Product

# Without VNNI, x86 adds pairs of products in int16, which weights of 8 full bits would overflow.
_LARGEST_WEIGHT = 64
_LARGEST_BIAS = 2**30
_STEPS = 255
_HEADROOM = 1.1  # For values beyond those of the samples.
_QUIETEST = 1 / 256  # A channel that was quiet in the samples may not be so later.
_STRENGTHS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
_DAMPING = 0.1  # How far to distrust the samples' correlations.
_BLOCK = 64
_WIDEST = 1024
_WORTH_A_PASS = 0.6  # Gains cost a pass over the data, so they must leave at most this much noise.


@dataclass(frozen=True)
class Grid:
    """A tensor is multiplied by `gains`, if any, and then rounded to uint8."""

    step: float
    zero: int
    gains: Array | None = None


@dataclass(frozen=True)
class Weights:
    integers: Array
    steps: Array
    """One for each output channel, or one for all."""
    bias: Array | None


def plain_grid(low: Array, high: Array, gains: Array | None = None) -> Grid:
    scale = _HEADROOM if gains is None else _HEADROOM * gains
    lowest, highest = float((low * scale).min()), float((high * scale).max())
    step = max((highest - lowest) / _STEPS, 1e-20)
    return Grid(step, round(-lowest / step), gains)


def balanced_grid(data: Channels, readers: Sequence[Product]) -> Grid:
    """One step serves all channels, so a few loud ones would drown the rest. Gains even them out,
    and the weights are divided by the same, as far as that lessens the noise of both together."""
    weight = np.concatenate([np.abs(each.weight).max(1) for each in readers], axis=1)
    loudness, reach = (
        np.maximum(each, each.max() * _QUIETEST + 1e-20)
        for each in (np.maximum(data.high, -data.low), weight.max(1))
    )
    power, variance = np.square(weight, dtype=float).sum(1), data.variance

    def noise(grid: Grid) -> float:
        gains = np.ones(len(weight)) if grid.gains is None else grid.gains
        steps = (weight / gains[:, None]).max(0) / _LARGEST_WEIGHT
        of_data = grid.step**2 * (power / gains**2).sum()
        return float(of_data + (variance * gains**2).sum() * (steps**2).sum())

    choices = (reach ** (1 - strength) / loudness**strength for strength in _STRENGTHS)
    grids = (plain_grid(data.low, data.high, _about_one(gains)) for gains in choices)
    best, plain = min(grids, key=noise), plain_grid(data.low, data.high)
    return best if noise(best) < _WORTH_A_PASS * noise(plain) else plain


def _about_one(gains: Array) -> Array:
    return np.asarray(gains / np.median(gains), np.float32)


def rounded_weights(product: Product, data: Channels, grid: Grid, by_channel: bool) -> Weights:
    """The bias, if there is one, makes up for what rounding adds on average."""
    gains = np.ones_like(data.mean, np.float32) if grid.gains is None else grid.gains
    weight, bias = product.weight / gains[:, None, None], product.bias
    steps = np.maximum(np.abs(weight).max((0, 1)) / _LARGEST_WEIGHT, 1e-15)
    if bias is not None and not product.is_matrix:  # It becomes int32.
        steps = np.maximum(steps, np.abs(bias) / (grid.step * _LARGEST_BIAS))
    steps = steps if by_channel else np.array(steps.max())
    rows = (np.concatenate(data.kept) - (0 if bias is None else data.mean)) * gains
    integers = _round_together(weight / steps, rows.astype(np.float32))
    if bias is not None:
        bias = bias - np.einsum("c,cto->o", data.mean * gains, integers * steps - weight)
        bias = bias.astype(np.float32)
    return Weights(integers.astype(np.int8), steps.astype(np.float32), bias)


def _round_together(weight: Array, rows: Array) -> Array:
    """Rounds one input channel after another, and lets those that vary with it in `rows` make up
    for its error. This is the method of GPTQ, in groups of channels to bound its cost."""
    result = np.empty_like(weight)
    loudest_first = np.argsort(-np.square(rows).sum(0), kind="stable")
    for group in np.array_split(loudest_first, -(-len(weight) // _WIDEST)):
        left, shares = weight[group].reshape(len(group), -1), _shares(rows[:, group])
        errors = np.empty_like(left)
        for start in range(0, len(group), _BLOCK):
            block = slice(start, start + _BLOCK)
            left[block] -= shares[:start, block].T @ errors[:start]
            for n in range(len(group))[block]:
                wanted = left[n] - shares[start:n, n] @ errors[start:n]
                left[n] = wanted.round().clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
                errors[n] = wanted - left[n]
        result[group] = left.reshape(len(group), *weight.shape[1:])
    return result


def _shares(rows: Array) -> Array:
    """How much of each channel's error goes to each later one."""
    moments = rows.T.astype(float) @ rows
    own = moments.diagonal()
    # Fewer rows than channels show correlations that are not there.
    doubt = max(_DAMPING, len(own) / len(rows))
    damped = moments + np.diag(doubt * (own + 0.1 * own.mean()) + 1e-30)
    factor = np.linalg.cholesky(np.linalg.inv(damped)).T
    return np.asarray(factor / factor.diagonal()[:, None], np.float32)
