"""The memory and time of each detection op at real sizes, beside Paddle Inference's. Linux only.

    python -m benchmarks.detection_ops [--paddle PYTHON] [-k REGEX]

Each figure comes from a fresh process on one thread, which loads a layer of one op and its inputs.
Memory is how far the first call then raises the peak resident size, outputs included. Time is the
least processor time of three more. Paddle 3 is installed under `.cache/` unless a Python is named.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

from benchmarks.environments import venv_python

MB = 1 << 20


def load_with_paddle(folder):
    from paddle import inference

    config = inference.Config(str(folder / "model.json"), str(folder / "model.pdiparams"))
    config.disable_glog_info()
    config.disable_onednn()
    config.switch_ir_optim(False)
    predictor = inference.create_predictor(config)

    def call(inputs):
        for n, array in enumerate(inputs):
            predictor.get_input_handle(f"x{n}").copy_from_cpu(array)
        predictor.run()
        return [predictor.get_output_handle(n).copy_to_cpu() for n in predictor.get_output_names()]

    return call


def load_with_jitserve(folder):
    from jitserve_engines.loading import load

    return load(folder).engines["forward"].run


LOADERS = {"paddle": load_with_paddle, "jitserve": load_with_jitserve}


def status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{field}:"))


def measure(runtime, folder):
    call = LOADERS[runtime](folder)
    inputs = [np.load(folder / f"x{n}.npy") for n in range(len(list(folder.glob("x*.npy"))))]
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = status("VmRSS")
    call(inputs)
    grown = status("VmHWM") - before
    seconds = min(timeit.repeat(lambda: call(inputs), timer=time.process_time, repeat=3, number=1))
    np.savez(folder / f"{runtime}.npz", grown / MB, seconds, *call(inputs))


def measured(python, runtime, folder):
    command = [python, "-m", "benchmarks.detection_ops", "--measure", runtime, folder]
    subprocess.run(command, check=True, capture_output=True)
    with np.load(folder / f"{runtime}.npz") as results:
        return list(results.values())


def row(folder, paddle_results, own_results):
    (theirs, their_time, *expected), (ours, our_time, *outputs) = paddle_results, own_results
    same = all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-3, atol=1e-4)
        for a, b in zip(outputs, expected, strict=True)
    )
    return (
        f"| {folder.name[3:]} | {theirs:.1f} | {ours:.1f} | {ours / theirs:.2f} "
        f"| {their_time * 1000:.1f} | {our_time * 1000:.1f} | {'yes' if same else 'NO'} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--paddle", metavar="PYTHON", help="a Python that has Paddle 3")
    parser.add_argument("-k", default="", help="only the layers whose names match")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return measure(arguments.measure[0], Path(arguments.measure[1]))
    paddle = arguments.paddle or venv_python("paddle", "paddlepaddle==3.3.1", "setuptools")
    with tempfile.TemporaryDirectory() as layers, tempfile.TemporaryDirectory() as cache:
        os.environ.update(JITSERVE_CACHE_DIR=cache, OMP_NUM_THREADS="1")
        saving = [paddle, "-m", "benchmarks.detection_layers", layers, arguments.k]
        subprocess.run(saving, check=True, capture_output=True)
        print(
            "| Op | Paddle, MB | jitserve, MB | Ratio | Paddle, ms | jitserve, ms | Same answer |"
        )
        print("| --- " * 7 + "|")
        for folder in sorted(Path(layers).iterdir()):
            theirs = measured(paddle, "paddle", folder)
            print(row(folder, theirs, measured(sys.executable, "jitserve", folder)), flush=True)
    return None


if __name__ == "__main__":
    main()
