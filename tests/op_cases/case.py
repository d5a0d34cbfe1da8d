"""How an op case is written. Needs Paddle: see generate.py."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import paddle

DIALECT = f"paddle{paddle.__version__[0]}"
RELEASE = tuple(int(part) for part in paddle.__version__.split(".")[:2])


def _writer():
    """The dialect for the two releases that store all cases, and more for the others."""
    if RELEASE > (2, 6) and not paddle.framework.use_pir_api():
        return "paddle{}.{}-pdmodel".format(*RELEASE)
    return DIALECT if RELEASE in ((2, 6), (3, 3)) else "paddle{}.{}".format(*RELEASE)


WRITER = _writer()


@dataclass(frozen=True)
class Case:
    """`function` is saved with `paddle.jit.save` and may return several tensors.

    A lambda is traced as it is. A `def` goes through Paddle's conversion of `if` and `while`.
    """

    function: Callable
    inputs: tuple
    builds_layer: bool = False
    """Whether `function()` makes a Layer, which then gets random weights."""
    random_weights: bool = True
    """False keeps the weights that `function()` gave its Layer."""
    dynamic: object = (0,)
    """The axes whose sizes are not saved: "all", a tuple, or a list with one of those an input."""
    more: tuple = ()
    """Further tuples of inputs for the same saved program."""
    bad: tuple = ()
    """Tuples of inputs that must raise `InputError`."""
    only: str | None = None
    """The one dialect that can save it: "paddle2" or "paddle3"."""
    oracle: str = "eager"
    """Or "saved", to run the saved program, where an op has no eager form."""
    rewrite: Callable | None = None
    """Given the saved prefix, replaces the files, as a quantisation tool does."""
    refused: str | None = None
    """Part of the message with which loading must fail."""
    rtol: float = 1e-4
    atol: float = 1e-5


def case(function, *inputs, **options):
    return Case(function, inputs, **options)


def layer_case(build, *inputs, **options):
    return Case(build, inputs, builds_layer=True, **options)


def _rng(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def floats(*shape, low=-2.0, high=2.0, dtype="float32", seed=0):
    """The same arguments give the same values, so vary `seed` for a second operand."""
    return np.asarray(_rng(shape, seed).uniform(low, high, shape)).astype(dtype)


def ints(*shape, low=-9, high=10, dtype="int64", seed=0):
    return np.asarray(_rng(shape, seed).integers(low, high, shape)).astype(dtype)


def bools(*shape, seed=0):
    return np.asarray(_rng(shape, seed).random(shape) < 0.5)


def raw_op(name, inputs, outputs, **attributes):
    """Append a legacy op that today's API no longer writes.

    `outputs` maps slots to dtypes. Use it with `only="paddle2", oracle="saved"`.
    """
    helper = paddle.base.layer_helper.LayerHelper(name)
    made = {slot: helper.create_variable_for_type_inference(kind) for slot, kind in outputs.items()}
    helper.append_op(type=name, inputs=inputs, outputs=made, attrs=attributes)
    return list(made.values())


def op_without_kernel(name, inputs, output, like, **attributes):
    """Append a legacy op that this Paddle can neither check nor run, such as one for GPUs.

    Its `output` slot is declared to be `like` a tensor. The case must compute the expected result
    with other ops when `paddle.in_dynamic_mode()`.
    """
    block = paddle.static.default_main_program().current_block()
    result = paddle.assign(like)
    op = block.ops[-1].desc
    op.set_type(name)
    op.remove_input("X")
    op.remove_output("Out")
    op.set_output(output, [result.name])
    for slot, tensor in inputs.items():
        op.set_input(slot, [tensor.name])
    for key, value in attributes.items():
        op._set_attr(key, value)
    return result
