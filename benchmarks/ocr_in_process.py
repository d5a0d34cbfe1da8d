"""PP-OCRv4 in one process: jitserve against paddle2onnx on onnxruntime, and Paddle Inference.

    python -m benchmarks.ocr_in_process [--threads N] [--set-up-only]

The first run installs the other two under `.cache/`. Each contender then runs in a process of its
own, on the same cores and inputs, and they take turns so that a busy moment falls on all of them.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.environments import venv_python

SHAPES = {"ppocrv4_det": (1, 3, 640, 640), "ppocrv4_rec": (1, 3, 48, 320)}
CONVERTER = [
    "ocr-converter",
    "paddle2onnx==1.3.1",
    "paddlepaddle==2.6.2",
    "setuptools",
    "packaging",
]
PADDLE = ["ocr-paddle", "paddlepaddle==3.3.1", "setuptools"]
CONTENDERS = {
    "jitserve": "jitserve",
    "converted": "paddle2onnx 1.3.1 + onnxruntime",
    "paddle": "Paddle Inference 3.3.1 + oneDNN",
}
REPLY = "reply:"  # Paddle writes to standard output too.
PAUSE = 0.1  # Lets the last contender's threads stop spinning.


def converted(model, folder):
    python = venv_python(*CONVERTER)
    path = python.parent.parent / f"{model}.onnx"
    if not path.exists():
        command = [python.with_name("paddle2onnx"), "--model_dir", folder]
        command += ["--model_filename", "inference.pdmodel", "--params_filename"]
        command += ["inference.pdiparams", "--opset_version", "14", "--save_file", path]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return path


def load_jitserve(folder, threads):
    from jitserve_engines.loading import load

    layer = load(folder)
    return lambda x: layer.forward(x)[0]


def load_converted(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def load_paddle(folder, threads):
    warnings.simplefilter("ignore")
    from paddle import inference

    config = inference.Config(f"{folder}/inference.pdmodel", f"{folder}/inference.pdiparams")
    config.disable_gpu()
    config.disable_glog_info()
    config.enable_mkldnn()
    config.set_cpu_math_library_num_threads(threads)
    predictor = inference.create_predictor(config)

    def run(x):
        predictor.get_input_handle("x").copy_from_cpu(x)
        predictor.run()
        return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()

    return run


def work(contender, source, threads, input_file, output_file):
    """Save the answer, then for each line of input time calls for that many seconds."""
    load = {"jitserve": load_jitserve, "converted": load_converted, "paddle": load_paddle}
    run, x = load[contender](source, int(threads)), np.load(input_file)
    for _ in range(3):
        answer = run(x)
    np.save(output_file, answer)
    print(f"\n{REPLY} 0", flush=True)
    for line in sys.stdin:
        times, end = [], time.perf_counter() + float(line)
        while (start := time.perf_counter()) < end:
            run(x)
            times.append(time.perf_counter() - start)
        print(f"\n{REPLY} {statistics.median(times)}", flush=True)


def reply(worker):
    for line in worker.stdout:
        if line.startswith(REPLY):
            return float(line.removeprefix(REPLY))
    raise SystemExit(f"{worker.args[4]} stopped without an answer")


def page(shape):
    """Dark strokes in lines on a light ground, so that the detector finds something."""
    samples, channels, height, width = shape
    rng = np.random.default_rng(0)
    strokes = np.kron(rng.random((height // 4, width // 2)) < 0.4, np.ones((4, 2)))
    lines = (np.arange(height) % 48 > 12) & (np.arange(height) % 48 < 36)
    image = 1 - 2 * strokes * lines[:, None]
    return np.tile(image, (samples, channels, 1, 1)).astype("float32")


def race(model, sources, options, scratch):
    """Each contender's seconds per call in every round, and how far its answer is from ours."""
    np.save(scratch / "x.npy", page(SHAPES[model]))
    workers = {}
    try:
        for name in CONTENDERS:
            python = venv_python(*PADDLE) if name == "paddle" else sys.executable
            command = [
                python,
                "-m",
                __spec__.name,
                "work",
                name,
                sources[name],
                str(options.threads),
            ]
            command += [scratch / "x.npy", scratch / f"{name}.npy"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            workers[name] = subprocess.Popen(command, **pipes)
            reply(workers[name])
        answers = {name: np.load(scratch / f"{name}.npy") for name in CONTENDERS}
        for name, answer in answers.items():
            np.testing.assert_allclose(answers["jitserve"], answer, 1e-3, 1e-3, err_msg=name)
        rounds = {name: [] for name in CONTENDERS}
        for _ in range(options.rounds):
            for name, worker in workers.items():
                time.sleep(PAUSE)
                print(options.seconds, file=worker.stdin, flush=True)
                rounds[name].append(reply(worker))
        return rounds, {name: abs(got - answers["jitserve"]).max() for name, got in answers.items()}
    finally:
        for worker in workers.values():
            worker.kill()
            worker.wait()


def report(model, rounds, differences):
    size = "x".join(map(str, SHAPES[model][2:]))
    for name, title in CONTENDERS.items():
        ratios = np.divide(rounds[name], rounds["jitserve"])
        spread = f"{np.median(ratios):.2f}x ({ratios.min():.2f} to {ratios.max():.2f})"
        milliseconds = f"{1000 * statistics.median(rounds[name]):.1f}"
        print(f"| {model} {size} | {title} | {milliseconds} | {spread} | {differences[name]:.0e} |")


def main():
    from tests.published import published

    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=len(cores))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1, help="for each contender in a round")
    parser.add_argument("--set-up-only", action="store_true")
    options = parser.parse_args()

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    folders = {model: published(model) for model in SHAPES}
    files = {model: converted(model, folder) for model, folder in folders.items()}
    venv_python(*PADDLE)
    if options.set_up_only:
        return
    os.sched_setaffinity(0, cores[: options.threads])  # jitserve takes every core that it may.
    print(f"Threads: {options.threads}\n")
    print("| Model | Runs on | ms a call | Time over jitserve's | Largest difference |")
    print("| --- | --- | --- | --- | --- |")
    for model, folder in folders.items():
        sources = {"jitserve": folder, "converted": files[model], "paddle": folder}
        with tempfile.TemporaryDirectory() as scratch:
            report(model, *race(model, sources, options, Path(scratch)))


if __name__ == "__main__":
    if sys.argv[1:2] == ["work"]:
        work(*sys.argv[2:])
    else:
        main()
