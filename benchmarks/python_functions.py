"""What it costs to run users' Python outside the workers. Linux only.

    python -m benchmarks.python_functions --against CHECKOUT [--seconds S] [PART...]

CHECKOUT is a release that runs Python inside its worker. Both servers stay up and take turns, and
both serve that checkout's OCR and embedding examples. Exits 1 if a target is missed.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from tests.onnx_models import save
from tests.pages import draw, encoded, sentences
from tests.published import published
from tests.service.functions.folders import post, result, route, write_code
from tests.serving import Server, children

CORES = len(os.sched_getaffinity(0))
MOST_ADDED_MS, LEAST_RATIO = 0.3, 0.95
CODE = """
import time, numpy

@jitserve.function
def inner(name: str, size: int, count: int, context: jitserve.Context) -> float:
    x, started = numpy.ones((1, size), "float32"), time.perf_counter()
    for _ in range(count):
        context.call(name, x)
    return (time.perf_counter() - started) / count

@jitserve.function
def same(x: numpy.ndarray) -> numpy.ndarray:
    return x

@jitserve.function
def squares(count: int) -> int:
    return sum(n * n % 7 for n in range(count))
"""


@contextlib.contextmanager
def both(root, options):
    """The other checkout's server, and this one's."""
    paths = os.pathsep.join(str(options.against / name) for name in ("service", "engines"))
    with (
        Server(root, "--allow-python", env={"PYTHONPATH": paths}) as other,
        Server(root, "--allow-python") as own,
    ):
        yield other, own


def in_turns(servers, seconds, measure):
    """Pairs of figures, after a round that warms up. The order changes with each round."""
    rounds, until = [[measure(each) for each in servers]], time.monotonic() + seconds
    while len(rounds) < 4 or time.monotonic() < until:
        step = 1 if len(rounds) % 2 else -1
        rounds.append([measure(each) for each in servers[::step]][::step])
    return rounds[1:]


def compare_rates(name, servers, options, callers, send, count):
    """Prints a row, and returns the median ratio."""

    def rate(server):
        started = time.perf_counter()
        list(pool.map(lambda _: result(send(server)), range(count * callers)))
        return count * callers / (time.perf_counter() - started)

    with ThreadPoolExecutor(callers) as pool:
        rounds = in_turns(servers, options.seconds, rate)
    other, own = map(median, zip(*rounds, strict=True))
    ratio = median(own / other for other, own in rounds)
    print(f"| {name}, {callers} at once | {other:.1f}/s | {own:.1f}/s | {ratio:.2f} times |")
    return ratio


def calls(root, options):
    save(root / "adder/model.onnx", lambda g: g.output("y", g.input("x", "f4", [1, -1]) + 1))
    write_code(root / "code", CODE)
    added = {}
    with both(root, options) as servers:
        for name, inputs in {
            "4 bytes": {"name": "adder", "size": 1, "count": 200},
            "4 bytes, of a Python function": {"name": "same", "size": 1, "count": 200},
            "1 MiB": {"name": "adder", "size": 1 << 18, "count": 20},
            "64 MiB": {"name": "adder", "size": 1 << 24, "count": 2},
        }.items():
            rounds = in_turns(
                servers,
                options.seconds / 4,
                lambda server, inputs=inputs: 1000 * result(post(server, "code.inner", **inputs)),
            )
            other, own = map(median, zip(*rounds, strict=True))
            added[name] = own - other
            print(f"| Inner call, {name} | {other:.2f} ms | {own:.2f} ms | {own - other:+.2f} ms |")
        for callers in sorted({1, CORES}):
            send = lambda server: post(server, "code.squares", count=1_000_000)  # noqa: E731
            compare_rates("Pure Python", servers, options, callers, send, 2)
        process = children(servers[1].workers[0])[0]
        rollup = Path(f"/proc/{process}/smaps_rollup").read_text()
        print(f"| A process's own memory | | {_kilobytes(rollup, 'Anonymous') / 1000:.0f} MB | |")
    return all(ms <= MOST_ADDED_MS for name, ms in added.items() if name.startswith("4 bytes"))


def ocr(root, options):
    _set_up(options, "ocr", published("ppocrv4_det").parents[1], root)
    page = encoded(draw(sentences(10, seed=1000), 24, 900, 700))

    def send(server):
        return server.post(route("ocr.read"), files={"image": page})

    with both(root, options) as servers:
        ratios = [compare_rates("OCR", servers, options, n, send, 1) for n in (1, 4)]
    return min(ratios) >= LEAST_RATIO


def embeddings(root, options):
    _set_up(options, "embeddings", root)
    ratios = []
    with both(root, options) as servers:
        for count, callers, each in ((32, 1, 1), (1, 1, 10), (1, 8, 4)):
            texts = sentences(count, seed=7)
            send = lambda server, texts=texts: post(server, "embeddings.embed", texts=texts)  # noqa: E731
            name = f"Embedding {count} text{'s' * (count > 1)}"
            ratios.append(compare_rates(name, servers, options, callers, send, each))
    return min(ratios) >= LEAST_RATIO


def _set_up(options, example, *arguments):
    command = [sys.executable, options.against / "examples" / example / "set_up.py", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def _kilobytes(rollup, name):
    return int(rollup.partition(f"\n{name}:")[2].split()[0])


PARTS = {part.__name__: part for part in (calls, ocr, embeddings)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--against", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=10, help="for each row")
    options = parser.parse_args()
    print("| Work | Inside the worker | Outside | Change |\n| --- | --- | --- | --- |")
    reached = []
    for name in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as root:
            reached.append(PARTS[name](Path(root), options))
    return int(not all(reached))


if __name__ == "__main__":
    sys.exit(main())
