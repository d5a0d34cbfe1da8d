"""A closed loop of gRPC calls, sent by `h2load` with one at a time on each connection."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.wrk import Result

_METHOD = "inference.GRPCInferenceService/ModelInfer"
_HEADERS = ("-H", "content-type: application/grpc", "-H", "te: trailers")
_PREFIX_BYTES = 5


def run_h2load(
    port: int, message: bytes, reply_bytes: int, connections: int, seconds: int
) -> Result:
    """h2load does not read gRPC's status, so the bytes of the replies count the successes."""
    if shutil.which("h2load") is None:
        sys.exit("This benchmark needs h2load on the PATH. Debian has it in nghttp2-client.")
    with tempfile.TemporaryDirectory() as folder:
        body, log = Path(folder, "body"), Path(folder, "log")
        body.write_bytes(len(message).to_bytes(_PREFIX_BYTES) + message)
        flags = [f"-c{connections}", f"-D{seconds}", f"--data={body}", f"--log-file={log}"]
        command = ["h2load", *flags, *_HEADERS, f"http://127.0.0.1:{port}/{_METHOD}"]
        output = subprocess.check_output(command, text=True, timeout=seconds + 30)
        if not log.stat().st_size:
            raise ConnectionError(f"no call was answered:\n{output}")
        microseconds = np.loadtxt(log, usecols=2)
    (received,) = re.findall(r"\((\d+)\) data", output)
    successes = int(received) // (_PREFIX_BYTES + reply_bytes)
    return Result(successes / seconds, np.percentile(microseconds, 99) / 1e3)
