"""A native crash is blamed on what caused it, and on nothing else."""

import asyncio
import os
import signal
import subprocess
import sys

import httpx
import pytest

from jitserve.core.crashes import Crash
from jitserve.repository.loads import Load
from jitserve.scheduling import running
from jitserve.scheduling.running import Note, Work
from jitserve.server import quarantine
from jitserve.server.load_blame import LoadBlame
from jitserve.system.shared_files import shared_file
from jitserve_engines.errors import LoadError
from tests.onnx_models import ENDLESS, adder, counter
from tests.service.functions.folders import post, write_code
from tests.service.test_overload import request, send
from tests.service.test_scheduler import on_loop, until
from tests.serving import wait_until

GUILTY, BUSY = Work(1, "guilty", "1", "forward"), Work(2, "busy", "1", "forward")
ADMIN = {"Authorization": "Bearer root"}

# Real faults, on the threads where a kernel or a compiler would have them.
FAULTS = """
import ctypes, sys
if "jitserve.server.worker_main" in sys.orig_argv:
    from jitserve.repository.building.warming import Warmer
    from jitserve.scheduling.batch import Batch
    execute, warm = Batch._execute, Warmer.warm

    def faulty_execute(self, calls):
        if calls[0].id.startswith("poison"):
            ctypes.string_at(0)
        if calls[0].id == "long":
            print("the long call has begun", flush=True)
        execute(self, calls)

    def faulty_warm(self, *arguments):
        if self._load.scanned.path.name == "13":
            ctypes.string_at(0)
        if self._load.scanned.path.name == "99":
            ctypes.PyDLL(None).sleep(10_000)  # It holds the interpreter.
        return warm(self, *arguments)

    Batch._execute, Warmer.warm = faulty_execute, faulty_warm
"""
OUTER = """
@jitserve.function
def count(context: jitserve.Context) -> int:
    return int(context.call("guilty.forward", 2)[0])"""


def crash(*works, is_fault=True):
    return Crash.of("SIGSEGV", is_fault, [Note(work, [work.model]) for work in works])


def test_the_thread_that_crashed_or_else_the_innermost_call_is_the_culprit():
    beside = Note(BUSY, ["b"])
    assert Crash.of("", True, [Note(GUILTY, ["a"], has_crashed=True), beside]).culprit == GUILTY
    assert Crash.of("", True, [Note(GUILTY, ["a"]), beside]).culprit is None
    assert Crash.of("", True, [Note(GUILTY, ["a", "b"], depth=1), beside]).culprit == GUILTY


def test_a_crash_on_a_thread_that_a_task_started_is_that_tasks():
    code = f"""import ctypes
from jitserve.scheduling import call, running
running.share(open(0, "r+b"))
running.begin([call.Call(id="beside", tag={BUSY.tag!r})])
with running.noted(call.Call(id="a", tag={GUILTY.tag!r})), running.thread_pool(1, "") as threads:
    threads.submit(ctypes.string_at, 0)"""
    with shared_file() as notes:
        assert (
            subprocess.run([sys.executable, "-c", code], stdin=notes).returncode == -signal.SIGSEGV
        )
        assert Crash.of("", True, running.read(notes)).suspects == {GUILTY: ["a"]}


def test_a_call_that_only_the_end_of_its_worker_stops_is_named():
    code = f"""from jitserve.scheduling import call, running
import threading
running.share(open(0, "r+b"))
beside = threading.Thread(target=running.begin, args=([call.Call(id="b", tag={BUSY.tag!r})],))
beside.start()
beside.join()
running.end_process([call.Call(id="a", tag={GUILTY.tag!r})])"""
    with shared_file() as notes:
        subprocess.run([sys.executable, "-c", code], stdin=notes)
        assert Crash.of("", True, running.read(notes)).suspects == {GUILTY: ["a"]}


@pytest.mark.parametrize(
    ("crashes", "blamed"),
    [
        ([crash(GUILTY)] * 2, []),
        ([crash(GUILTY)] * 3, [GUILTY]),
        ([crash(GUILTY, is_fault=False)] * 5, []),
        ([crash(GUILTY, BUSY)] * 5, []),
        ([crash(BUSY, GUILTY)] * 2 + [crash(GUILTY), crash(BUSY), crash(BUSY, GUILTY)], [GUILTY]),
        ([crash(GUILTY)] * 2 + [crash(GUILTY._replace(load_id=3))], []),
    ],
)
@on_loop
async def test_only_a_function_that_keeps_crashing_goes_into_quarantine(crashes, blamed):
    keeper = quarantine.Quarantine(lambda: None)
    for each in crashes:
        keeper.note(each)
    assert list(keeper.reasons) == blamed


@on_loop
async def test_a_quarantine_ends_and_crashes_are_forgotten(monkeypatch):
    keeper = quarantine.Quarantine(lambda: None)
    keeper.note(crash(BUSY))
    keeper.note(crash(BUSY))
    keeper.note(crash(GUILTY))
    keeper.note(crash(GUILTY))
    with monkeypatch.context() as patch:
        loop = asyncio.get_running_loop()
        patch.setattr(loop, "call_later", lambda _, *call: loop.call_soon(*call))
        keeper.note(crash(GUILTY))
    assert list(keeper.reasons) == [GUILTY]
    await until(lambda: not keeper.reasons)
    monkeypatch.setattr(quarantine, "MINUTES", 0)
    keeper.note(crash(BUSY))
    assert not keeper.reasons


OWN, OTHER = Work(7, "m", "1"), Work(8, "n", "1")


@pytest.mark.parametrize(
    ("death", "is_restore", "fails_at"),
    [
        (crash(OWN), False, 1),
        (crash(OWN), True, 2),
        (crash(OWN, is_fault=False), False, 2),
        (crash(OWN, BUSY), False, 2),
        (crash(OWN, OTHER), False, 4),
        (crash(OTHER), False, None),
        (crash(GUILTY), True, None),
    ],
)
def test_a_load_fails_as_soon_as_it_is_clear_that_it_kills_workers(death, is_restore, fails_at):
    blame, load = LoadBlame(), Load(7, "m", None, None, is_restore=is_restore)
    for _ in range((fails_at or 10) - 1):
        blame.note(load, death)
    if fails_at:
        with pytest.raises(LoadError, match="SIGSEGV"):
            blame.note(load, death)


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    (folder / "sitecustomize.py").write_text(FAULTS)
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return {"JITSERVE_ADMIN_KEYS": "root", "PYTHONPATH": paths}


def count(server, model, **headers):
    return server.post(f"/v1/models/{model}:predict", {"inputs": 2}, headers=headers)


def run_for_ever(server, model, request_id):
    body, header = {"inputs": ENDLESS}, f"X-Request-Id: {request_id}"
    connection = send(server, request(f"/v1/models/{model}:predict", body, header))
    wait_until(lambda: server.metric("jitserve_engines_busy", model=model))
    return connection


@pytest.mark.slow
def test_a_function_that_keeps_crashing_is_refused_while_all_others_serve(serve, env, tmp_path):
    for name in ("guilty", "busy"):
        counter(tmp_path / name)
    write_code(tmp_path / "outer", OUTER)
    server = serve(tmp_path, "--allow-python", env=env)
    server.http.headers["Connection"] = "close"
    for request_id in ("poison-1", "poison-2"):
        with run_for_ever(server, "busy", "beside"), pytest.raises(httpx.TransportError):
            count(server, "guilty", **{"X-Request-Id": request_id})
        server.wait_for_log(f"SIGSEGV, while running guilty.forward version 1 for .* {request_id} ")
    assert "beside" not in server.log and count(server, "guilty").is_success
    with run_for_ever(server, "guilty", "long"):
        server.wait_for_log("the long call has begun")  # It has its engine before its thread runs.
        os.kill(server.workers[0], signal.SIGFPE)
        server.wait_for_log("SIGFPE, .* model=guilty function=forward request_id=long")
    for reply in (count(server, "guilty"), post(server, "outer.count")):
        assert reply.status_code == 503 and "quarantine" in reply.text and "SIGFPE" in reply.text
    assert count(server, "busy").json() == {"outputs": 2}
    assert "quarantine" in server.get("/v1/models/guilty").json()["errors"][0]
    probes = ("/v2/models/guilty/ready", "/v2/health/ready", "/v2/health/live")
    assert [server.get(path).status_code for path in probes] == [503, 200, 200]
    assert server.metric("jitserve_crashes_total", model="guilty", function="forward") == 3
    assert server.metric("jitserve_quarantined") == 1
    assert server.post("/v2/repository/models/guilty/load", headers=ADMIN).is_success
    assert count(server, "guilty").json() == {"outputs": 2}


@pytest.mark.slow
def test_a_load_that_crashes_or_never_ends_fails_and_the_old_version_serves(serve, env, tmp_path):
    adder(tmp_path / "m/1", 1)
    server = serve(tmp_path, "--watch", "--load-timeout", 8, "--grace", 0, env=env)
    server.http.headers["Connection"] = "close"
    adder(tmp_path / "m/13", 13)
    adder(tmp_path / "innocent", 5)
    server.wait_for_log(r"m version 13 cannot load: it crashed the worker .*SIGSEGV")
    server.wait_for_log("innocent version 1 is ready")
    adder(tmp_path / "m/99", 99)
    server.wait_for_log("(?s)m version 99 cannot load: loading took more than 8 s.*is back")
    for model, y in (("m", 1), ("innocent", 5)):
        reply = server.post(f"/v1/models/{model}:predict", {"inputs": [[0]]})
        assert reply.json() == {"outputs": [[y]]}
    assert server.metric("jitserve_worker_deaths_total") == 2
