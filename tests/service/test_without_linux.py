"""A server whose processes all lack what only Linux has, as they would on macOS."""

import os
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import jitserve
from tests import onnx_models
from tests.published import published
from tests.service.test_sequences import recorder
from tests.serving import Server, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, every test is one of these"),
]

YML = """
PreProcess:
  transform_ops:
  - ResizeImage: {size: 8}
  - NormalizeImage: {scale: 0.00392156862745098, mean: [0, 0, 0], std: [1, 1, 1], order: ''}
  - ToCHWImage: null
PostProcess:
  Topk: {topk: 1, label_list: [red, green, blue]}
"""
CODE = """
import os, subprocess
import numpy as np
import jitserve

@jitserve.function
def doubled(x: np.ndarray) -> np.ndarray:
    return 2 * x

@jitserve.function
def facilities() -> list[bool]:
    return [hasattr(os, "memfd_create"), can_read("/proc/self/stat")]

@jitserve.function
def start_a_program() -> list[int]:
    return [os.getpid(), subprocess.Popen(["sleep", "600"]).pid]

def can_read(path):
    try:
        return bool(open(path).read())
    except OSError:
        return False
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    onnx_models.adder(root / "adder", 1)
    (root / "adder/functions.py").write_text(CODE)
    recorder(root / "recorder")

    def brightest_colour(g):
        image = g.input("x", "float32", [-1, 3, 8, 8])
        g.output("scores", g.op("Softmax", g.op("Flatten", g.op("GlobalAveragePool", image))))

    (
        onnx_models.save(root / "colours/inference.onnx", brightest_colour) / "inference.yml"
    ).write_text(YML)
    return root


@pytest.fixture(scope="module")
def server(root):
    paths = [str(Path(__file__).with_name("without_linux")), os.environ.get("PYTHONPATH")]
    flags = "--workers", 2, "--allow-python", "--watch", "--max-memory", "2GiB"
    with Server(root, *flags, env={"PYTHONPATH": os.pathsep.join(filter(None, paths))}) as server:
        yield server


def result(server, function):
    reply = server.post(f"/v1/models/adder/functions/{function}", {})
    return reply.json()["outputs"]["result"]


def has_ended(pid):
    try:
        return "\nState:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


def test_the_facilities_are_absent_and_the_log_says_what_that_costs(server):
    assert result(server, "facilities") == [False, False]
    assert "--max-memory bounds only" in server.log


def test_it_may_open_more_files_than_the_default(server):
    limits = Path(f"/proc/{server.process.pid}/limits").read_text()
    assert int(re.search(r"open files +(\d+)", limits)[1]) >= 1024


@pytest.mark.parametrize("columns", [2, 200_000])
def test_saved_and_python_functions_answer(server, columns):
    x = np.arange(columns, dtype="float32")[None]
    np.testing.assert_array_equal(server.call("adder", "forward", x)[0], x + 1)
    with jitserve.Client(server.url, "adder") as client:
        np.testing.assert_array_equal(client.function("doubled")(x)[0], 2 * x)


def test_a_task_answers(server):
    photo = (published("photos") / "coffee.png").read_bytes()
    reply = server.http.post("/v1/models/colours/functions/predict", files={"image": photo})
    assert reply.json()["outputs"]["result"][0]["label"] == "red"


def test_a_sequence_keeps_its_state_over_new_connections(server):
    for step in range(6):
        flags = {"sequence_id": 7, "sequence_start": step == 0, "sequence_end": step == 5}
        body, headers = {"inputs": {"x": [[step]]}, **flags}, {"Connection": "close"}
        reply = server.post("/v1/models/recorder/functions/forward", body, headers=headers)
        assert reply.json()["outputs"]["y"] == [list(range(step + 1))]


def test_a_new_model_is_picked_up_and_counted(server, root):
    onnx_models.adder(root / "later", 2)
    wait_until(lambda: server.get("/v2/models/later/ready").status_code == 200)
    assert server.metric("jitserve_workers") == 2
    assert "Traceback" not in server.log


def test_no_process_outlives_a_killed_supervisor(server):
    pids = [*server.workers, *result(server, "start_a_program")]
    server.process.send_signal(signal.SIGKILL)
    wait_until(lambda: all(map(has_ended, pids)), "all processes to end")
