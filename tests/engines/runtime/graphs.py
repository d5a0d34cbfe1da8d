"""Small ONNX models, written in ONNX's text form."""

import numpy as np
import onnx
import onnx_ir as ir

from jitserve_engines.compiler.compiling import compile_model

ENDLESS = """(float[n] x) => (float[n] y) {
    yes = Constant<value = bool {1}>()
    y = Loop("", yes, x) <body = body (int64 i, bool going, float[n] a) => (bool on, float[n] b) {
        on = Identity(going)
        b = Sin(a)
    }>
}"""
LINEAR = "(float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }"


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def proto(text, opset=20, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model


def engine_for(text, device="cpu", **weights):
    return compile_model(ir.from_proto(proto(text, **weights)), device, rewritten=False)


def save(path, text, **weights):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto(text, **weights), path)
    return path
