"""Output that nobody reads holds nothing up."""

import io
import os
import re
import signal
import subprocess
import sys
import termios

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.onnx_models import adder
from tests.service.functions.folders import write_code
from tests.serving import PATIENCE, wait_until

NOISE = """import os
@jitserve.function
def shout() -> int:
    for _ in range(1000):
        print("p" * 999, flush=True)
        os.write(2, b"n" * 999 + b"\\n")
    return 1"""
RELAYED = "from jitserve.output.log_relay import relay_output; relay_output(); import os; "


def dropped(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return next(f.samples[0].value for f in families if f.name == "jitserve_log_lines_dropped")


@pytest.mark.slow
def test_a_server_whose_output_is_not_read_serves_counts_what_it_drops_and_stops(tmp_path):
    adder(tmp_path / "m", 1)
    write_code(tmp_path / "loud", NOISE)
    flags = ["--port=0", "--allow-python", "--access-log", "--drain-delay=0"]
    command = [sys.executable, "-m", "jitserve", "serve", tmp_path, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        try:
            url = next(m[0] for line in server.stderr if (m := re.search(rb"http://\S+", line)))
            with httpx.Client(base_url=url.decode(), timeout=PATIENCE, trust_env=False) as http:
                wait_until(lambda: http.get("/v2/health/ready").is_success)
                assert http.post("/v1/models/loud/functions/shout").is_success
                for _ in range(50):  # A worker's own lines.
                    assert http.get("/" + "x" * 8000).status_code == 404
                assert http.post("/v1/models/m:predict", json={"inputs": [[1]]}).is_success
                wait_until(lambda: dropped(http) > 1000)
            server.send_signal(signal.SIGTERM)
            assert server.wait(PATIENCE) == 0
        finally:
            server.kill()


def test_a_reader_gets_every_line_in_order_and_the_last_words_too():
    code = "[os.write(1 + n % 2, b'%d\\n' % n) for n in range(5000)]; raise SystemExit('the end')"
    command = [sys.executable, "-c", RELAYED + code]
    output = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
    assert output.decode().splitlines() == [*map(str, range(5000)), "the end"]


def test_a_terminal_stays_one():
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (20, 77))
    code = RELAYED + "print(os.isatty(1), os.get_terminal_size(2).columns)"
    subprocess.run([sys.executable, "-c", code], stdout=terminal, stderr=terminal, check=True)
    assert io.FileIO(screen, closefd=False).readline() == b"True 77\r\n"
    os.close(screen)
    os.close(terminal)
