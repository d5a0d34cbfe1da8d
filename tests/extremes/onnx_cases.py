"""The most different few of ONNX's own cases for each op, and what onnxruntime says of its ops."""

import collections
import functools

import numpy as np
import onnx
from onnxruntime.capi import _pybind_state

from tests.conformance.cases import ONNX_FILE, onnx_case_makers

_SEEDS_OF_AN_OP = 6
_LARGEST_SEED = 20_000

kernels = functools.cache(_pybind_state.get_all_opkernel_def)


def standard_seeds():
    """Yield a name, a model and its inputs."""
    by_op = collections.defaultdict(list)
    for name, make in onnx_case_makers():
        if "expanded" in name:
            continue
        case = make()
        model, inputs = onnx.load_model_from_string(case.files[ONNX_FILE]), case.calls[0][0]
        if all(isinstance(a, np.ndarray) and a.size < _LARGEST_SEED for a in inputs):
            ops = tuple(sorted({node.op_type for node in model.graph.node}))
            by_op[ops].append((name, _in_an_opset_with_kernels(model), inputs))
    for seeds in by_op.values():
        seen = set()
        for _ in range(_SEEDS_OF_AN_OP):
            best = max(seeds, key=lambda seed: len(_features(*seed[1:]) - seen))
            if not _features(*best[1:]) <= seen:
                seen |= _features(*best[1:])
                yield best


def _in_an_opset_with_kernels(model):
    """ONNX's cases are in its newest opset, which onnxruntime has yet to follow."""
    standard = [kernel for kernel in kernels() if not kernel.domain]
    ops = {node.op_type for node in model.graph.node}
    own = [kernel for kernel in standard if {kernel.op_name} == ops]
    newest = max(kernel.version_range[0] for kernel in own or standard)
    for opset in model.opset_import:
        opset.version = opset.version if opset.domain else min(opset.version, newest)
    return model


def _features(model, inputs):
    found = {"any", *((n, array.ndim) for n, array in enumerate(inputs))}
    found |= {array.dtype for array in inputs if array.dtype.kind != "V"}
    for node in model.graph.node:
        found |= {(each.name, each.s, bool(each.i)) for each in node.attribute}
        found.add(len(node.output))
    return found


@functools.cache
def attribute_types():
    """Of each op's latest version that onnxruntime knows."""
    schemas = sorted(_pybind_state.get_all_operator_schema(), key=lambda s: s.since_version)
    return {
        (schema.domain, schema.name): {n: int(a.type) for n, a in schema.attributes.items()}
        for schema in schemas
    }


@functools.cache
def kernel_types():
    types = collections.defaultdict(set)
    for kernel in kernels():
        types[kernel.op_name].update(*kernel.type_constraints.values())
    return types
