"""Other forms of a case. Back ends pick their kernels by what is known at load."""

import dataclasses

import numpy as np
import onnx
import onnx_ir as ir

from tests.conformance.cases import ONNX_FILE

_LARGEST_OPERAND = 4096


def other_forms(case, model):
    """Yield the name and the case of each form that differs from `model`, the case's graph."""
    seen = {ir.to_proto(model).SerializeToString()}
    for operands in (_as_saved, _constant, _run_time):
        for shapes in (_static, _dynamic):
            changed = model.clone()
            calls = shapes(changed.graph, operands(changed.graph, case.calls))
            if (saved := ir.to_proto(changed).SerializeToString()) not in seen:
                seen.add(saved)
                name = f"{operands.__name__[1:]} operands,{shapes.__name__} shapes"
                form = dataclasses.replace(case, files={ONNX_FILE: saved}, calls=calls, bad=())
                yield name.replace("_", " "), form


def _as_saved(graph, calls):
    return calls


def _constant(graph, calls):
    """All inputs but the first become weights."""
    inputs, outputs = calls[0]
    if len(inputs) < 2:
        return calls
    for value, array in list(zip(graph.inputs, inputs, strict=False))[1:]:
        graph.inputs.remove(value)
        tensor = ir.serde.deserialize_tensor(onnx.numpy_helper.from_array(array, value.name))
        value.const_value, value.shape = tensor, ir.Shape(array.shape)
        graph.register_initializer(value)
    return [(inputs[:1], outputs)]


def _run_time(graph, calls):
    """Weights become inputs, and so do axes, sizes and the other constant operands."""
    given = []
    for value in list(graph.initializers.values()):
        tensor = value.const_value
        if tensor.size <= _LARGEST_OPERAND and not value.is_graph_input():
            given.append(tensor.numpy())
            del graph.initializers[value.name]
            value.const_value, value.dtype, value.shape = None, tensor.dtype, tensor.shape
            value.meta["operand"] = True
            graph.inputs.append(value)
    return [([*inputs, *given], outputs) for inputs, outputs in calls]


def _static(graph, calls):
    shapes = [array.shape for array in calls[0][0]]
    for value, shape in zip(graph.inputs, shapes, strict=False):
        value.shape = ir.Shape(shape)
    return [call for call in calls if [array.shape for array in call[0]] == shapes]


def _dynamic(graph, calls):
    computed = [value for node in graph.all_nodes() for value in node.outputs]
    for value in (*graph.inputs, *computed):
        if value.shape is not None and not value.meta.get("operand"):
            value.shape = ir.Shape([None] * len(value.shape))
    return calls


def other_inputs(specs, inputs):
    """Yield other values, and then other shapes. Some of those no longer fit each other."""
    if not inputs:
        return
    random = np.random.default_rng(0)
    first, *rest = inputs
    yield [random.permutation(first.reshape(-1)).reshape(first.shape), *rest]
    candidates = []
    for axis in sorted({0, first.ndim - 1} if first.ndim else ()):
        if size := first.shape[axis]:
            candidates.append([_resized(array, size, size + 1) for array in inputs])
            candidates.append([np.take(first, np.arange(size + 1) % size, axis), *rest])
    for candidate in candidates:
        pairs = zip(specs, candidate, strict=False)
        if all(spec.accepts_shape(array.shape) for spec, array in pairs):
            yield candidate


def _resized(array, old, new):
    for axis, size in enumerate(array.shape):
        if size == old:
            array = np.take(array, np.arange(new) % old, axis)
    return array
