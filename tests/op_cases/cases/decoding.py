import numpy as np
import paddle.nn.functional as F
from paddle.nn.functional.loss import edit_distance
from paddle.text import viterbi_decode

from tests.op_cases.case import case, floats, ints, raw_op

SAVED_BY_2 = {"only": "paddle2", "oracle": "saved"}
WORDS = ints(4, 6, low=0, high=3), ints(4, 5, low=0, high=3)


def crf(emissions, transitions, lengths, label):
    inputs = {"Emission": emissions, "Transition": transitions, "Length": lengths}
    variants = inputs, inputs | {"Label": label}
    return [raw_op("crf_decoding", each, {"ViterbiPath": "int64"}) for each in variants]


def ctc(labels, lengths):
    inputs = {"Input": labels, "InputLength": lengths}
    outputs = {"Output": "int64", "OutputLength": "int64"}
    return [
        raw_op("ctc_align", inputs, outputs, blank=0, merge_repeated=True, padding_value=-1),
        raw_op("ctc_align", inputs, outputs, blank=2, merge_repeated=False),
    ]


CASES = {
    "viterbi_decode": case(
        lambda *inputs: [viterbi_decode(*inputs, tagged) for tagged in (True, False)],
        floats(4, 6, 5),
        floats(5, 5),
        np.int64([5, 1, 3, 0]),
        dynamic=[(0, 1), (), (0,)],
        more=[
            (floats(1, 1, 5), floats(5, 5), np.int64([1])),
            (floats(3, 7, 5).round(), floats(5, 5).round(), np.int64([7, 7, 2])),
        ],
        bad=[(floats(1, 2, 5), floats(5, 5), np.int64([3]))],
    ),
    "crf_decoding": case(
        lambda *inputs: crf(*inputs),
        *(floats(3, 5, 4), floats(6, 4), np.int64([4, 1, 0]), ints(3, 5, low=0, high=4)),
        dynamic=[(0,), (), (0,), (0,)],
        **SAVED_BY_2,
    ),
    "gather_tree": case(
        lambda ids, parents: F.gather_tree(ids, parents),
        ints(5, 2, 3),
        ints(5, 2, 3, low=0, high=3),
        dynamic=(0, 1),
        more=[(ints(1, 1, 3), ints(1, 1, 3, low=0, high=3))],
        bad=[(ints(2, 1, 3), ints(2, 1, 3, low=3, high=5))],
    ),
    "edit_distance": case(
        lambda x, y, m, n: [edit_distance(x, y, each, None, m, n) for each in (True, False)],
        *WORDS,
        np.int64([6, 0, 3, 5]),
        np.int64([5, 2, 5, 1]),
        bad=[(*WORDS, np.int64([7, 0, 3, 5]), np.int64([5, 2, 5, 1]))],
        **SAVED_BY_2,
    ),
    "ctc_align": case(
        lambda *inputs: ctc(*inputs), WORDS[0], np.int64([[6], [0], [3], [5]]), **SAVED_BY_2
    ),
}
