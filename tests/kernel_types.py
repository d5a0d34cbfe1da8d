"""Writes graph/kernel_types.json again: `python -m tests.kernel_types`.

Run it with the lowest onnxruntime that pyproject.toml allows, in its build for x86 CPUs.
"""

import json
from collections import defaultdict

import onnxruntime

from jitserve_engines.graph.schemas import KERNEL_TYPES, OPSET


def installed():
    """For each op and type variable, the tensor types that the CPU provider has kernels for.

    Crashes in a build for GPUs whose CUDA libraries are missing.
    """
    ops = defaultdict(lambda: defaultdict(set))
    for kernel in onnxruntime.capi.onnxruntime_pybind11_state.get_all_opkernel_def():
        first, last = kernel.version_range
        is_standard = kernel.provider == "CPUExecutionProvider" and not kernel.domain
        if is_standard and first <= OPSET <= last:
            for variable, names in kernel.type_constraints.items():
                for name in names:
                    if not name.startswith("seq("):
                        ops[kernel.op_name][variable].add(name.removeprefix("tensor(").rstrip(")"))
    return {
        op: {variable: " ".join(sorted(names)) for variable, names in sorted(variables.items())}
        for op, variables in sorted(ops.items())
    }


if __name__ == "__main__":
    lines = (f'  "{op}": {json.dumps(variables)}' for op, variables in installed().items())
    KERNEL_TYPES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
