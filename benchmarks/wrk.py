"""A closed loop of requests, sent by `wrk`."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

_REPORT = """
function done(summary, latency)
  local failures, p99 = summary.errors.status, latency:percentile(99)
  print(("RESULT %d %d %d %d"):format(summary.requests, failures, summary.duration, p99))
end
"""
_TRACED = """
local sent, after_brace = 0, wrk.body:sub(2)
function request()
  sent = sent + 1
  wrk.headers["traceparent"] = string.format("00-%032x-%016x-01", sent, sent)
  return wrk.format(nil, nil, nil, string.format('{"id":"r%d",%s', sent, after_brace))
end
"""


class Result(NamedTuple):
    rate: float
    """Successes a second."""
    p99_ms: float


def run_wrk(
    url: str,
    body: bytes,
    headers: dict[str, str],
    connections: int,
    seconds: int,
    traced: bool = False,
) -> Result:
    if shutil.which("wrk") is None:
        sys.exit("This benchmark needs wrk on the PATH.")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "body").write_bytes(body)
        script = Path(folder, "load.lua")
        script.write_text(
            f'wrk.method = "POST"\nwrk.body = io.open("{folder}/body", "rb"):read("*a")\n'
            + "".join(f'wrk.headers["{name}"] = "{value}"\n' for name, value in headers.items())
            + _TRACED * traced
            + _REPORT
        )
        flags = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", str(script)]
        output = subprocess.check_output(["wrk", *flags, url], text=True, timeout=seconds + 30)
    requests, failures, microseconds, p99 = map(int, output.split("RESULT")[1].split())
    return Result((requests - failures) / microseconds * 1e6, p99 / 1e3)
