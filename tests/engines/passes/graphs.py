"""Small graphs in ONNX's text form, and what they compute."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime


def parse(inputs, body, *, outputs="y", opset=20, **weights):
    """Outputs get their types from the engine, and `weights` become initializers."""
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "custom" : 1]>'
    proto = onnx.parser.parse_model(f"{header} test ({inputs}) => ({results}) {{ {body} }}")
    for output in proto.graph.output:
        output.ClearField("type")
    for name, contents in weights.items():
        array = np.asarray(contents)
        array = array.astype("float32") if array.dtype == "float64" else array
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return ir.from_proto(proto)


def session(model, optimised_path=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if optimised_path:
        options.optimized_model_filepath = str(optimised_path)
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), options)


def runner(model):
    opened = session(model)
    names = [given.name for given in opened.get_inputs()]
    return lambda *arrays: opened.run(None, dict(zip(names, arrays, strict=True)))


def normal(*shape):
    """The same numbers for the same shape."""
    return np.random.default_rng([7, *shape]).standard_normal(shape).astype("float32")


def op_types(model):
    return " ".join(node.op_type for node in model.graph)


def assert_rows_stay_apart(run, calls):
    """Each call's share of a joined run is its own answer."""
    joined = run(*(np.concatenate(parts) for parts in zip(*calls, strict=True)))
    ends = np.cumsum([len(call[0]) for call in calls])
    assert [len(output) for output in joined] == [ends[-1]] * len(joined)
    for call, end in zip(calls, ends, strict=True):
        for whole, own in zip(joined, run(*call), strict=True):
            share = whole[end - len(call[0]) : end]
            assert share.shape == own.shape
            np.testing.assert_allclose(share.astype("float64"), own, rtol=1e-3, atol=1e-4)
