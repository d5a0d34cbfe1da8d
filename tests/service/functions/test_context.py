"""Calls from one function to another, and the limits on both."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import onnx_models
from tests.service.functions.folders import copy_code, post, result
from tests.serving import wait_until

SOON = {"x-request-timeout": "0.3"}


def test_the_context_describes_the_version_that_shares_the_code(server):
    about = result(post(server, "layer.about", headers={"x-request-id": "mine"}))
    attributes = server.get("/v1/models/layer/attributes").json()["attributes"]
    assert attributes.keys() == about.pop("attributes").keys() != set()
    assert about == {
        "model": "layer",
        "version": "7",
        "request_id": "mine",
        "folders": ["layer", "7"],
    }


@pytest.mark.parametrize(
    ("name", "expected"), [("adder.forward", [[3]]), ("adder", [[3]]), ("values.double", [[4]])]
)
def test_a_function_calls_saved_and_python_functions(server, name, expected):
    assert result(post(server, "chains.relay", name=name, x=[[2]])) == expected


def test_inner_calls_batch_are_counted_and_outnumber_the_queue(server):
    def counts():
        calls = server.metric("jitserve_calls_total", model="adder", outcome="ok")
        return calls, server.metric("jitserve_batch_size_count", model="adder")

    calls, runs = counts()
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: post(server, "chains.many", count=100), range(6)))
    assert all(result(reply) == list(range(1, 101)) for reply in replies)
    assert counts()[0] == calls + 600
    assert counts()[1] < runs + 300
    assert result(post(server, "chains.many", count=0)) == []
    assert server.metric("jitserve_calls_total", function="many", outcome="ok") == 7


def test_objects_pass_between_functions_and_models(server):
    assert result(post(server, "chains.objects")) == [True, 2 << 20, "mine", "2 bytes"]


def test_large_arrays_cross_unchanged(server):
    assert result(post(server, "chains.large")) is True


def test_async_functions_await_calls_side_by_side(server):
    assert result(post(server, "chains.gathered", count=30)) == list(range(2, 32))


def test_a_refused_inner_call_is_the_fault_of_whoever_made_the_value(server):
    assert post(server, "chains.relay", name="adder", x=[1]).status_code == 400
    assert post(server, "chains.relay", name="lookup", x=[[99]]).status_code == 400
    assert post(server, "chains.relay", name="values.double", x=["a"]).status_code == 400
    assert post(server, "chains.misuse").status_code == 500
    assert result(post(server, "chains.misuse", catch=True)) == "caught"


def test_a_cycle_or_an_unknown_name_is_a_500_that_names_it(server):
    reply = post(server, "chains.hen")
    assert reply.status_code == 500
    assert "cycle: chains.hen -> chains.egg -> chains.hen" in reply.text
    reply = post(server, "chains.relay", name="adder.back", x=[1])
    assert reply.status_code == 500
    assert "Available: forward" in reply.text


def test_full_pools_that_call_each_other_do_not_deadlock(server):
    with ThreadPoolExecutor(2) as pool:
        ping = pool.submit(post, server, "chains.ping", then="pong")
        pong = pool.submit(post, server, "chains.pong", then="ping")
    assert (result(ping.result()), result(pong.result())) == ("pong", "ping")


def test_an_async_function_may_block_on_a_call_that_needs_its_loop(server):
    assert result(post(server, "chains.stalling")) == "reached"


def test_the_deadline_stops_inner_runs_and_async_functions(server, tmp_path):
    assert post(server, "chains.count", SOON, n=onnx_models.ENDLESS).status_code == 504
    assert result(post(server, "chains.count", n=3)) == 3  # Both have one engine.
    later = {"x-request-timeout": "3"}  # The function must have begun by then.
    assert post(server, "chains.patient", later, mark=str(tmp_path / "ended")).status_code == 504
    wait_until((tmp_path / "ended").exists)


@pytest.mark.slow
def test_a_request_sees_one_version_of_each_model(serve, tmp_path):
    models, started, go = tmp_path / "models", tmp_path / "started", tmp_path / "go"
    copy_code("chains", models / "chains")
    onnx_models.adder(models / "adder" / "1", 1)
    server = serve(models, "--allow-python", "--watch")
    with ThreadPoolExecutor(1) as pool:
        early = pool.submit(post, server, "chains.twice", started=str(started), go=str(go))
        wait_until(started.exists)
        onnx_models.adder(models / "adder" / "2", 2)
        server.wait_for_log("adder version 1 is no longer served")
        go.touch()
    assert result(early.result()) == [1, 1]
    assert result(post(server, "chains.twice", started=str(started), go=str(go))) == [2, 2]


@pytest.mark.slow
def test_stuck_functions_fill_only_their_own_queue_and_let_the_server_stop(serve, tmp_path):
    models = tmp_path / "models"
    (copy_code("chains", models / "chains") / "jitserve.toml").write_text("engines = 1")
    onnx_models.adder(models / "adder", 1)
    server = serve(models, "--allow-python", "--max-queue", 1, "--grace", 0)
    with ThreadPoolExecutor(3) as pool:
        waiting = []
        for name in ("stuck", "stuck_async"):
            waiting.append(pool.submit(post, server, f"chains.{name}", mark=str(tmp_path / name)))
            wait_until((tmp_path / name).exists)
        waiting.append(pool.submit(post, server, "chains.stuck", mark="unused"))
        wait_until(lambda: server.metric("jitserve_queue_depth", function="stuck") == 1)
        refused = post(server, "chains.stuck", mark="unused")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert result(post(server, "chains.many", count=2)) == [1, 2]
        server.process.send_signal(signal.SIGTERM)
    assert [reply.result().status_code for reply in waiting] == [503] * 3
    assert server.process.wait(60) == 0
