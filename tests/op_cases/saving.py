"""Saves one case with real Paddle, together with Paddle's outputs for it."""

import json
import math
from pathlib import Path

import numpy as np
import paddle

# Paddle 2.6 eagerly computes wrong results when an index is a strided view.
paddle.set_flags({"FLAGS_use_stride_kernel": False})


class Call(paddle.nn.Layer):
    def __init__(self, function):
        super().__init__()
        is_lambda = getattr(function, "__name__", "") == "<lambda>"
        self.function = paddle.jit.not_to_static(function) if is_lambda else function

    def forward(self, inputs):
        return self.function(*inputs)


def randomize(layer, seed=0):
    """Give every parameter a well-scaled value that is not its default of zeros or ones."""
    rng = np.random.default_rng(seed)
    for name, parameter in layer.named_parameters():
        shape = parameter.shape
        if len(shape) > 1:
            value = rng.normal(0, (math.prod(shape) / max(shape)) ** -0.5 / 2, shape)
        elif name.endswith(("weight", "scale", "_variance")):
            value = rng.uniform(0.5, 1.5, shape)
        else:
            value = rng.normal(0, 0.2, shape)
        parameter.set_value(paddle.to_tensor(value).astype(parameter.dtype))
    return layer


def input_specs(case):
    each = case.dynamic if isinstance(case.dynamic, list) else [case.dynamic] * len(case.inputs)
    return [
        paddle.static.InputSpec(
            [None if axes == "all" or axis in axes else n for axis, n in enumerate(array.shape)],
            array.dtype.name,
            f"x{position}",
        )
        for position, (array, axes) in enumerate(zip(case.inputs, each, strict=True))
    ]


def run_eagerly(layer, inputs):
    with paddle.no_grad():
        outputs = layer([paddle.to_tensor(array) for array in inputs])
    return [output.numpy() for output in paddle.utils.flatten(outputs)]


def run_saved(prefix, inputs):
    paddle.enable_static()
    try:
        executor = paddle.static.Executor(paddle.CPUPlace())
        with paddle.static.scope_guard(paddle.static.Scope()):
            program, _, fetches = paddle.static.load_inference_model(prefix, executor)
            feed = {f"x{position}": array for position, array in enumerate(inputs)}
            # Paddle will not itself convert a result that carries sequence offsets.
            outputs = executor.run(program, feed=feed, fetch_list=fetches, return_numpy=False)
            return [np.array(output) for output in outputs]
    finally:
        paddle.disable_static()


def scrub(folder):
    """Remove the source paths that Paddle 2 writes into every op."""
    from paddle.base.proto import framework_pb2

    for path in folder.glob("*.pdmodel"):
        program = framework_pb2.ProgramDesc.FromString(path.read_bytes())
        for op in (op for block in program.blocks for op in block.ops):
            for attribute in op.attrs:
                if attribute.name == "op_callstack":
                    del attribute.strings[:]
        path.write_bytes(program.SerializeToString())
    for path in folder.glob("*.info"):
        path.unlink()


def write_arrays(path, inputs, outputs=()):
    arrays = {f"in{n}": array for n, array in enumerate(inputs)}
    np.savez(path, **arrays, **{f"out{n}": array for n, array in enumerate(outputs)})


def save_case(case, folder: Path):
    """Write the layer, `expected.json` and a `.npz` for each set of inputs, as in data/layers."""
    prefix = str(folder.resolve() / "model")
    samples = [case.inputs, *case.more]
    with paddle.utils.unique_name.guard():
        paddle.seed(0)
        layer = Call(case.function() if case.builds_layer else case.function)
        if case.builds_layer and case.random_weights:
            randomize(layer)
        layer.eval()
        is_eager = case.oracle == "eager"
        results = [run_eagerly(layer, inputs) for inputs in samples] if is_eager else []
        paddle.jit.save(layer, prefix, [input_specs(case)])
        if case.rewrite:
            case.rewrite(prefix)
    if any(folder.glob("*.pdmodel")):
        scrub(folder)
    results = results or [run_saved(prefix, inputs) for inputs in samples]
    for n, (inputs, outputs) in enumerate(zip(samples, results, strict=True)):
        write_arrays(folder / f"case{n}.npz", inputs, outputs)
    for n, inputs in enumerate(case.bad):
        write_arrays(folder / f"bad{n}.npz", inputs)
    cases = [{"function": "forward", "file": f"case{n}.npz"} for n in range(len(samples))]
    manifest = {"cases": cases, "refused": case.refused, "rtol": case.rtol, "atol": case.atol}
    (folder / "expected.json").write_text(json.dumps(manifest))
