import json

import onnxruntime
import pytest

from jitserve_engines.graph.schemas import KERNEL_TYPES
from tests.kernel_types import installed


@pytest.mark.skipif(onnxruntime.get_device() != "CPU", reason="listing its kernels may crash")
def test_onnxruntime_has_every_kernel_that_the_table_lists():
    kernels = installed()
    missing = [
        (op, variable, name)
        for op, variables in json.loads(KERNEL_TYPES.read_text()).items()
        for variable, names in variables.items()
        for name in names.split()
        if name not in kernels.get(op, {}).get(variable, "").split()
    ]
    assert not missing
