"""Reads runs of ops that only scale and shift each channel by constants."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, free_producer, sole_user
from jitserve_engines.graph.reading import attribute, constant_of, kind_of, stored_tensor
from jitserve_engines.tensors.signature import Array

KINDS = ("Add", "BatchNormalization", "Div", "Mul", "Sub")

LARGEST_SHIFT = 1024
"""Shifting after a scale or a sum, and not before, loses about 2**-24 of the shift to rounding.

That must stay within tolerance where the shift cancels most of the value, as when centring dates.
"""

_LONGEST_RUN = 16
_LOST_SHARE = 1e-4
_SATURATING = ("Clip", "Erf", "Exp", "HardSigmoid", "Sigmoid", "Softmax", "Tanh")


@dataclass(frozen=True)
class Channels:
    """Where a tensor has its channels. `rank` may be a lower bound if `axis` is -1."""

    rank: int
    axis: int
    count: int


@dataclass(frozen=True)
class Affine:
    """`result = x * scale + shift`, with a float64 for each channel."""

    x: ir.Value
    result: ir.Value
    scale: Array
    shift: Array

    def then(self, later: "Affine") -> "Affine":
        shift = self.shift * later.scale + later.shift
        return Affine(self.x, later.result, self.scale * later.scale, shift)

    def swallows(self, later: "Affine") -> bool:
        """Whether one shift would round the later one away, as the epsilon of `1 - p + 1e-9`."""
        is_lost = abs(later.shift) <= _LOST_SHARE * abs(self.shift * later.scale)
        return bool(later.shift.any() and is_lost.all())


def run_after(x: ir.Value, channels: Channels) -> Affine | None:
    """The longest run that starts at `x`, if nothing else reads `x` or the values between."""
    run, value = None, x
    for _ in range(_LONGEST_RUN):
        user = sole_user(value, *KINDS)
        if user is None or (step := _read(user, channels)) is None or step.x is not value:
            break
        if run and run.swallows(step):
            break
        run = run.then(step) if run else step
        value = run.result
    return run


def run_before(editor: Editor, result: ir.Value, axis: int) -> Affine | None:
    """The longest run that ends in `result`, if nothing else reads the values between."""
    run, value = None, result
    shape = editor.shape(result)
    if shape is None or len(shape) < 2 or (count := shape[axis]) is None:
        return None
    for _ in range(_LONGEST_RUN):
        node = free_producer(value, *KINDS)
        step = _read(node, Channels(len(shape), axis, count)) if node else None
        if step is None or (run and (not sole_user(value) or step.swallows(run))):
            break
        before = editor.shape(step.x)
        if before is None or len(before) != len(shape) or before[axis] != count:
            break  # The constant may broadcast it.
        run = step.then(run) if run else step
        value = run.x
    if run and run.shift.any() and free_producer(run.x, *_SATURATING):
        return None  # As in `1 - p`, the shift may cancel exactly what these saturate at.
    return run


def _read(node: ir.Node, channels: Channels) -> Affine | None:
    if len(node.outputs) != 1 or None in node.inputs:
        return None
    if kind_of(node) == "BatchNormalization":
        return _read_batch_norm(node, channels)
    if len(node.inputs) != 2:
        return None
    is_first = stored_tensor(node.inputs[0]) is None
    x, constant = node.inputs if is_first else node.inputs[::-1]
    if x is None or (c := _per_channel(constant, channels)) is None:
        return None
    ones, zeros = np.ones_like(c), np.zeros_like(c)
    forms = {
        "Add": (ones, c),
        "Mul": (c, zeros),
        "Sub": (ones, -c) if is_first else (-ones, c),
        "Div": (1 / c, zeros) if is_first else None,
    }
    return _checked(x, node, *form) if (form := forms[node.op_type]) else None


def _read_batch_norm(node: ir.Node, channels: Channels) -> Affine | None:
    x, *parameters = node.inputs
    arrays = [constant_of(value, at_most=channels.count) for value in parameters]
    found = [a.astype("float64") for a in arrays if a is not None and a.shape == (channels.count,)]
    if x is None or len(found) != 4 or channels.axis != 1 or attribute(node, "training_mode"):
        return None
    gain, bias, mean, variance = found
    scale = gain / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    return _checked(x, node, scale, bias - mean * scale)


def _checked(x: ir.Value, node: ir.Node, scale: Array, shift: Array) -> Affine | None:
    """Extreme factors, such as a mask's infinity, do not survive being multiplied out."""
    is_moderate = (abs(scale) < 1e12).all() and (abs(shift) < 1e12).all()
    return Affine(x, node.outputs[0], scale, shift) if is_moderate else None


def _per_channel(value: ir.Value | None, channels: Channels) -> Array | None:
    array = constant_of(value, at_most=channels.count)
    if array is None or array.dtype != np.float32 or array.ndim > channels.rank:
        return None
    shape = (1,) * (channels.rank - array.ndim) + array.shape
    if array.size not in (1, channels.count) or shape[channels.axis] != array.size:
        return None
    return np.broadcast_to(array.astype("float64").ravel(), channels.count)
