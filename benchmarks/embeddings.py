"""Texts a second through /v1/embeddings on all-MiniLM-L6-v2, beside Infinity on the same graph.

    python -m benchmarks.embeddings [--texts N] [--rounds N] [--infinity PROGRAM]

The first run installs Infinity under `.cache/`. Exits 1 if a target is missed.
"""

import argparse
import base64
import contextlib
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shutil import copytree

import httpx
import numpy as np

from benchmarks.environments import venv_python
from benchmarks.servers import free_port, jitserve, running
from tests.published import MINILM, from_hub
from tests.serving import wait_until

PACKAGES = (
    "infinity-emb[server,logging,optimum]==0.0.78",
    "optimum<2",
    "transformers<4.49",
    "torch<2.9",
    "click<8.2",
)
MODEL = "all-MiniLM-L6-v2"
LEAST_RATIO, MOST_WAIT = 1.5, 0.1
LOADS = ((1, 1), (32, 1), (1, 32), (32, 4))
"""Callers, and texts in a request."""
WORDS = "the of a river city was built in between two markets and its people trade salt for wool"


def make_texts(count, seed, length=None):
    """Half have under 30 words, and a tenth over 100. No two are equal, so no cache helps."""
    draw = random.Random(seed)
    lengths = (length or min(250, 3 + int(draw.lognormvariate(3.3, 1))) for _ in range(count))
    return [" ".join(draw.choices(WORDS.split(), k=each)) for each in lengths]


def infinity(program, folder, port):
    """With onnxruntime. It finds a local graph only at the top of the folder that it runs in."""
    (folder / "onnx/model.onnx").rename(folder / "model.onnx")
    flags = f"--engine optimum --device cpu --host 127.0.0.1 --port {port} --url-prefix /v1"
    flags += f" --served-model-name {MODEL} --pooling-method mean --no-model-warmup"
    quiet = {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0", "HF_HUB_OFFLINE": "1"}
    command = ["env", "-C", str(folder), str(program.absolute()), "v2", "--model-id", "."]
    homes = dict.fromkeys(("INFINITY_HOME", "HF_HOME", "HF_HUB_CACHE"), str(folder.parent))
    return command + flags.split(), {**quiet, **homes, "PYTHONPATH": ""}


def embed(client, texts):
    body = {"model": MODEL, "input": texts, "encoding_format": "base64"}
    data = client.post("/v1/embeddings", json=body).raise_for_status().json()["data"]
    return [np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in data]


def is_ready(client):
    with contextlib.suppress(httpx.HTTPError):
        return bool(embed(client, ["ready"]))
    return False


def rate(client, texts, callers, size):
    requests = [texts[n : n + size] for n in range(0, len(texts), size)]
    with ThreadPoolExecutor(callers) as pool:
        started = time.perf_counter()
        list(pool.map(lambda each: embed(client, each), requests))
        return len(texts) / (time.perf_counter() - started)


def query_share(client):
    """The slowest query during a call of 200 long texts, as a share of that call's time."""
    waits = []
    with ThreadPoolExecutor(1) as pool:
        started = time.perf_counter()
        call = pool.submit(embed, client, make_texts(200, -1, length=200))
        while not call.done():
            asked = time.perf_counter()
            embed(client, make_texts(1, len(waits), length=8))
            waits.append(time.perf_counter() - asked)
            time.sleep(0.1)
        call.result()
        return max(waits) / (time.perf_counter() - started)


@contextlib.contextmanager
def serving(launch, port, log):
    url = f"http://127.0.0.1:{port}"
    with (
        running(launch, log) as process,
        httpx.Client(base_url=url, timeout=300, trust_env=False) as client,
    ):
        wait_until(lambda: process.poll() is not None or is_ready(client), "a server")
        if process.poll() is not None:
            raise SystemExit(log.read_text())
        yield client


def compare(ours, theirs, count, rounds):
    """Prints the table, and returns the ratios. The servers take turns on the same texts."""
    texts = make_texts(32, -2)
    difference = np.abs(np.subtract(embed(ours, texts), embed(theirs, texts))).max()
    print(f"The vectors differ by at most {difference:.1e}.\n")
    print("| Callers | Texts a request | jitserve, texts/s | Infinity | Ratio |")
    print("| --- | --- | --- | --- | --- |")
    ratios = []
    for load in LOADS:
        samples = (make_texts(count, f"{load} {n}") for n in range(rounds))
        pairs = [[rate(each, texts, *load) for each in (ours, theirs)] for texts in samples]
        own, other = map(statistics.median, zip(*pairs, strict=True))
        ratios.append(statistics.median(a / b for a, b in pairs))
        print(f"| {load[0]} | {load[1]} | {own:.0f} | {other:.0f} | {ratios[-1]:.2f} |", flush=True)
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--texts", type=int, default=256, help="for each row and round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--infinity", type=Path, help="an infinity_emb that is installed already")
    arguments = parser.parse_args()
    program = arguments.infinity or venv_python("infinity", *PACKAGES).with_name("infinity_emb")
    folder, ports = from_hub(MINILM), (free_port(), free_port())
    with tempfile.TemporaryDirectory() as scratch:
        copy = copytree(folder, Path(scratch, MODEL))
        with (
            serving(jitserve(folder, ports[0]), ports[0], Path(scratch, "ours")) as ours,
            serving(infinity(program, copy, ports[1]), ports[1], Path(scratch, "theirs")) as theirs,
        ):
            ratios = compare(ours, theirs, arguments.texts, arguments.rounds)
            share = query_share(ours)
    print(f"\nThe slowest query during a call of 200 long texts took {share:.1%} of its time.")
    return int(min(ratios) < LEAST_RATIO or share > MOST_WAIT)


if __name__ == "__main__":
    sys.exit(main())
