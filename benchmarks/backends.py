"""The speed and output error of each back end and precision, on PP-OCRv4 and a transformer.

    python -m benchmarks.backends [--threads N] [--set-up-only]

The first run downloads the models and converts them with `jitserve optimize`, under `.cache/`.
Errors are against fp32 on onnxruntime, on inputs that no conversion has seen. Contenders take
turns, so that a busy moment falls on all of them.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks import backend_samples
from benchmarks.environments import CACHE
from tests.published import MINILM, from_hub, published

FOLDER = CACHE / "backends"
TITLES = {
    "ppocrv4_det": "PP-OCRv4 detection, 640x640",
    "ppocrv4_rec": "PP-OCRv4 recognition, 48x320",
    "minilm": "all-MiniLM-L6-v2, 128 tokens",
}
SAMPLE_COUNTS = {"ppocrv4_det": 4, "ppocrv4_rec": 32, "minilm": 8}
# Each variant's precision and tolerance. With a tolerance of 1, every op that can is in int8.
VARIANTS = {"fp16": ("fp16", 0.05), "int8 within 0.05": ("int8", 0.05), "int8, all": ("int8", 1)}
BACK_ENDS = {"cpu": "onnxruntime", "openvino": "OpenVINO"}


def original(model):
    return from_hub(MINILM) / "onnx/model.onnx" if model == "minilm" else published(model)


def samples(model, seed):
    count = SAMPLE_COUNTS[model]
    if model == "minilm":
        return backend_samples.sentences(count, seed, from_hub(MINILM) / "tokenizer.json")
    draw = backend_samples.pages if model == "ppocrv4_det" else backend_samples.lines
    return draw(count, seed)


def converted(model, variant):
    precision, tolerance = VARIANTS[variant]
    out = FOLDER / f"{model}-{precision}-{tolerance}"
    if not out.exists():
        print(f"Converting {model} to {variant}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            for number, inputs in enumerate(samples(model, seed=0)):
                np.savez(f"{folder}/{number:03}.npz", *inputs)
            command = [sys.executable, "-m", "jitserve", "optimize", original(model), out]
            command += ["--precision", precision, "--tolerance", str(tolerance)]
            subprocess.run([*command, "--samples", folder], check=True, stdout=sys.stderr)
    return out


def agreement(model, expected, got):
    """What the model's user would notice."""
    expected, got = (np.concatenate([each[0] for each in side]) for side in (expected, got))
    if model == "ppocrv4_det":
        first, second = expected > 0.3, got > 0.3
        return f"{(first & second).sum() / (first | second).sum():.1%} overlap of text pixels"
    if model == "ppocrv4_rec":
        same = sum(text(a) == text(b) for a, b in zip(expected, got, strict=True))
        return f"{same} of {len(got)} lines the same"
    first, second = (
        x.mean(1) / np.linalg.norm(x.mean(1), axis=1)[:, None] for x in (expected, got)
    )
    return f"cosine {(first * second).sum(1).min():.4f} or more"


def text(scores):
    """The characters that CTC reads: no repeats, and no blanks."""
    best = scores.argmax(-1)
    return best[(best != 0) & (best != np.r_[0, best[:-1]])].tolist()


def seconds_a_call(layer, inputs, seconds):
    layer(*inputs)  # The last contender's data fills the caches.
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        layer(*inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(model, paths, options):
    import jitserve
    from jitserve_engines.tools.deviation import deviations, worst

    layers = {}
    for variant, path in paths.items():
        for device, back_end in BACK_ENDS.items():
            layer = jitserve.load(path, device)
            if device == "cpu" or layer.engines["forward"].provider == back_end:
                layers[variant, back_end] = layer
    calls = samples(model, seed=1)
    for layer, inputs in itertools.product(layers.values(), calls * 2):
        layer(*inputs)  # On OpenVINO, onnxruntime answers the first two calls with any shapes.
    outputs = {key: [layer(*inputs) for inputs in calls] for key, layer in layers.items()}
    rounds = {key: [] for key in layers}
    for _ in range(options.rounds):
        for key, layer in layers.items():
            rounds[key].append(seconds_a_call(layer, calls[0], options.seconds))
    base = "fp32", BACK_ENDS["cpu"]
    for key, layer in layers.items():
        speeds = np.divide(rounds[base], rounds[key])
        cells = [
            *(TITLES[model], *key),
            f"{layer.parameter_bytes / 2**20:.1f}",
            f"{1000 * statistics.median(rounds[key]):.1f}",
            f"{np.median(speeds):.2f}x ({speeds.min():.2f} to {speeds.max():.2f})",
            f"{worst(deviations(outputs[base], outputs[key])):.2g}",
            agreement(model, outputs[base], outputs[key]),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=len(cores))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.25, help="for a contender in a round")
    parser.add_argument("--set-up-only", action="store_true")
    options = parser.parse_args()

    paths = {
        model: {"fp32": original(model), **{name: converted(model, name) for name in VARIANTS}}
        for model in TITLES
    }
    if options.set_up_only:
        return
    os.sched_setaffinity(0, cores[: options.threads])  # jitserve takes every core that it may.
    print(f"Threads: {options.threads}\n")
    columns = ["Model", "Precision", "Back end", "MiB", "ms a call", "Speed", "Error", "In use"]
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for model in TITLES:
        measure(model, paths[model], options)


if __name__ == "__main__":
    main()
