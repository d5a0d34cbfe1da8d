"""`squeeze` and `unsqueeze` with axes that the caller gives."""

import numpy as np
import paddle

from tests.op_cases.case import case, floats

X = floats(2, 1, 3, 1)


def axes_case(function, x, good, bad):
    first, *more = ((x, np.array(axes)) for axes in good)
    wrong = [(x, np.array(axes)) for axes in bad]
    return case(function, *first, more=more, bad=wrong, dynamic=[(0,), ()])


CASES = {
    "unsqueeze": axes_case(
        lambda x, axes: paddle.unsqueeze(x, axes) * 2,
        floats(2, 3),
        good=[[0, 0], [2, 0], [-1, -1], [1, 3], [-3, 2]],
        bad=[[3, 0], [0, -5]],
    ),
    "unsqueeze_by_a_list": axes_case(
        lambda x, axis: paddle.unsqueeze(x, [0, axis]).sum(1),
        floats(2, 3),
        good=[[0], [2], [-1]],
        bad=[[4]],
    ),
    "squeeze": axes_case(
        lambda x, axes: paddle.squeeze(x, axes) * 2,
        X,
        good=[[1, 3], [-1, 2], [0, 2], [1, -3]],
        bad=[[4, 1], [1, -5]],
    ),
    "squeeze_where_the_rank_is_needed": axes_case(
        lambda x, axes: paddle.squeeze(x, axes).flatten(1, 2),
        X[None],
        good=[[0, 2], [-1, 0]],
        bad=[[0, 3]],
    ),
}
