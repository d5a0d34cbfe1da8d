"""NaN sorts after infinity, and infinity after the largest float."""

import numpy as np
import pytest

from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.compiler.lowering.ops.sorting import argsort
from jitserve_engines.compiler.lowering.ops.statistics import nanmedian
from jitserve_engines.errors import InputError
from jitserve_engines.graph import GraphBuilder


def indices(op, x, **settings):
    g = GraphBuilder()
    g.output("indices", op(g, g.input("x", x.dtype, (-1,)), **settings)[1])
    return compile_model(g.model()).run([x])[0].tolist()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_top_of_the_range_is_in_order(dtype):
    most = np.finfo(dtype).max
    x = np.array([np.nan, np.inf, most, 1, -most, -np.inf], dtype)
    assert indices(argsort, x) == [5, 4, 3, 2, 1, 0]


def test_a_median_of_infinity_points_at_no_nan():
    assert indices(nanmedian, np.array([np.nan, np.inf], "float32"), axis=[0], mode="min") == [1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_two_largest_floats_are_refused_only_together(dtype):
    most = np.finfo(dtype).max
    x = np.array([most, np.nextafter(most, -most), 1], dtype)
    assert indices(argsort, x[1:]) == [1, 0]
    with pytest.raises(InputError, match="two largest finite"):
        indices(argsort, x)
