import ml_dtypes
import numpy as np
import pytest

from jitserve_engines.errors import InputError
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.signature import TensorSpec


def spec(dtype, shape=None):
    return TensorSpec("x", np.dtype(dtype), shape)


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("float32", [2, 0.1, float("inf")], [2, np.float32(0.1), float("inf")]),
        ("float32", np.array([0.1]), [np.float32(0.1)]),
        ("float32", [np.ones(1), np.zeros(1)], [[1], [0]]),
        ("float32", [10**30], [np.float32(1e30)]),
        ("float32", np.ones(1, ">f4"), [1]),
        (ml_dtypes.bfloat16, [1.001], [1]),
        ("int32", 2.0, 2),
        ("int64", [2**53 + 1, 2.0, np.int8(3)], [2**53 + 1, 2, 3]),
        ("uint64", [2**64 - 1, 0], [2**64 - 1, 0]),
        ("int8", np.array([-128, 127]), [-128, 127]),
        ("bool", [True, 0, 1], [True, False, True]),
        (object, np.array(["a", "数"]), ["a", "数"]),
        (object, [b"a", "b"], [b"a", "b"]),
    ],
)
def test_values_that_do_not_change_are_accepted(dtype, value, expected):
    array = fit(spec(dtype), value)
    assert (array.dtype, array.tolist()) == (np.dtype(dtype), expected)


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("int32", [[1, 2], [1.7, 3]], r"1\.7 at \[1, 0\], expected a whole number"),
        ("int32", np.array([0, 2**40]), r"1099511627776 at \[1\]"),
        ("int64", np.array([2.0**63]), "expected a whole number"),
        ("int64", [2**63], "9223372036854775808"),
        ("int64", [1, float("nan")], r"nan at \[1\]"),
        ("uint8", [-1], "from 0 to 255"),
        ("float32", [1e60], r"1e\+60 at \[0\], expected a number within the range of float32"),
        ("float16", np.array([70000]), "70000"),
        (ml_dtypes.bfloat16, [1e60], "bfloat16"),
        ("float32", [10**5000], "an integer of 16610 bits"),
        ("float32", [1.0, True], r"True at \[1\]"),
        ("float32", np.array([1j]), "1j"),
        ("float32", [1.0, None], r"None at \[1\]"),
        ("float32", ["1.5"], "'1.5'"),
        ("float32", {"a": 1}, "expected a number"),
        ("float32", [[1, 2], [3]], "ragged"),
        ("float32", [np.ones((2, 2)), np.ones((2, 3))], "not a rectangular array"),
        ("bool", [2], "true or false"),
        (object, ["a", 1], r"1 at \[1\], expected a string"),
    ],
    ids=lambda value: "" if isinstance(value, list) else None,
)
def test_values_that_would_change_are_refused_with_their_place(dtype, value, message):
    with pytest.raises(InputError, match=f"^input 'x' .*{message}"):
        fit(spec(dtype), value)


def test_a_fitting_array_is_not_copied():
    array = np.ones((2, 3), np.float32)
    assert fit(spec("float32", (-1, 3)), array) is array


def test_a_wrong_shape_says_what_was_expected():
    with pytest.raises(InputError, match=r"shape \[3\], expected \[-1, 3\].*add a first axis"):
        fit(spec("float32", (-1, 3)), [1, 2, 3])


def test_an_empty_list_is_an_empty_batch():
    assert fit(spec("float32", (-1, 3)), []).shape == (0, 3)
