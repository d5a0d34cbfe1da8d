"""Files from before Paddle 2.5 expect results that today's Paddle no longer gives."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from jitserve_engines.compiler.lowering.lower import lower
from jitserve_engines.formats.legacy.spelling import LegacyOp, respell
from jitserve_engines.formats.legacy.spellings import all_spellings
from jitserve_engines.formats.program import Block, Program, Variable

FLOATS = np.array([[1, 2, 3], [4, 5, 6]], "float32")


@pytest.mark.parametrize(
    ("name", "slots", "attributes", "x", "expected"),
    [
        ("mean", "X", {}, FLOATS, np.array([3.5], "float32")),
        ("reduce_max", "X", {"dim": [0], "reduce_all": True}, FLOATS, np.array([6], "float32")),
        ("reduce_sum", "X", {"dim": [1]}, FLOATS.astype("int32"), np.array([6, 15], "int32")),
        ("dot", "XY", {}, FLOATS, np.array([[14], [77]], "float32")),
        ("matmul", "XY", {"alpha": 0.5, "head_number": 1}, FLOATS[0], np.array([7], "float32")),
        ("isfinite", "X", {}, FLOATS, np.array([True])),
    ],
)
def test_result_has_the_type_that_the_file_declares(name, slots, attributes, x, expected):
    given = Variable("x", x.dtype, x.shape)
    out = Variable("out", expected.dtype, expected.shape)
    op = LegacyOp(name, dict.fromkeys(slots, (given,)), {"Out": (out,)}, attributes)
    body = Block((given,), tuple(respell(op, all_spellings()[name])), (out,))
    model = lower("forward", Program(("x",), ("out",), body, {}), {})
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString())
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], expected, strict=True)
