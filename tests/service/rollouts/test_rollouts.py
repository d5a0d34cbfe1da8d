"""Rollouts on a server with two workers. Version N of an adder adds N."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import jitserve
from jitserve.core.routing import Split
from jitserve.core.shadows import MOST_WAITING
from tests import onnx_models
from tests.service import grpc_calls
from tests.service.updating import answer, await_error, errors, load, under_load
from tests.serving import Server, http_client, wait_until

SPLIT = "[traffic]\n1 = 50\n2 = 50\n"
GUARD = "[guard]\nmax_error_rate = 0.2\nmin_calls = 10\n"
SETTINGS = {
    "rolled": "[traffic]\n1 = 100\n",
    "split": f"{SPLIT}[labels]\nstable = 1\ncanary = 2\n",
    "shadowed": "shadow = 2\n",
    "endless": "shadow = 2\nengines = 1\ntimeout = 600\n",
    "guarded": SPLIT + GUARD,
    "slow": f"{SPLIT}[guard]\nmax_latency = 1e-9\nmin_calls = 3\n",
    "python": "shadow = 2\n",
}
CODE = """
import jitserve

@jitserve.function
def outer(context: jitserve.Context, x: float) -> dict:
    (y,) = context.call("split", [[x]])
    (z,) = context.call("shadowed", [[x]])
    if x < 0 and VERSION == 2:
        raise RuntimeError("negative")
    return {"y": float(y[0, 0]), "z": float(z[0, 0]) + (VERSION - 1) * x}
"""


def endless(g):
    x = g.input("x", "float32", [-1, -1])
    start = [g.constant(0), x]
    _, y = g.while_(g.op("ReduceSum", x, keepdims=0) > 100, start, lambda n, y: (n >= 0, n + 1, y))
    g.output("y", y + 1)


def picky(g):
    """It refuses any input of 8 or more."""
    ids = g.op("Cast", g.input("x", "float32", [-1, -1]), to=7)
    g.output("y", g.op("Gather", np.arange(8, dtype="float32") + 2, ids))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("rollouts")
    for name, text in SETTINGS.items():
        for number in (1, 2):
            onnx_models.adder(root / name / str(number), number)
        (root / name / "jitserve.toml").write_text(text)
    onnx_models.save(root / "endless/2/model.onnx", endless)
    onnx_models.save(root / "guarded/2/model.onnx", picky)
    for number in (1, 2):
        (root / f"python/{number}/functions.py").write_text(f"VERSION = {number}\n{CODE}")
    return root


@pytest.fixture(scope="module")
def server(root):
    with Server(root, "--watch", "--workers", 2, "--grpc-port", 0, "--allow-python") as server:
        yield server


def rollout(server, model):
    return server.get(f"/v1/models/{model}").json()["rollout"]


def call(server, model, x=0, key=None, function="forward"):
    """On a new connection, so that both workers get calls."""
    headers = {"Connection": "close"} | ({"X-Routing-Key": key} if key else {})
    inputs = [[x]] if function == "forward" else {"x": x}
    path = f"/v1/models/{model}/functions/{function}"
    return server.post(path, {"inputs": inputs}, headers=headers)


def await_shadow(server, model, calls):
    def has_had_them():
        shadow = rollout(server, model).get("shadow")  # Any worker may answer, also a late one.
        return shadow and shadow["calls"] >= calls and shadow

    return wait_until(has_had_them, "the shadow's calls")


@pytest.mark.slow
def test_a_version_goes_from_shadow_to_all_traffic_and_back_under_load(server, root):
    def edit(text, traffic, answering):
        (root / "rolled/jitserve.toml").write_text(text)
        wait_until(lambda: rollout(server, "rolled")["traffic"] == traffic, text)
        seen_by_all = lambda: {answer(server, "rolled")[0] for _ in range(20)}  # noqa: E731
        wait_until(lambda: seen_by_all() == answering, f"only {answering} to answer")

    with under_load(server, "rolled") as seen:
        edit("shadow = 2\n[traffic]\n1 = 100\n2 = 0", {"1": 100, "2": 0}, {1})
        shadow = await_shadow(server, "rolled", 10)
        assert (shadow["agreement"], shadow["largest_difference"]) == (0, 1)
        assert seen == {(1, 1)}
        edit("[traffic]\n1 = 90\n2 = 10", {"1": 90, "2": 10}, {1, 2})
        edit("[traffic]\n1 = 0\n2 = 100", {"1": 0, "2": 100}, {2})
        for text, error in (("2 = 60\n1 = 60", "add up to 120"), ("9 = 100", "has no folder")):
            edit(f"[traffic]\n{text}", {"1": 0, "2": 100}, {2})
            await_error(server, "rolled", error)
            assert answer(server, "rolled") == (2, 2)
        edit("[traffic]\n1 = 100", {"1": 100}, {1})
    assert seen == {(1, 1), (2, 2)}
    assert errors(server, "rolled") == []
    assert server.metric("jitserve_loads_total", model="rolled", outcome="ok") == 2
    assert all(each["errors"] == 0 for each in rollout(server, "rolled")["versions"].values())


@pytest.mark.slow
def test_the_load_route_loads_nothing_again_for_another_routing(serve, tmp_path):
    for number in (1, 2):
        onnx_models.adder(tmp_path / f"m/{number}", number)
    (tmp_path / "m/jitserve.toml").write_text("[traffic]\n1 = 100\n2 = 0")
    server = serve(tmp_path, env={"JITSERVE_ADMIN_KEYS": "root"})
    (tmp_path / "m/jitserve.toml").write_text("[traffic]\n1 = 0\n2 = 100")
    for loads in (2, 4):  # The second time, a reload is all that can be meant.
        assert (load(server, "m").status_code, answer(server, "m")) == (200, (2, 2))
        assert server.metric("jitserve_loads_total", model="m", outcome="ok") == loads
    for shares, status in (("1 = 10\n2 = 100", 400), ("1 = 0\n2 = 100", 200)):  # A mistake, undone.
        (tmp_path / "m/jitserve.toml").write_text(f"[traffic]\n{shares}")
        assert (load(server, "m").status_code, answer(server, "m")) == (status, (2, 2))
    assert server.metric("jitserve_loads_total", model="m", outcome="ok") == 4


def test_a_key_gets_one_version_on_every_worker_and_transport_and_in_inner_calls(server):
    split, stub = Split("split", {1: 50, 2: 50}), grpc_calls.stub_for(server)
    for key in "abcdefgh":
        version = split.choose(key.encode())
        assert call(server, "split", key=key).json()["outputs"]["y"] == [[version]]
        reply = stub.ModelInfer(grpc_calls.add("split"), metadata=[("x-routing-key", key)])
        assert reply.model_version == str(version)
        outer = call(server, "python", key=key, function="outer")
        assert outer.json()["outputs"]["result"]["y"] == version
    assert server.metric("jitserve_traffic_share", model="split", version="2") == 0.5


@pytest.mark.parametrize("place", ["labels/canary", "versions/canary"])
def test_a_label_stands_wherever_a_version_may(server, place):
    v1, v2 = (f"/{api}/models/split/{place}" for api in ("v1", "v2"))
    assert server.post(f"{v1}:predict", {"instances": [[0]]}).json() == {"predictions": [[2]]}
    assert server.post(f"{v1}/functions/forward", {"inputs": [[0]]}).json()["version"] == "2"
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [0]}
    assert server.post(f"{v2}/infer", {"inputs": [tensor]}).json()["model_version"] == "2"
    assert [each["version"] for each in server.get(v1).json()["model_version_status"]] == ["2"]
    assert server.get(f"{v1}/metadata").json()["model_spec"]["version"] == "2"
    assert server.get(f"{v2}/stats").json()["model_stats"][0]["version"] == "2"
    for path in (f"{v1}/attributes", v2, f"{v2}/ready", f"{v2}/config"):
        assert server.get(path).status_code == 200


def test_labels_work_in_the_client_and_over_grpc(server):
    with jitserve.Client(server.url, "split", version="canary") as client:
        assert client.function("forward")(np.float32([[0]]))[0].item() == 2
    message = grpc_calls.add("split")
    message.model_version = "stable"
    assert grpc_calls.stub_for(server).ModelInfer(message).model_version == "1"
    unknown = server.post("/v1/models/split/labels/beta:predict", {"instances": [[0]]})
    assert unknown.status_code == 404
    assert "1, 2, stable, canary" in unknown.text


def test_every_reply_names_its_version(server):
    for body, status in (({"instances": [[0]]}, 200), ({"instances": "x"}, 400)):
        reply = server.post("/v1/models/split/labels/canary:predict", body)
        assert (reply.status_code, reply.headers["x-model-version"]) == (status, "2")
    with pytest.raises(grpc.RpcError) as caught:
        grpc_calls.stub_for(server).ModelInfer(grpc_calls.request("shadowed", z=np.float32([1])))
    assert dict(caught.value.trailing_metadata())["x-model-version"] == "1"


def test_a_python_shadow_is_compared_and_its_failures_reach_no_caller(server):
    def counts():
        answered = server.metric("jitserve_calls_total", model="shadowed", outcome="ok")
        return answered, server.metric("jitserve_calls_total", model="python", outcome="ok")

    inner, outer = counts()
    before = await_shadow(server, "python", outer)
    for x in (0, 3, -1):
        reply = call(server, "python", x, key="a", function="outer")
        assert reply.json()["outputs"]["result"]["z"] == x + 1
    after = await_shadow(server, "python", outer + 3)
    assert [after[name] - before[name] for name in ("agreed", "differed", "errors")] == [1, 1, 1]
    assert (after["largest_difference"], after["latency"]["p50"] > 0) == (3, True)
    assert server.metric("jitserve_shadow_calls_total", model="python", outcome="error") == 1
    assert server.metric("jitserve_calls_total", model="python", version="2") == 0
    # The shadow's own inner calls are neither counted as callers' nor shadowed in turn.
    assert counts() == (inner + 3, outer + 3)
    assert await_shadow(server, "shadowed", inner + 3)["differed"] == inner + 3


def test_the_guard_withdraws_a_canary_that_is_too_slow(server):
    wait_until(lambda: call(server, "slow") and rollout(server, "slow")["withdrawn"])
    await_error(server, "slow", "calls took more than 1e-09 s")
    assert call(server, "slow/versions/2").json()["version"] == "2"


@pytest.mark.slow
def test_the_guard_withdraws_a_canary_for_all_workers_until_it_is_mended(server, root):
    for _ in range(60):  # Both versions refuse these, so they are not held against either.
        assert call(server, "guarded", "text").status_code == 400
    assert not rollout(server, "guarded")["withdrawn"]
    wait_until(lambda: call(server, "guarded", 9) and rollout(server, "guarded")["withdrawn"])
    server.wait_for_log("guarded: the guard gave the traffic of version 2 to version 1")
    assert server.metric("jitserve_guard_tripped", model="guarded", version="2") == 1

    os.kill(server.workers[0], signal.SIGKILL)
    server.wait_for_log(r"worker \d is back")
    server.http.close()
    server.http = http_client(server.url)
    assert {call(server, "guarded", 9).json()["version"] for _ in range(20)} == {"1"}
    assert rollout(server, "guarded")["traffic"] == {"1": 100, "2": 0}

    onnx_models.adder(root / "guarded/2", 2)
    wait_until(lambda: call(server, "guarded", 9).json()["version"] == "2", "the mended canary")


@pytest.mark.slow
def test_a_shadow_that_never_ends_holds_up_no_caller_and_its_copies_are_shed(server):
    """It comes last, since the shadow keeps a core busy."""
    count = 2 * (MOST_WAITING + 1) + 10
    path = "/v1/models/endless/functions/forward"
    with ThreadPoolExecutor(2) as callers:
        replies = callers.map(lambda _: server.post(path, {"inputs": [[101]]}), range(count))
        assert {each.text for each in replies} == {call(server, "endless", 101).text}
    shadow = rollout(server, "endless")["shadow"]
    assert (shadow["calls"], shadow["shed"] >= 10) == (0, True)
    assert call(server, "endless/versions/2").json()["outputs"]["y"] == [[1]]  # Its only engine.
