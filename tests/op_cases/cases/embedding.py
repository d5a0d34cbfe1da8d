import numpy as np
import paddle.nn.functional as F
from paddle import nn

from tests.op_cases.case import case, floats, ints, layer_case, raw_op

IDS, TABLE = np.int64([[0, 4, 2], [2, 1, 3]]), floats(5, 3)

CASES = {
    "layer": layer_case(
        lambda: nn.Embedding(5, 3, padding_idx=2),
        IDS,
        dynamic="all",
        more=((ints(1, 7, low=0, high=5),),),
        bad=[(np.int64([[0, wrong]]),) for wrong in (-1, -5, 5, 2**32, -(2**63))],
    ),
    "function": case(
        lambda ids, table: [
            F.embedding(ids, table),
            F.embedding(ids.astype("int32"), table, padding_idx=0, sparse=True),
            F.embedding(ids[0], table.astype("float64"), padding_idx=-1),
            F.embedding(ids[0, 1], table),
        ],
        IDS,
        TABLE,
        dynamic=[(0,), ()],
        bad=((IDS - 1, TABLE), (IDS + 1, TABLE)),
    ),
    "scaled_gradient": case(
        lambda ids, table: F.embedding(ids, table, padding_idx=1, scale_grad_by_freq=True),
        IDS,
        TABLE,
        dynamic=[(0,), ()],
        only="paddle3",
    ),
    "lookup_table": case(
        lambda ids, table: raw_op(
            "lookup_table", {"Ids": ids, "W": table}, {"Out": "float32"}, padding_idx=2
        ),
        IDS[..., None],
        TABLE,
        dynamic=[(0,), ()],
        only="paddle2",
        oracle="saved",
    ),
}
