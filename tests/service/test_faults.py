"""Faults that other model servers have had, each on a real server. Linux only.

Their long and timed forms are in benchmarks/soak.py.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton

from tests.layers import cases
from tests.onnx_models import ENDLESS, adder, counter, save
from tests.published import EXPECTED, published
from tests.serving import Server, children, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

ADMIN = {"Authorization": "Bearer root"}
BREAK_AT_666 = """
from jitserve_engines.errors import DeviceError
from jitserve_engines.backends.onnxruntime.engine import OrtEngine

def run(self, inputs, run=None, healthy=OrtEngine.run):
    if (inputs[0] == 666).any():
        raise DeviceError("an uncorrectable memory error")
    return healthy(self, inputs, run)

OrtEngine.run = run
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    adder(root / "adder", 1)
    counter(root / "counter")
    (adder(root / "joined", 1) / "jitserve.toml").write_text("batching = true")
    save(
        root / "transposed/model.onnx",
        lambda g: g.output("y", g.op("Transpose", g.input("x", "float32", [-1, -1]))),
    )
    variables = {"JITSERVE_ADMIN_KEYS": "root", "JITSERVE_SCRATCH_IDLE": "0.5"}
    with Server(root, f"detector={published('picodet')}", env=variables) as running:
        yield running


def processes(server):
    return [server.process.pid, *server.workers]


def entries(server, folder):
    return [each for pid in processes(server) for each in Path(f"/proc/{pid}", folder).iterdir()]


def helpers(server):
    return [pid for worker in server.workers for pid in children(worker)]


@pytest.mark.slow
def test_a_device_fault_fails_both_probes_and_bad_input_never_does(serve, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(BREAK_AT_666)  # So that workers run it too.
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    server = serve(adder(tmp_path / "m", 1), env={"PYTHONPATH": paths})

    def statuses(x):
        replies = [server.post("/v1/models/m:predict", {"inputs": x})]
        replies += [server.get(f"/v2/health/{probe}") for probe in ("live", "ready")]
        return [reply.status_code for reply in replies]

    assert statuses("bad") == [400, 200, 200]
    assert statuses([[666]]) == statuses([[1]]) == [503, 503, 503]
    assert "uncorrectable" in server.get("/health").json()["models"]["m"]["errors"][0]


def test_batch_mates_keep_their_own_rows_and_encoding(server):
    def request(number):
        x = {"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [number]}
        body = {"inputs": [x], "parameters": {"binary_data_output": number % 2 == 1}}
        reply = server.post("/v2/models/joined/infer", body)
        if number % 2:
            return np.frombuffer(reply.content[-4:], "float32").item()
        return reply.json()["outputs"][0]["data"][0]

    def a_batch_formed():
        with ThreadPoolExecutor(16) as callers:
            assert list(callers.map(request, range(64))) == list(range(1, 65))
        (statistics,) = server.get("/v2/models/joined/stats").json()["model_stats"]
        return statistics["execution_count"] < statistics["inference_count"]

    wait_until(a_batch_formed)


def test_a_model_whose_first_axis_is_not_the_batch_is_right_under_concurrency(server):
    def call(number):
        return server.post(
            "/v1/models/transposed:predict", {"inputs": [[number, 0], [1, 2]]}
        ).json()

    with ThreadPoolExecutor(64) as callers:
        replies = list(callers.map(call, range(128)))
    assert replies == [{"outputs": [[number, 1], [0, 2]]} for number in range(128)]


def test_a_detector_gives_each_caller_its_own_boxes(server):
    samples = [inputs for _, inputs, _ in cases(EXPECTED / "picodet")]

    def call(number):
        with triton.InferenceServerClient(server.address) as client:
            metadata = client.get_model_metadata("detector")
            inputs = [
                triton.InferInput(spec["name"], list(array.shape), "FP32").set_data_from_numpy(
                    array
                )
                for spec, array in zip(metadata["inputs"], samples[number % 2], strict=True)
            ]
            return client.infer("detector", inputs).as_numpy(metadata["outputs"][0]["name"])

    alone = [call(0), call(1)]
    with ThreadPoolExecutor(8) as callers:
        for number, boxes in enumerate(callers.map(call, range(8))):
            np.testing.assert_allclose(boxes, alone[number % 2], rtol=1e-3, atol=1e-3)


def test_no_more_runs_are_under_way_than_there_are_cores(server):
    cores = server.metric("jitserve_engines", model="counter")
    body, deadline = {"inputs": ENDLESS}, {"X-Request-Timeout": "0.5"}
    with ThreadPoolExecutor(int(cores) + 3) as callers:
        calls = [
            callers.submit(server.post, "/v1/models/counter:predict", body, headers=deadline)
            for _ in range(int(cores) + 3)
        ]
        while not all(call.done() for call in calls):
            assert server.metric("jitserve_engines_busy") <= cores
    assert {call.result().status_code for call in calls} == {504}


def test_loading_and_unloading_leaves_no_descriptor_or_mapping_behind(server):
    def held():
        maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in processes(server))
        links = [each for each in entries(server, "fd") if each.is_file()]
        return len(links), maps.count("jitserve-tests-")

    before = held()
    for _ in range(10):
        for step in ("unload", "load"):
            assert server.post(f"/v2/repository/models/adder/{step}", headers=ADMIN).is_success
        assert server.post("/v1/models/adder:predict", {"inputs": [[1]]}).is_success
    wait_until(lambda: held() <= before)


def test_after_a_large_request_and_an_idle_spell_its_memory_is_given_back(server):
    body = json.dumps({"inputs": [[0.5] * 1000] * 1000})
    assert server.post("/v1/models/adder:predict", content=body).is_success
    wait_until(lambda: server.metric("jitserve_scratch_drops_total", model="adder", cause="idle"))
    wait_until(lambda: not helpers(server))
    wait_until(lambda: not server.metric("jitserve_scratch_bytes", model="adder"))
