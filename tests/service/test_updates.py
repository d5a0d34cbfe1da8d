"""Models change while the server runs."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import tritonclient.http as triton

from tests.onnx_models import adder, counter
from tests.service.updating import ADMIN, answer, await_answer, errors, under_load
from tests.serving import Server, wait_until


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("watched")


@pytest.fixture(scope="module")
def server(root):
    with Server(root, "--watch", env={"JITSERVE_ADMIN_KEYS": "root"}) as running:
        assert running.get("/v2/health/ready").status_code == 503  # Nothing is served yet.
        adder(root / "steady", 0)
        wait_until(lambda: running.get("/v2/health/ready").status_code == 200)
        yield running


@pytest.mark.slow
def test_versions_come_and_go_and_a_bad_one_changes_nothing(server, root):
    adder(root / "m/1", 1)
    await_answer(server, "m", (1, 1))
    with under_load(server, "m") as seen:
        whole = (adder(root / ".staged", 2) / "model.onnx").read_bytes()
        (root / "m/2").mkdir()
        (root / "m/2/model.onnx").write_bytes(whole[:40])
        assert "version 2" in wait_until(lambda: errors(server, "m"))[0]
        assert server.get("/v2/health/ready").status_code == 200
        assert server.get("/health").json()["status"] == "degraded"
        assert server.metric("jitserve_load_failed", model="m", version="2") == 1
        (root / "m/2/model.onnx").write_bytes(whole)
        await_answer(server, "m", (2, 2))
        assert errors(server, "m") == []
        await_answer(server, "m/versions/1", 404)  # It goes only after the new one serves.
        shutil.rmtree(root / "m/2")
        await_answer(server, "m", (1, 1))
    assert seen == {(1, 1), (2, 2)}
    shutil.rmtree(root / "m")
    await_answer(server, "m", 404)


def test_files_overwritten_in_place_and_a_swapped_volume_are_picked_up(server, root):
    adder(root / "plain", 1)
    volume = adder(root / "volume/..1", 1).parent
    (volume / "..data").symlink_to("..1")
    (volume / "model.onnx").symlink_to("..data/model.onnx")
    for model in ("plain", "volume"):
        await_answer(server, model, (1, 1))
    adder(root / "plain", 5)
    adder(volume / "..2", 5)
    (volume / "..data_tmp").symlink_to("..2")
    (volume / "..data_tmp").replace(volume / "..data")
    shutil.rmtree(volume / "..1")
    for model in ("plain", "volume"):
        await_answer(server, model, (1, 5))


@pytest.mark.slow
def test_settings_keep_and_pin_versions_and_bad_ones_change_nothing(server, root):
    for number in (1, 2, 3):
        adder(root / f".kept/{number}", number)
    (root / ".kept/jitserve.toml").write_text("keep = 2")
    settings = (root / ".kept").rename(root / "kept") / "jitserve.toml"
    await_answer(server, "kept/versions/2", (2, 2))
    assert (answer(server, "kept"), answer(server, "kept/versions/1")) == ((3, 3), 404)
    settings.write_text("versions = [1]")
    await_answer(server, "kept", (1, 1))
    settings.write_text("verions = [2]")
    assert "unknown key 'verions'" in wait_until(lambda: errors(server, "kept"))[0]
    assert answer(server, "kept") == (1, 1)


@pytest.mark.slow
def test_reloads_on_demand_lose_and_mislabel_nothing(server, root):
    with triton.InferenceServerClient(server.address) as client:
        adder(root / "demand/1", 1)
        client.load_model("demand", headers=ADMIN)
        with under_load(server, "demand") as seen:
            for number in range(2, 12):
                adder(root / f"demand/{number}", number)
                client.load_model("demand", headers=ADMIN)
                assert answer(server, "demand") == (number, number)
        assert all(version == amount for version, amount in seen)
        client.unload_model("demand", headers=ADMIN)
        assert (client.is_model_ready("demand"), answer(server, "demand")) == (False, 503)
        index = [each for each in client.get_model_repository_index() if each["name"] == "demand"]
        assert {(each["state"], each["reason"]) for each in index} == {("UNAVAILABLE", "unloaded")}
        assert client.is_server_ready()
        client.load_model("demand", headers=ADMIN)
        assert answer(server, "demand") == (11, 11)


def test_a_call_in_progress_outlives_its_version(server, root):
    counter(root / "long")
    assert server.post("/v2/repository/models/long/load", headers=ADMIN).status_code == 200
    with ThreadPoolExecutor(1) as caller:
        reply = caller.submit(server.post, "/v1/models/long:predict", {"inputs": 200_000})
        wait_until(lambda: reply.done() or server.metric("jitserve_engines_busy", model="long"))
        server.post("/v2/repository/models/long/unload", headers=ADMIN)
        assert reply.result().json() == {"outputs": 200_000}


@pytest.mark.parametrize(
    ("name", "body", "status"),
    [
        ("..", None, 404),
        ("%2e%2e%2fsteady", None, 404),
        ("steady", {"parameters": {"file:1/model.onnx": "AA=="}}, 403),
    ],
)
def test_a_load_reaches_only_the_served_folders(server, name, body, status):
    reply = server.post(f"/v2/repository/models/{name}/load", body, headers=ADMIN)
    assert reply.status_code == status


def test_a_model_may_not_take_the_v2_name_of_a_function(server, root):
    adder(root / "steady.forward", 1)
    reply = server.post("/v2/repository/models/steady.forward/load", headers=ADMIN)
    assert (reply.status_code, "would name both" in reply.text) == (400, True)
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [0]}]}
    assert server.post("/v2/models/steady.forward/infer", body).json()["outputs"][0]["data"] == [0]


def test_scratch_memory_is_dropped_on_request(server):
    assert server.post("/v1/models/steady/scratch/drop", headers=ADMIN).status_code == 200
    assert server.metric("jitserve_scratch_drops_total", model="steady", cause="request") == 1
