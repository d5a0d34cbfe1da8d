"""Small ONNX models whose signature follows from the arrays that they are called with."""

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from jitserve_engines.compiler.compiling import compile_model
from tests.layers import assert_matches

TYPES = {"float32": "float", "float64": "double"}


def model_of(body, inputs, weights, opset=17, dynamic=False):
    """Its output is `y`. Python's floats are float32."""

    def declared(name, array):
        sizes = ", ".join("?" if dynamic else str(size) for size in array.shape)
        return f"{TYPES.get(array.dtype.name, array.dtype.name)}{sizes and f'[{sizes}]'} {name}"

    signature = ", ".join(declared(*each) for each in inputs.items())
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g ({signature}) => (y) {{ {body} }}")
    for name, value in weights.items():
        array = np.asarray(value, np.float32 if type(value) is float else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def reference(model, inputs):
    with np.errstate(all="ignore"):
        return [np.asarray(each) for each in ReferenceEvaluator(model).run(None, inputs)]


def checked(body, inputs, weights, rtol=1e-4, atol=1e-5, **options):
    """The engine, once it has given the reference evaluator's answer."""
    model = model_of(body, inputs, weights, **options)
    engine = compile_model(ir.from_proto(model))
    assert_matches(engine.run(list(inputs.values())), reference(model, inputs), rtol, atol)
    return engine


def kernels(engine):
    compiled = engine.compiled
    graph = onnx.load_model_from_string(compiled.store.read(compiled.optimised)).graph
    return [node.op_type for node in graph.node]
