"""Whatever users' code does costs only its own model's calls. Linux only."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from jitserve.functions.processes.job import Job, Profile
from tests import onnx_models
from tests.service.functions.folders import copy_code, post, result, route
from tests.service.test_overload import request, send
from tests.service.test_workers import is_alive
from tests.serving import FOR_PYTHON_TO_RESPOND, Server, freeze, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SOON = {"x-request-timeout": "2.5"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("faults")
    settings = "processes = 2\n[functions.hang]\nengines = 2\n[functions.nap]\nengines = 1"
    (copy_code("faults", root / "m") / "jitserve.toml").write_text(settings)
    (copy_code("faults", root / "calm") / "jitserve.toml").write_text("processes = 1")
    onnx_models.adder(root / "adder", 1)
    return root


@pytest.fixture(scope="module")
def server(root):
    with Server(root, "--allow-python") as started:
        workers, calm = started.workers, result(post(started, "calm.pid"))
        yield started
        assert (started.workers, result(post(started, "calm.pid"))) == (workers, calm)


@pytest.fixture
def pid(server):
    """Of the process that takes the calls, once it is ready for one with a short deadline."""
    return result(post(server, "m.pid"))


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as threads:
        yield threads


def restarts(server, cause):
    return server.metric("jitserve_python_restarts_total", model="m", cause=cause)


def test_the_code_keeps_its_state_in_a_small_process_of_its_own(server, pid, pool):
    assert pid not in (server.process.pid, *server.workers)
    counts = pool.map(lambda _: result(post(server, "m.count")), range(20))
    assert sorted(counts) == list(range(1, 21))
    heavy = {"onnxruntime", "onnx", "fastapi", "uvloop", "pydantic_settings", "jitserve.server"}
    assert heavy.isdisjoint(result(post(server, "m.modules")))


@pytest.mark.parametrize(("name", "how"), [("segfault", "SIGSEGV"), ("leave", "exit code 3")])
def test_a_crash_costs_only_its_call(server, pid, name, how):
    before = restarts(server, "crash")
    assert post(server, f"m.{name}", {"x-request-id": name}).status_code == 500
    assert result(post(server, "m.pid")) != pid
    assert restarts(server, "crash") == before + 1
    server.wait_for_log(f"of m version 1 .process {pid}.: .*{how} .*'m.{name}' .request {name}.")
    if how == "SIGSEGV":
        server.wait_for_log(r'functions.py", line \d+ in segfault')


@pytest.mark.slow
def test_a_call_to_a_process_that_froze_between_calls_is_answered_by_the_next(server, pid):
    freeze(pid)
    assert result(post(server, "m.pid")) != pid
    server.wait_for_log(f"process {pid}.: it has not responded for 5 s")


@pytest.mark.slow
def test_a_function_that_keeps_crashing_is_refused_and_its_neighbours_are_not(
    server, pool, tmp_path
):
    for mark in (tmp_path / str(n) for n in range(3)):
        beside = pool.submit(post, server, "m.wait", mark=str(mark))
        wait_until(mark.exists)
        assert post(server, "m.abort").status_code == 500
        assert (beside.result().status_code, "SIGABRT" in beside.result().text) == (503, True)
    wait_until(lambda: server.metric("jitserve_quarantined", function="abort"))
    assert "quarantine" in post(server, "m.abort").text
    assert server.metric("jitserve_quarantined") == 1


def test_a_process_that_dies_unused_loses_no_call_and_leaves_nothing(server, pid):
    program = result(post(server, "m.start_a_program"))
    os.kill(pid, signal.SIGKILL)
    assert result(post(server, "m.pid")) != pid
    wait_until(lambda: not is_alive(program))


def test_hung_calls_in_every_slot_are_stopped_and_others_are_spared(serve, root, pool, tmp_path):
    server = serve(root / "m", "--allow-python", patient=[FOR_PYTHON_TO_RESPOND])
    pid, marks = result(post(server, "m.pid")), [tmp_path / each for each in ("sleep", "loop")]
    spared = pool.submit(post, server, "m.wait", mark=str(tmp_path / "spared"))
    wait_until((tmp_path / "spared").exists)
    hung = [pool.submit(post, server, "m.hang", SOON, how=m.name, mark=str(m)) for m in marks]
    assert [each.result().status_code for each in hung] == [504, 504]
    assert post(server, "m.hang", how=0, mark="").status_code == 400  # It has had a slot.
    wait_until(lambda: not marks[1].exists())
    assert result(post(server, "m.pid")) != pid
    (tmp_path / "spared").unlink()
    assert result(spared.result()) == pid
    wait_until(lambda: not is_alive(pid))
    assert restarts(server, "overrun") == 1
    server.wait_for_log(f"restarting a Python process of m version 1 .process {pid}.: .*'m.hang'")


def test_code_that_ends_by_itself_keeps_its_process(server, pid, tmp_path):
    assert post(server, "m.wait", SOON, mark=str(tmp_path / "mark")).status_code == 504
    wait_until(lambda: not server.metric("jitserve_engines_busy", function="wait"))
    assert result(post(server, "m.pid")) == pid


@pytest.mark.slow
def test_a_call_that_is_late_only_because_it_waited_keeps_its_process(server, pid, pool):
    first = pool.submit(post, server, "m.nap", seconds=4)
    wait_until(lambda: server.metric("jitserve_engines_busy", function="nap"))
    assert post(server, "m.nap", {"x-request-timeout": "4.2"}, seconds=2).status_code == 504
    assert result(first.result()) == result(post(server, "m.nap", seconds=0)) == pid


@pytest.mark.parametrize(("waited", "grace"), [(0, 1), (4, 5), (60, 9)])
def test_a_late_call_gets_back_its_wait_up_to_twice_what_such_a_call_lasts(waited, grace):
    invocation = SimpleNamespace(call=SimpleNamespace(queued_at=100), started_at=100 + waited)
    assert Job(invocation, Profile(is_async=False, seconds=4), id).grace == grace


@pytest.mark.slow
def test_a_held_interpreter_stalls_no_other_model_and_loses_no_later_call(
    server, pid, pool, tmp_path
):
    mark = tmp_path / "mark"
    hung = pool.submit(post, server, "m.hang", SOON, how="regex", mark=str(mark))
    wait_until(mark.exists)
    assert server.get("/v2/health/live").is_success
    assert post(server, "adder.forward", x=[[1]]).is_success
    assert post(server, "calm.pid").is_success
    assert hung.result().status_code == 504
    assert result(post(server, "m.pid")) != pid
    wait_until(lambda: not is_alive(pid))


@pytest.mark.slow
def test_a_blocked_event_loop_loses_no_later_call(server, pid, tmp_path):
    assert post(server, "m.hang_async", SOON, mark=str(tmp_path / "mark")).status_code == 504
    assert result(post(server, "m.pid_async")) != pid
    wait_until(lambda: not is_alive(pid))


@pytest.mark.slow
def test_hung_calls_whose_callers_left_make_way(server, pid, tmp_path):
    for mark in (tmp_path / "first", tmp_path / "second"):
        with send(server, request(route("m.hang"), {"inputs": {"how": "", "mark": str(mark)}})):
            wait_until(mark.exists)
    assert post(server, "m.hang", {"x-request-timeout": "20"}, how=0, mark="").status_code == 400
    wait_until(lambda: not is_alive(pid))


@pytest.mark.slow
def test_code_that_no_longer_imports_says_so_until_it_does(server, root, pid):
    (root / "m" / "broken").touch()
    while (reply := post(server, "m.pid")).is_success:
        os.kill(result(reply), signal.SIGKILL)
    assert (reply.status_code, "a file is missing" in reply.text) == (503, True)
    (root / "m" / "broken").unlink()
    wait_until(lambda: post(server, "m.pid").is_success)


@pytest.mark.slow
def test_computing_calls_spread_over_processes_and_none_outlives_the_server(serve, root, pool):
    def pids(model):
        replies = pool.map(lambda _: post(server, f"{model}.compute", seconds=0.02), range(2))
        return set(map(result, replies))

    server = serve(root, "--allow-python")
    both = wait_until(lambda: len(found := pids("m")) == 2 and found)
    assert pids("calm") == pids("calm") == {result(post(server, "calm.pid"))}
    program = result(post(server, "m.start_a_program"))
    for each in both:
        freeze(each)  # So that they cannot leave by themselves.
    server.process.kill()
    wait_until(lambda: not any(map(is_alive, both)), "the processes to end")
    wait_until(lambda: not is_alive(program), "their program to end")


def test_a_program_ends_with_its_process_even_if_the_worker_never_sees_that_end(serve, tmp_path):
    server = serve(copy_code("faults", tmp_path / "m"), "--allow-python", "--workers", "1")
    pid, program = result(post(server, "m.pid")), result(post(server, "m.start_a_program"))
    freeze(*server.workers)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))
    server.process.kill()
    wait_until(lambda: not is_alive(program))
