"""Ops that only Paddle 1.8 to 2.4 write, so that no stored op case can hold them."""

import numpy as np
import pytest

from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.compiler.lowering.lower import lower
from jitserve_engines.formats.legacy.spelling import LegacyOp, respell
from jitserve_engines.formats.legacy.spellings import all_spellings
from jitserve_engines.formats.program import Block, Program, Variable

X = np.arange(6, dtype="float32").reshape(2, 3)
ROW = X[1]
FIRST = {"axes": [0], "starts": [0], "ends": [1]}

# The op, its inputs, its attributes and its result.
OLD_OPS = [
    ("slice", {"Input": ROW}, {**FIRST, "decrease_axis": [0]}, ROW[:1]),
    ("squeeze2", {"X": X[:1, :1]}, {"axes": []}, X[0, :1]),
    ("arg_max", {"X": ROW}, {"axis": 0}, np.array([2])),
    ("size", {"Input": X}, {}, np.array([6])),
    ("unsqueeze", {"X": X}, {"axes": [1]}, X[:, None]),
    ("flatten", {"X": X}, {"axis": 0}, X.reshape(1, 6)),
    ("flip", {"X": X}, {"dims": [1]}, X[:, ::-1]),
    ("roll", {"X": X}, {"dims": [1], "shifts": [1]}, np.roll(X, 1, 1)),
    ("diag", {"Diagonal": ROW}, {}, np.diag(ROW)),
    ("expand_as", {"X": X[:1], "target_tensor": X}, {}, X[[0, 0]]),
    ("gather", {"X": X, "Index": np.array([[1]])}, {"overwrite": True}, X[1:]),
    ("one_hot", {"X": np.array([[2], [0]])}, {"depth": 3}, np.eye(3, dtype="float32")[[2, 0]]),
    (
        "one_hot",
        {"X": np.array([[7], [0]])},
        {"depth": 2, "dtype": 3, "allow_out_of_range": True},
        np.array([[0, 0], [1, 0]]),
    ),
    (
        "set_value",
        {"Input": ROW},
        {**FIRST, "dtype": 5, "shape": [1], "fp32_values": [9.0], "int32_values": []},
        np.array([9, 4, 5], "float32"),
    ),
]


@pytest.mark.parametrize(("name", "inputs", "attributes", "expected"), OLD_OPS)
def test_old_op_gives_its_result_in_the_declared_shape(name, inputs, attributes, expected):
    arguments = tuple(Variable(slot, array.dtype, array.shape) for slot, array in inputs.items())
    out = Variable("out", expected.dtype, expected.shape)
    slots = {variable.name: (variable,) for variable in arguments}
    ops = respell(LegacyOp(name, slots, {"Out": (out,)}, attributes), all_spellings().get(name))
    program = Program(tuple(inputs), ("out",), Block(arguments, tuple(ops), (out,)), {})

    engine = compile_model(lower("forward", program, {}))
    (result,) = engine.run([np.ascontiguousarray(array) for array in inputs.values()])

    np.testing.assert_array_equal(result, expected, strict=True)
