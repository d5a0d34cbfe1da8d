"""The random layers accept any valid order of equal entries, and nothing else."""

import numpy as np
import pytest

from tests.differential.ties import without_ties, write_ties
from tests.layers import assert_matches

ENTRIES = np.float32([[5, 7, 7, 1]])


def check(folder, positions, dtype="int64"):
    write_ties(folder, [[0, 1, -1]])
    answers = np.array([positions], dtype), np.int64([[1, 2, 0]])
    assert_matches(*(without_ties([each, ENTRIES], folder) for each in answers))


def test_another_order_of_equal_entries_passes(tmp_path):
    check(tmp_path, [2, 1, 0])


@pytest.mark.parametrize(
    "wrong",
    [([1, 1, 0],), ([1, 2, 3],), ([1, 0, 2],), ([1, -2, 0],), ([1, 2],), ([1, 2, 0], "int32")],
)
def test_an_invalid_answer_fails(tmp_path, wrong):
    with pytest.raises(AssertionError):
        check(tmp_path, *wrong)
