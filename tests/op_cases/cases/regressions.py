"""The smallest case of each fault that `make differential` or a whole model has shown."""

import paddle
import paddle.nn.functional as F

from tests.op_cases.case import case, floats


def assign_to_nothing(x):
    y = paddle.zeros_like(x)
    y[:, :-1] = x * 2
    return y, x.expand([2, 1]) + 1


CASES = {
    "expansion_to_an_empty_region": case(
        assign_to_nothing, floats(2, 1), dynamic=(), only="paddle3"
    ),
    "heaviside_of_fewer_axes": case(
        lambda x, y: paddle.heaviside(x, y), floats(3), floats(2, 3), only="paddle3"
    ),
    "activations_of_a_scalar": case(
        lambda x, y, z: [
            0.5 * x * (1 + paddle.tanh(0.7978845608 * (x + 0.044715 * x**3))),
            0.5 * y * (1 + paddle.erf(y / 2**0.5)),
            z * F.sigmoid(1.702 * z),
            F.gelu(z + 1, approximate=True),
            F.gelu(z + 2),
        ],
        *(floats(seed=seed) for seed in range(3)),
    ),
    "mean_of_an_empty_dynamic_axis": case(
        lambda x: [x[:, 1:].mean(1), x[:, 1:].mean([-2, -1], keepdim=True)],
        floats(2, 3, 2),
        dynamic=(0, 1),
        more=((floats(2, 1, 2),),),
        only="paddle3",
    ),
}
