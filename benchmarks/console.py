"""What an open console costs the server: its CPU time with and without a tab in Chromium.

python -m benchmarks.console [--models 20] [--seconds 30]
"""

import argparse
import tempfile
import time
from pathlib import Path

from tests.console.browser import new_tab
from tests.onnx_models import adder
from tests.serving import Server, children


def cpu_seconds(pid: int) -> float:
    """Of a process and all below it. Linux only."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    own = sum(int(each.read_text().split()[0]) for each in threads) / 1e9
    return own + sum(map(cpu_seconds, children(pid)))


def percent_of_a_core(server: Server, seconds: float) -> float:
    before = cpu_seconds(server.process.pid)
    time.sleep(seconds)
    return 100 * (cpu_seconds(server.process.pid) - before) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        for number in range(options.models):
            adder(Path(root, f"model{number}"), 1)
        with Server(root, "--workers", 2) as server, new_tab() as tab:
            tab.goto(server.url)
            tab.get_by_role("heading", name="Overview").wait_for()
            watched = percent_of_a_core(server, options.seconds)
            tab.close()
            alone = percent_of_a_core(server, options.seconds)
    print(f"{options.models} models: {alone:.2f}% of a core alone, {watched:.2f}% with a console")


if __name__ == "__main__":
    main()
