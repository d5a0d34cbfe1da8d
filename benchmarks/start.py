"""Time from starting a process until PP-OCRv4 recognition is loaded, against Paddle Inference.

    python -m benchmarks.start [--paddle PYTHON] [--rounds N]

The first run installs Paddle 3 under `.cache/`, unless a Python that has it is named. The
contenders take turns, and the median of each is printed.
"""

import argparse
import os
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict

import httpx

from benchmarks import servers
from benchmarks.environments import venv_python
from tests.published import published

# They leave at once, as the time to tear down is no part of a start.
JITSERVE = "import os, sys, jitserve; layer = jitserve.load(sys.argv[1]); os._exit(0)"
PADDLE = """
import os, sys
from paddle import inference
config = inference.Config(sys.argv[1] + "/inference.pdmodel", sys.argv[1] + "/inference.pdiparams")
config.disable_glog_info()
predictor = inference.create_predictor(config)
os._exit(0)
"""
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
PATIENCE_SECONDS = 120


def load_with(python, script, model):
    start = time.perf_counter()
    subprocess.run([python, "-c", script, model], check=True, **QUIET)
    return time.perf_counter() - start


def serve_until_ready(model):
    port = servers.free_port()
    command, _ = servers.jitserve(model, port)
    with httpx.Client(trust_env=False) as client:
        start = time.perf_counter()
        with subprocess.Popen(command, **QUIET) as server:
            try:
                while not is_ready(client, port):
                    if server.poll() is not None or time.perf_counter() - start > PATIENCE_SECONDS:
                        raise SystemExit(f"This did not become ready: {shlex.join(command)}")
                    time.sleep(0.01)
                return time.perf_counter() - start
            finally:
                server.terminate()


def is_ready(client, port):
    try:
        return client.get(f"http://127.0.0.1:{port}/v2/health/ready").is_success
    except httpx.TransportError:
        return False


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--paddle", metavar="PYTHON", help="a Python that has Paddle 3")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    model = published("ppocrv4_rec")
    paddle = arguments.paddle or venv_python("paddle", "paddlepaddle==3.3.1", "setuptools")
    contenders = {  # In this order: the first one fills the cache.
        "jitserve.load, empty cache": lambda: load_with(sys.executable, JITSERVE, model),
        "jitserve.load, warm cache": lambda: load_with(sys.executable, JITSERVE, model),
        "jitserve serve until ready, warm cache": lambda: serve_until_ready(model),
        "Paddle Inference, import and load": lambda: load_with(paddle, PADDLE, model),
    }
    times = defaultdict(list)
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["JITSERVE_CACHE_DIR"] = cache
            for name, start in contenders.items():
                before = processor_seconds()
                times[name].append((start(), processor_seconds() - before))
    print("| Start | Seconds | CPU seconds |\n| --- | --- | --- |")
    for name, rounds in times.items():
        wall, processor = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {wall:.2f} | {processor:.2f} |")


if __name__ == "__main__":
    main()
