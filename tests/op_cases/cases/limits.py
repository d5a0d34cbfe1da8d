"""Values for which an op has no answer, or none that ONNX can reach. The call must fail."""

import numpy as np
import paddle

from tests.op_cases.case import case, floats, ints

NAN = np.float32([1, np.nan])

CASES = {
    "extreme_of_nothing": case(
        lambda x, n: [x.max(1), n.min()],
        *(floats(2, 3), ints(2)),
        dynamic="all",
        bad=[(floats(2, 0), ints(2)), (floats(2, 3), ints(0))],
    ),
    "unique_of_nan": case(lambda x: paddle.unique(x), floats(2), bad=[(NAN,)]),
    "sign_of_nan": case(
        lambda x, y: paddle.copysign(x, y), NAN, floats(2), bad=[(floats(2), NAN)], only="paddle3"
    ),
    "large_products": case(
        lambda short, long, narrow: [short.prod(), long.prod(1), narrow.prod(1)],
        *(np.int64([3**20, 3**17]), np.full((1, 33), 3), np.full((1, 19), -3, "int32")),
        dynamic=[(), "all", "all"],
        bad=[
            (ints(2), np.full((1, 37), 3), ints(1, 2, dtype="int32")),
            (ints(2), ints(1, 2), np.full((1, 20), 3, "int32")),
        ],
    ),
    "large_powers": case(
        lambda x, y, z: [paddle.pow(x, y), paddle.pow(x, z)],
        *(np.int64([3, -7, 2**20 + 1, 2]), np.int64([35, 21, 1, -1]), np.array(3)),
    ),
}
