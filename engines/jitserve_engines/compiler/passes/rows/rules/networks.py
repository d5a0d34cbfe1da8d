"""Rules for the layers of neural networks, and for classical models."""

from collections.abc import Sequence

from jitserve_engines.compiler.passes.rows.facts import (
    Fact,
    Label,
    Labelled,
    along,
    combine,
    within,
)
from jitserve_engines.compiler.passes.rows.sizes import ONE, Mixes, Size, derived, unknown
from jitserve_engines.compiler.passes.rows.step import Step, rule


def _per_sample(x: Fact, sizes: Sequence[Size]) -> Fact:
    """The result of an op that keeps axis 0 apart, with its other sizes."""
    return combine([(x, range(x.rank))], [0, *sizes])


def _window_counts(step: Step, kernel: Sequence[int], *, least: int) -> list[Size]:
    """The spatial sizes of a convolution's or a pooling's result."""
    rank = len(kernel)
    strides, dilations = (step.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = step.attribute("pads") or [0] * 2 * rank
    mode, rounds_up = step.attribute("auto_pad", "NOTSET"), step.attribute("ceil_mode", 0)
    counts = []
    for n, size in enumerate(step[0].shape[2:]):
        if size.counts_rows:
            raise Mixes("works across rows")
        slack = pads[n] + pads[rank + n] - (kernel[n] - 1) * dilations[n] - 1
        if mode != "NOTSET" or rounds_up:
            counts.append(unknown(least))
        elif size.number is not None and size.factor + slack >= 0:
            counts.append(Size((size.factor + slack) // strides[n] + 1))
        elif (slack, strides[n]) == (-1, 1):
            counts.append(size)
        else:
            is_full = least or size.least + slack >= 0
            counts.append(derived("windows", size, slack, strides[n], least=int(is_full)))
    return counts


@rule("Conv", "ConvInteger", "QLinearConv")
def conv(step: Step) -> Fact:
    filters, _, *kernel = step.peek()[3 if step.kind == "QLinearConv" else 1].shape
    if any(size.number is None for size in kernel):
        return _per_sample(step[0], [filters, *(unknown() for _ in kernel)])
    counts = _window_counts(step, [size.factor for size in kernel], least=1)
    return _per_sample(step[0], [filters, *counts])


@rule("ConvTranspose")
def conv_transpose(step: Step) -> Fact:
    _, filters, *kernel = step.peek()[1].shape
    rank = len(kernel)
    sizes = [unknown(1) for _ in kernel]
    if step.attribute("auto_pad", "NOTSET") == "NOTSET" and not step.attribute("output_shape"):
        strides, dilations = (step.attribute(key) or [1] * rank for key in ("strides", "dilations"))
        pads, extra = (step.attribute(key) or [0] * 2 * rank for key in ("pads", "output_padding"))
        for n, size in enumerate(step[0].shape[2:]):
            rest = 1 + extra[n] - strides[n] - dilations[n] - pads[n] - pads[rank + n]
            exact = size * Size(strides[n]) + (kernel[n] * Size(dilations[n]) + Size(rest))
            sizes[n] = exact if exact.least >= 1 else sizes[n]
    return _per_sample(step[0], [filters * Size(step.attribute("group", 1)), *sizes])


@rule("AveragePool", "LpPool", "MaxPool")
def pool(step: Step) -> Fact:
    if step.uses_result(1):
        raise Mixes("gives positions that count the rows before them")
    counts = _window_counts(step, step.attribute("kernel_shape"), least=0)
    return along(step[0], dict(enumerate(counts, 2)))


@rule("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def global_pool(step: Step) -> Fact:
    return along(step[0], dict.fromkeys(range(2, step[0].rank), ONE))


@rule("BatchNormalization")
def batch_norm(step: Step) -> Fact:
    if step.attribute("training_mode") or len(step.node.outputs) > 1:
        raise Mixes("takes its statistics from all rows")
    return sample_norm(step)


@rule("GroupNormalization", "InstanceNormalization", "LRN")
def sample_norm(step: Step) -> Fact:
    return within(step[0], range(1, step[0].rank))


@rule("Resize", "Upsample")
def resize(step: Step) -> Fact:
    x = step[0]
    axes = [x.position(axis) for axis in step.attribute("axes") or range(x.rank)]
    if step.attribute("coordinate_transformation_mode", "").startswith("tf_"):
        raise Mixes("may shift the rows")
    if step.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Mixes("may scale the axis of the rows")
    # With fewer axes, it blends along all of them. A neighbour's weight is 0, but 0 * NaN is NaN.
    blends = step.attribute("mode", "nearest") != "nearest"
    if blends and x.axis is not None and (x.axis != 0 or x.rank < 4):
        raise Mixes("blends neighbouring rows")
    sizes = step.sizes(3) or _scaled_sizes(step, [x.shape[axis] for axis in axes])
    pairs = zip(axes, sizes, strict=True)
    changed = {axis: size for axis, size in pairs if size != x.shape[axis]}
    return along(x, {axis: n if n.least >= 0 else unknown() for axis, n in changed.items()})


def _scaled_sizes(step: Step, sizes: Sequence[Size]) -> list[Size]:
    scales = step.attribute("scales")
    if scales is None:
        scales = step.peek()[-1].constant
    if scales is None:
        return [unknown() for _ in sizes]
    return [
        size * Size(int(scale)) if scale == int(scale) else unknown()
        for size, scale in zip(sizes, scales, strict=True)
    ]


@rule("GridSample")
def grid_sample(step: Step) -> Fact:
    x, grid = step[0], step[1]
    points = [("point", n) for n in range(grid.rank - 2)]
    operands: list[Labelled] = [(x, range(x.rank)), (grid, [0, *points, "coordinate"])]
    return combine(operands, [0, 1, *points], broadcasts=False)


@rule("AffineGrid")
def affine_grid(step: Step) -> Fact:
    theta = step[0]
    samples, _, *sizes = step.sizes(1) or []
    if samples != theta.shape[0]:
        raise Mixes("works only for one number of rows")
    return _per_sample(theta, [*(n if n.least >= 0 else unknown() for n in sizes), theta.shape[1]])


@rule("GRU", "LSTM", "RNN")
def recurrent(step: Step) -> list[Fact]:
    x, is_batch_first = step[0], step.attribute("layout", 0)
    if x.axis not in (None, 0 if is_batch_first else 1):
        raise Mixes("steps through the rows as if they were time")
    directions = Size(2 if step.attribute("direction") == "bidirectional" else 1)
    hidden = step.peek()[2].shape[-1]
    state = "bdh" if is_batch_first else "dbh"
    operands: list[Labelled] = [(x, "btc" if is_batch_first else "tbc")]
    for position, labels in ((4, "b"), (5, state), (6, state)):
        if (fact := step.optional(position)) is not None:
            operands.append((fact, labels))
    last: list[Label] = ["b", directions, hidden] if is_batch_first else [directions, "b", hidden]
    every = [*last[:1], "t", *last[1:]] if is_batch_first else ["t", *last]
    return [combine(operands, labels, broadcasts=False) for labels in (every, last, last)]


@rule("ai.onnx.ml.Binarizer", "ai.onnx.ml.Imputer", "ai.onnx.ml.Normalizer", "ai.onnx.ml.Scaler")
def feature_transform(step: Step) -> Fact:
    return within(_table(step), [1])


@rule("ai.onnx.ml.LinearRegressor", "ai.onnx.ml.TreeEnsembleRegressor")
def regressor(step: Step) -> Fact:
    return _per_sample(_table(step), [unknown()])


@rule("ai.onnx.ml.LinearClassifier", "ai.onnx.ml.TreeEnsembleClassifier")
def classifier(step: Step) -> list[Fact]:
    return [_per_sample(_table(step), []), regressor(step)]


def _table(step: Step) -> Fact:
    if step[0].rank != 2:
        raise Mixes("does not get a table with a row for each sample")
    return step[0]
