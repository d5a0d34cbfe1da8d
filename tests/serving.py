"""A real `jitserve serve` process on a loopback port that the system picks."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from jitserve.client.lending import LendingTransport

PATIENCE = int(os.environ.get("TEST_PATIENCE", "90"))
"""Seconds after which a wait counts as a hang. No test asserts that something is quick."""

# A worker waits only briefly for each of these, so a pause of the machine can end that wait.
FOR_A_WORKER_TO_ACCEPT = "server.acceptor.RETRY_SECONDS"
FOR_A_WORKER_TO_TAKE_ITS_SLOT = "scheduling.slots._STALE_SECONDS"
FOR_A_WORKER_TO_COUNT = "scheduling.barrier._PATIENCE_SECONDS"
FOR_A_CLIENT_TO_CLOSE = "transports.grpc.connection._LINGER_SECONDS"
FOR_A_SHADOW_TO_LOAD = "core.shadows._LOAD_SECONDS"
FOR_PYTHON_TO_RESPOND = "functions.processes.probes._STALL_SECONDS"
FOR_PYTHON_TO_STOP = "functions.processes.job.GRACE_SECONDS"
FOR_PYTHON_TO_EXIT = "functions.processes.process.GRACE_SECONDS"
FOR_AN_UPLOAD_TO_GO_ON = "core.uploads._LOOKS_UNTIL_STALLED"


def wait_until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def http_client(url, verify=True):
    """Threads may share it."""
    # Reading the trusted certificates is slow, and plain HTTP has no use for them.
    tls = httpx.create_ssl_context(verify=url.startswith("https") and verify, trust_env=False)
    transport = LendingTransport(tls, trust_env=False)
    return httpx.Client(base_url=url, timeout=PATIENCE, transport=transport, trust_env=False)


def children(pid):
    """Linux only."""
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):  # That thread has just ended.
            found += map(int, listing.read_text().split())
    return found


def freeze(pid):
    """Linux only. One thread takes the signal, and the others run on until it has had its turn."""

    def is_stopped(stat):
        try:
            return stat.read_text().rpartition(")")[2].split()[0] in "TZ"
        except OSError:  # That thread has just ended.
            return True

    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: all(map(is_stopped, Path(f"/proc/{pid}/task").glob("*/stat"))), "a stop")


def _patient_variables(limits):
    paths = filter(None, [str(Path(__file__).with_name("patient")), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(paths), "TEST_PATIENT": " ".join(limits)}


class Server:
    """Returns once start-up has ended, whether or not every model loaded.

    Its workers never reach the limits in `patient`, such as `FOR_A_WORKER_TO_ACCEPT`.
    """

    def __init__(self, *arguments, env=None, wait=True, verify=True, command=None, patient=()):
        descriptor, name = tempfile.mkstemp(suffix=".log")
        self._log_path = Path(name)
        program = command or [sys.executable, "-m", "jitserve"]
        with os.fdopen(descriptor, "w") as log:
            self.process = subprocess.Popen(
                [*program, "serve", *map(str, arguments)],
                env={
                    **os.environ,
                    "JITSERVE_PORT": "0",
                    "JITSERVE_DRAIN_DELAY": "0",
                    **(_patient_variables(patient) if patient else {}),
                    **(env or {}),
                },
                stdout=log,
                stderr=log,
            )
        self.http = None
        try:
            self.url = self.wait_for_log(r"listening on (https?://[\d.]+:\d+)")[1]
            self.address = self.url.partition("://")[2]
            self.port = int(self.address.rpartition(":")[2])
            self.http = http_client(self.url, verify)
            if wait:
                self.wait_for_log(r'Try it:\s+curl.*\n|Waiting for models|"started"')
        except BaseException:
            self.stop()
            raise

    @property
    def grpc_address(self):
        """If it was started with `--grpc-port 0`."""
        return self.wait_for_log(r"gRPC is on ([\d.]+:\d+)")[1]

    @property
    def workers(self):
        return children(self.process.pid)

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_for_log(self, pattern):
        def found():
            has_ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not has_ended, f"the server exited:\n{self.log}"
            return match

        return wait_until(found, f"'{pattern}' in the log")

    def get(self, path, **options):
        return self.http.get(path, **options)

    def post(self, path, body=None, **options):
        return self.http.post(path, json=body, **options)

    def call(self, model, function, *arrays):
        """Call through the V1 route, and return arrays of the types that metadata gives."""
        described = self.get(f"/v1/models/{model}").json()["functions"][function]
        names = [spec["name"] for spec in described["inputs"]]
        inputs = {name: array.tolist() for name, array in zip(names, arrays, strict=True)}
        reply = self.post(f"/v1/models/{model}/functions/{function}", {"inputs": inputs})
        assert reply.status_code == 200, reply.text
        outputs = zip(reply.json()["outputs"].values(), described["outputs"], strict=True)
        return [np.array(value, spec["dtype"]) for value, spec in outputs]

    def metric(self, name, **labels):
        """The sum of the samples with that name and those labels."""
        lines = self.get("/metrics").text.splitlines(keepends=True)
        # Parsing all of them would take tenths of a second.
        wanted = (line for line in lines if line.startswith((f"{name}{{", f"{name} ")))
        families = text_string_to_metric_families("".join(wanted))
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def stop(self):
        if self.http is not None:
            self.http.close()
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()
        self._log_path.unlink(missing_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
