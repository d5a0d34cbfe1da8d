"""A list that a loop built, as an output. Paddle's executor gives its items; they come stacked."""

import numpy as np
import paddle

from tests.op_cases.case import case, floats


def as_served(items, empty_shape, dtype="float32"):
    if not paddle.in_dynamic_mode():
        return items
    return paddle.stack(items) if items else paddle.zeros(empty_shape, dtype)


def multiples(x, n):
    items, total = [], x
    for _ in range(n):
        total = total + x
        items.append(total)
    return as_served(items, [0, 0, 4]), total


def signs(x, n):
    items = []
    for _ in range(n):
        x = x - 0.5
        items.append(x > 0)
    return as_served(items, [0, 0, 4], "bool")


def rows_above(x, n):
    items = []
    for _ in range(n):
        x = x - 1
        items.append(paddle.nonzero(x[:, 0] > 0))
    return as_served(items, [0, 0, 1], "int64")


def inputs(rows, steps):
    return floats(rows, 4), np.array(steps)


def column(*values):
    return np.float32(values)[:, None].repeat(4, 1), np.array(2)


COUNTED = {"dynamic": [(0,), ()], "more": [inputs(1, 1), inputs(3, 0)]}

CASES = {
    # Paddle 2 can save no such list but one of booleans.
    "beside_a_tensor": case(multiples, *inputs(2, 3), **COUNTED, only="paddle3"),
    "of_booleans": case(signs, *inputs(2, 3), **COUNTED),
    "of_sizes_that_vary": case(
        rows_above,
        *column(5, 0, 7),
        dynamic=[(0,), ()],
        bad=[column(5, 1.5), column(1.5, 0)],
        only="paddle3",
    ),
}
