import ml_dtypes
import numpy as np
import pytest

from jitserve_engines.tensors.comparing import deviation, is_close, scale_of


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", ml_dtypes.bfloat16])
def test_what_is_not_finite_matches_only_itself_and_sets_no_scale(dtype):
    expected = np.array([-2, np.inf, np.nan], dtype)
    assert scale_of(expected) == 2 and scale_of(expected[0, ...]) == 2
    assert is_close(np.array([-2.5, np.inf, np.nan], dtype), expected, 0, 0.5)
    for got in ([-3, np.inf, np.nan], [-2, -np.inf, np.nan], [-2, np.inf, 0]):
        assert not is_close(np.array(got, dtype), expected, 0, 0.5)


def test_no_tolerance_covers_another_integer_dtype_or_shape():
    assert not is_close(np.array([2**60]), np.array([2**60 + 1]), 1, 1)
    assert not is_close(np.ones(1, "f4"), np.ones(1, "f8"), 1, 1)
    assert not is_close(np.ones(1), np.ones(2), 1, 1)


def test_imaginary_parts_count():
    expected, got = np.array([1 + 0j]), np.array([1 + 1j])
    assert not is_close(got, expected, 0.1, 0.1)
    assert deviation([expected], [got]).largest == 1
