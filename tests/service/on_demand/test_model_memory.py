"""`--model-memory` through a real server, whose budget holds two of its models and a small one."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

from tests import onnx_models
from tests.service import grpc_calls
from tests.service.updating import ADMIN, answer, await_answer, await_error, load, under_load
from tests.serving import FOR_A_SHADOW_TO_LOAD, PATIENCE, Server, http_client, wait_until

NUMBERS = 25_000  # 100 kB.
BUDGET = 290_000
PLAIN = {name: amount for amount, name in enumerate("abcdefgh", 1)}
STATE = 'functions.forward.state.seen.from = "new_seen"'
GATED = """
import time
from pathlib import Path

import jitserve

with open({imports!r}, "a") as imports:
    imports.write("x")
while not Path({gate!r}).exists():
    time.sleep(0.01)


@jitserve.function
def forward(x: int) -> int:
    return x + 1
"""
PIPELINE = """
import numpy as np

import jitserve


@jitserve.function
def forward(context: jitserve.Context, x: float) -> float:
    y = np.float32([[x]])
    for model in "abcd":
        (y,) = context.call(f"{model}.forward", y)
    return float(y[0, 0])
"""


def weighty(folder, amount, numbers=NUMBERS, settings=None):
    """An adder whose amount is the largest of many weights."""

    def build(g):
        x = g.input("x", "float32", [-1, -1])
        weights = np.linspace(0, amount, numbers, dtype="float32")
        g.output("y", x + g.op("ReduceMax", x * 0 + weights, keepdims=1))

    onnx_models.save(folder / "model.onnx", build)
    if settings:
        (folder / "jitserve.toml").write_text(settings)


def summing(folder, numbers):
    """`y` is the sum of all `x` so far."""

    def build(g):
        seen = g.input("x", "float32", [1]) + g.input("seen", "float32", [1])
        g.output("new_seen", seen)
        g.output("y", g.op("ReduceMax", seen * np.linspace(0, 1, numbers, dtype="float32")))

    onnx_models.save(folder / "model.onnx", build)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("on_demand") / "models"
    for name, amount in PLAIN.items():
        weighty(root / name, amount)
    for name in ("updated/1", "falls_back/1", "shadowed/1", "shadowed/2", "overwritten"):
        weighty(root / name, 1)
    (root / "shadowed/jitserve.toml").write_text("shadow = 2")
    (root / "falls_back/2").mkdir()
    (root / "falls_back/2/model.onnx").write_text("broken")
    weighty(root / "kept", 9, 2500, "resident = true")
    weighty(root / "huge", 1, 4 * NUMBERS)
    summing(root / "total", 2)
    (root / "total/jitserve.toml").write_text(STATE)
    onnx_models.counter(root / "counter")
    for number in (1, 2):
        summing(root / f"split/{number}", 2 * NUMBERS)
        onnx_models.adder(root / f"split/{number}", number, "model.plus.onnx")
    (root / "split/jitserve.toml").write_text(f"{STATE}\n[traffic]\n1 = 50\n2 = 50")
    paths = {name: str(root.parent / name) for name in ("imports", "gate")}
    for name, code in (("gated", GATED.format(**paths)), ("pipeline", PIPELINE)):
        (root / name).mkdir()
        (root / name / "functions.py").write_text(code)
    return root


@pytest.fixture(scope="module")
def server(root):
    flags = ["--workers", "2", "--watch", "--allow-python", "--grpc-port", "0", "--max-queue", "8"]
    env, patient = {"JITSERVE_ADMIN_KEYS": "root"}, [FOR_A_SHADOW_TO_LOAD]
    with Server(root, *flags, "--model-memory", BUDGET, env=env, patient=patient) as it:
        yield it


def is_resident(server, model):
    return bool(server.metric("jitserve_model_resident", model=model))


def loads(server, model):
    return server.metric("jitserve_loads_total", model=model, outcome="ok")


def call(server, models):
    for name in models:
        assert answer(server, name) == (1, PLAIN[name])


def push_out(server, model):
    call(server, "fgh")
    wait_until(lambda: not is_resident(server, model), f"{model} to be evicted")


def post_alone(server, path, body, **options):
    """On a connection of its own, so that any worker may get it."""
    return httpx.post(server.url + path, json=body, timeout=PATIENCE, trust_env=False, **options)


def test_models_are_listed_and_ready_before_they_load(server):
    assert server.get("/v2/health/ready").status_code == 200
    assert set(PLAIN) <= set(server.get("/v1/models").json()["models"])
    for name in ("e", "e.forward"):
        assert server.get(f"/v2/models/{name}/ready").status_code == 200
    assert "e version 1" not in server.log.replace("pipeline", "")
    assert (is_resident(server, "e"), is_resident(server, "kept")) == (False, True)


def test_the_least_recently_used_goes_and_counts_go_on(server):
    before = server.metric("jitserve_calls_total", model="b", outcome="ok")
    call(server, "aba")
    # A model cannot go until all workers have heard that it came. This reaches them after that.
    server.post("/v1/models/kept/scratch/drop", headers=ADMIN).raise_for_status()
    call(server, "c")
    assert [is_resident(server, name) for name in ("a", "b", "c", "kept")] == [1, 0, 1, 1]
    assert server.metric("jitserve_calls_total", model="b", outcome="ok") == before + 1
    assert server.metric("jitserve_model_memory_bytes") <= BUDGET
    residency = server.get("/v1/models/b").json()["residency"]
    assert not residency["resident"] and residency["loads"] == residency["evictions"] >= 1
    call(server, "b")
    assert server.metric("jitserve_calls_total", model="b", outcome="ok") == before + 2
    assert server.metric("jitserve_compute_seconds_count", model="b") == before + 2


def test_metadata_is_the_same_in_memory_or_not_and_is_no_use(server):
    def described():
        paths = "/v2/models/e", "/v2/models/e/config", "/v1/models/e/attributes"
        more = "/v1/models/e/metadata", "/v1/models/e/functions/forward/example"
        return [server.get(path).raise_for_status().json() for path in (*paths, *more)]

    call(server, "ab")
    unopened = described()
    message = grpc_calls.pb.ModelMetadataRequest(name="f")
    assert grpc_calls.stub_for(server).ModelMetadata(message).inputs[0].name == "x"
    assert [is_resident(server, name) for name in "abef"] == [1, 1, 0, 0]
    call(server, "e")
    assert described() == unopened
    push_out(server, "e")
    assert (described(), loads(server, "e")) == (unopened, 1)


@pytest.mark.slow
def test_grpc_large_bodies_and_mistakes_wait_too(server):
    push_out(server, "a")
    reply = grpc_calls.stub_for(server).ModelInfer(grpc_calls.add("a"))
    assert grpc_calls.outputs(reply)["y"] == 2
    push_out(server, "a")
    body = b'{"instances": [[1]]' + b" " * 300_000 + b"}"
    assert server.http.post("/v1/models/a:predict", content=body).json()["predictions"] == [[2]]
    assert server.post("/v1/models/d/functions/other", {"inputs": [[0]]}).status_code == 404


def test_a_body_may_still_be_arriving_when_its_model_loads(server):
    def body():
        yield b'{"instances": '
        assert server.get("/v2/health/live").status_code == 200
        call(server, "c")
        yield b"[[1]]}"

    push_out(server, "c")
    assert post_alone(server, "/v1/models/c:predict", None, content=body()).json()[
        "predictions"
    ] == [[4]]


@pytest.mark.slow
def test_calls_share_one_load_within_their_deadlines_and_the_queue(server, root):
    path, body = "/v1/models/gated/functions/forward", {"inputs": {"x": 1}}
    late = server.post(path, body, headers={"X-Request-Timeout": "0.2"})
    assert late.status_code == 504 and "waiting for model 'gated' to load" in late.text
    stated = {"inputs": [], "parameters": {"timeout": 100_000}}
    assert server.post("/v2/models/gated/infer", stated).status_code == 504
    with ThreadPoolExecutor(8) as callers:
        waiting = []
        for n in range(1, 9):
            waiting.append(callers.submit(post_alone, server, path, body))
            wait_until(lambda n=n: server.metric("jitserve_load_queue_depth", model="gated") == n)
        refused = server.post(path, body)
        call(server, "a")
        (root.parent / "gate").touch()
    assert refused.status_code == 503 and "8 calls are waiting" in refused.text
    assert [each.result().json()["outputs"]["result"] for each in waiting] == [2] * 8
    assert loads(server, "gated") == 1
    assert (root.parent / "imports").read_text() == "xx"  # Once for each worker.


@pytest.mark.slow
def test_callers_of_more_models_than_fit_are_all_answered_rightly(server):
    with ThreadPoolExecutor(5) as callers:
        list(callers.map(lambda name: call(server, name * 5), "abcde" * 2))


@pytest.mark.slow
def test_a_model_in_use_stays(server):
    stub = grpc_calls.stub_for(server)
    running = stub.ModelInfer.future(grpc_calls.count_to(onnx_models.ENDLESS))
    try:
        wait_until(lambda: server.metric("jitserve_engines_busy", model="counter"))
        call(server, "abcd")
        assert is_resident(server, "counter") and not running.done()
    finally:
        running.cancel()
    wait_until(lambda: not server.metric("jitserve_engines_busy", model="counter"))
    push_out(server, "counter")


@pytest.mark.slow
def test_a_model_with_a_live_sequence_stays(server):
    def step(**flags):
        x = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}
        body = {"inputs": [x], "parameters": {"sequence_id": 1, **flags}}
        return server.post("/v2/models/total/infer", body).json()["outputs"][0]["data"]

    assert step(sequence_start=True) == [1]
    call(server, "abcd")
    assert step(sequence_end=True) == [2]
    assert loads(server, "total") == 1
    push_out(server, "total")


def test_a_step_does_not_wait_for_a_version_that_its_sequence_leaves_no_room_for(server):
    def step(path, inputs, name=1, **flags):
        body = {"inputs": inputs, "sequence_id": name, **flags}
        return server.post(f"/v1/models/split/{path}", body).json()["outputs"]["y"]

    assert step("versions/1/functions/forward", [1], sequence_start=True) == [1]
    number = {"sequence_id": {"int64_param": 1}}
    message, stub = (
        grpc_calls.request("split", number, x=np.float32([1])),
        grpc_calls.stub_for(server),
    )
    for total in range(2, 14, 2):
        assert step("functions/forward", [1]) == [total]
        assert grpc_calls.outputs(stub.ModelInfer(message, PATIENCE))["y"] == [total + 1]
        assert step("functions/plus", [[0]]) == [[1]]
    assert step("functions/forward", [1], sequence_end=True) == [14]
    assert step("versions/2/functions/plus", [[0]], name="of no sequence") == [[2]]


@pytest.mark.slow
def test_inner_calls_load_their_models_even_past_the_budget(server):
    reply = server.post("/v1/models/pipeline/functions/forward", {"inputs": {"x": 0}})
    assert reply.json()["outputs"]["result"] == 10
    wait_until(lambda: server.metric("jitserve_model_memory_bytes") <= BUDGET)


def test_one_that_can_never_fit_fails_with_that_cause(server):
    call(server, "ab")
    reply = server.post("/v1/models/huge:predict", {"instances": [[0]]})
    assert reply.status_code == 503 and "never fit" in reply.text and "--model-memory" in reply.text
    assert server.get("/v2/models/huge/ready").status_code == 503
    assert is_resident(server, "a") and is_resident(server, "b")


def test_a_version_that_turns_out_broken_gives_way_to_the_one_before(server):
    assert answer(server, "falls_back") == (1, 1)
    await_error(server, "falls_back", "version 2")


@pytest.mark.slow
def test_an_evicted_version_serves_until_a_new_one_works(server, root):
    assert answer(server, "updated") == (1, 1)
    push_out(server, "updated")
    (root / "updated/1/model.onnx").write_text("broken")
    await_error(server, "updated", "version 1")
    with under_load(server, "updated") as seen:
        assert answer(server, "updated") == (1, 1)
        weighty(root / "updated/2", 2)
        await_answer(server, "updated", (2, 2))
    assert seen <= {(1, 1), (2, 2)}


@pytest.mark.slow
def test_files_that_changed_before_the_first_call_are_served_as_they_are_now(server, root):
    weighty(root / "overwritten", 5)
    assert answer(server, "overwritten") == (1, 5)


def test_the_routes_unload_and_load(server):
    server.post("/v2/repository/models/d/unload", headers=ADMIN).raise_for_status()
    assert answer(server, "d") == 503
    load(server, "d").raise_for_status()
    assert is_resident(server, "d")
    call(server, "d")


@pytest.mark.slow
def test_new_workers_know_what_is_evicted_and_its_counts(server):
    call(server, "a")
    push_out(server, "a")
    calls, before = server.metric("jitserve_calls_total", model="a"), loads(server, "a")
    for pid in server.workers:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: server.log.count("is back as process") == 2)
    server.http.close()
    server.http = http_client(server.url)
    assert server.get("/v2/models/a").json()["inputs"][0]["name"] == "x"
    assert server.metric("jitserve_calls_total", model="a") == calls
    call(server, "a")
    assert loads(server, "a") == before + 1
    assert "Traceback" not in server.log


def test_a_shadow_loads_where_there_is_room(server):
    for name in server.get("/v1/models").json()["models"]:
        if name != "shadowed":
            server.post(f"/v2/repository/models/{name}/unload", headers=ADMIN).raise_for_status()
    assert answer(server, "shadowed") == (1, 1)
    wait_until(lambda: server.metric("jitserve_shadow_calls_total", outcome="agreed") == 1)


@pytest.mark.slow
def test_room_is_made_before_a_large_load_that_no_call_has_asked_for(serve, tmp_path):
    for amount, name in enumerate("abcd"):
        weighty(tmp_path / name, amount, 4_200_000)
    flags = "--workers", 2, "--model-memory", "40MiB"
    server = serve(tmp_path, *flags, env={"JITSERVE_ADMIN_KEYS": "root"})
    assert [answer(server, name) for name in "ab"] == [(1, 0), (1, 1)]
    assert load(server, "c").status_code == 200
    assert server.get("/v2/models/d").json()["inputs"]
    server.wait_for_log(r"(?s)a version 1 is evicted.*loading c.*b version 1 is evicted.*opening d")
    assert [name for name in "abcd" if is_resident(server, name)] == ["c"]


@pytest.mark.slow
def test_only_one_worker_pays_for_the_compilers_libraries(serve, tmp_path):
    for name, amount in PLAIN.items():
        weighty(tmp_path / "models" / name, amount)
    cache = {"JITSERVE_CACHE_DIR": str(tmp_path / "cache")}
    server = serve(tmp_path / "models", "--workers", 2, "--model-memory", "40MiB", env=cache)
    with ThreadPoolExecutor(len(PLAIN)) as callers:
        answers = list(callers.map(lambda name: answer(server, name), PLAIN))
    assert answers == [(1, amount) for amount in PLAIN.values()]
    mappings = [Path(f"/proc/{pid}/maps").read_text() for pid in server.workers]
    assert sum("onnx_cpp2py_export" in each for each in mappings) == 1
