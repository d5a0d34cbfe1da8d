"""What functions, clones, load cycles and varied shapes cost in memory. Linux only.

    python -m benchmarks.memory [--paddle PYTHON | --no-paddle]

Each figure comes from a fresh process with an empty compile cache, as proportional set size (PSS)
after inference. The Paddle layers are saved by a Python that has Paddle 3, which the first run
installs under `.cache/` unless one is named.
"""

import argparse
import multiprocessing
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.environments import venv_python
from jitserve_engines.loading import load
from jitserve_engines.runtime.engine import Run
from jitserve_engines.tensors.inventing import invent_inputs
from tests.engines.runtime.graphs import random, save
from tests.layers import LAYERS

ENDINGS = ("Abs", "Neg", "Sin", "Cos", "Tanh", "Exp")
ONNX_LAYERS = {
    "MatMul": ("[n, 4096]", "[n, 4096]", "MatMul(x, w)", {"w": (4096, 4096)}),
    "Conv": ("[n, 1024, 4, 4]", "[n, 2048, 2, 2]", "Conv(x, w)", {"w": (2048, 1024, 3, 3)}),
    "LSTM": (
        "[t, 1, 1536]",
        "[t, 1, 1, 1536]",
        "LSTM<hidden_size = 1536>(x, w, r)",
        {"w": (1, 6144, 1536), "r": (1, 6144, 1536)},
    ),
}
SAVE_WITH_PADDLE = """
import sys
import paddle
from paddle import nn
from paddle.static import InputSpec

class Six(nn.Layer):
    def __init__(self, core):
        super().__init__()
        self.core = core
    def shared(self, x): return self.core(x)[0] if isinstance(self.core, nn.LSTM) else self.core(x)
    def forward(self, x): return self.shared(x).abs()
    def neg(self, x): return -self.shared(x)
    def sin(self, x): return self.shared(x).sin()
    def cos(self, x): return self.shared(x).cos()
    def tanh(self, x): return self.shared(x).tanh()
    def exp(self, x): return self.shared(x).exp()

def save(kind, core, shape):
    layer, specs = Six(core), [InputSpec(shape, "float32", "x")]
    layer.eval()
    for name in ("forward", "neg", "sin", "cos", "tanh", "exp"):
        setattr(layer, name, paddle.jit.to_static(getattr(layer, name), specs, full_graph=True))
    paddle.jit.save(layer, f"{sys.argv[1]}/Paddle {kind}/model")

save("MatMul", nn.Linear(4096, 4096), [None, 4096])
save("Conv", nn.Conv2D(1024, 2048, 3), [None, 1024, 4, 4])
save("LSTM", nn.LSTM(1536, 1536), [None, None, 1536])
"""
SMALL_LAYER = LAYERS / "paddle3" / "transformer"
MB = 1 << 20


def save_onnx_layers(folder):
    for kind, (before, after, core, shapes) in ONNX_LAYERS.items():
        weights = {name: random(*shape, seed=n) for n, (name, shape) in enumerate(shapes.items())}
        for ending in ENDINGS:
            text = f"(float{before} x) => (float{after} y) {{ h = {core} y = {ending}(h) }}"
            save(folder / f"ONNX {kind}" / f"model.{ending.lower()}.onnx", text, **weights)


def pss():
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss:"))


def use(layer):
    for engine in layer.engines.values():
        for all_cores in (False, True):
            engine.run(invent_inputs(engine.inputs), Run(all_cores))


def sharing(folder):
    use(load(SMALL_LAYER))  # The idle process has its libraries loaded.
    idle = pss()
    layer = load(folder)
    use(layer)
    loaded = pss()
    clones = [layer.clone() for _ in range(7)]
    for clone in clones:
        use(clone)
    weights = layer.parameter_bytes
    return (
        f"| {folder.name} | {len(layer.function_names)} | {weights / MB:.0f} MB "
        f"| {(loaded - idle) / weights:.2f}x | {(pss() - loaded) / weights:.1%} |"
    )


def held():
    threads, files = (len(list(Path("/proc/self", name).iterdir())) for name in ("task", "fd"))
    return f"{pss() / MB:.0f} MB, {threads} threads, {files} descriptors"


def cycles(folder):
    marks = []
    for cycle in range(1, 201):
        use(load(folder))
        if cycle in (10, 200):
            marks.append(f"after {cycle}: {held()}")
    return "Load and drop, " + "; ".join(marks)


def varied_shapes(folder):
    engine = load(folder).engines["forward"]
    sizes, marks = np.random.default_rng(0).integers(1, 200, (100_000, 2)), []
    for call, (rows, columns) in enumerate(sizes, 1):
        engine.run([np.ones((rows, columns), np.float32)])
        if call in (10_000, 100_000):
            marks.append(f"after {call:,}: {pss() / MB:.0f} MB")
    engine.run([np.ones((8192, 8192), np.float32)])
    marks.append(f"after a 256 MB input: {pss() / MB:.0f} MB")
    engine.drop_scratch()
    return "Varied shapes, " + "; ".join([*marks, f"after drop_scratch: {pss() / MB:.0f} MB"])


def report(measure, folder):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["JITSERVE_CACHE_DIR"] = cache
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(measure, folder).result(), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--paddle", metavar="PYTHON", help="a Python that has Paddle 3")
    parser.add_argument("--no-paddle", action="store_true", help="measure only ONNX layers")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        layers = Path(scratch, "layers")
        save_onnx_layers(layers)
        if not arguments.no_paddle:
            script = Path(scratch, "save.py")  # Paddle reads the source of what it saves.
            script.write_text(SAVE_WITH_PADDLE)
            python = arguments.paddle or venv_python("paddle", "paddlepaddle==3.3.1", "setuptools")
            subprocess.run([python, script, layers], check=True, stdout=subprocess.DEVNULL)
        print("| Layer | Functions | Weights | Above idle | 8 clones over 1 |")
        print("| --- | --- | --- | --- | --- |")
        for folder in sorted(layers.iterdir()):
            report(sharing, folder)
        report(cycles, SMALL_LAYER)
        text = "(float[a, b] x) => (float[a, b] y) { s = Abs(x) t = Neg(s) y = Max(s, t) }"
        report(varied_shapes, save(Path(scratch, "varied.onnx"), text))


if __name__ == "__main__":
    main()
