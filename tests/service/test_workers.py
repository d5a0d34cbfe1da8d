"""Several workers are one server to a caller, and a worker may die. Linux only."""

import http.client
import json
import os
import resource
import shutil
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

from jitserve.server.launch import default_workers
from jitserve.settings import Settings
from jitserve_engines.backends.gpu.backend import CudaBackend, TensorRtBackend
from jitserve_engines.backends.registry import BACKENDS
from tests.onnx_models import ENDLESS, adder, counter, save
from tests.service.functions.folders import post, result, write_code
from tests.serving import (
    FOR_A_WORKER_TO_ACCEPT,
    FOR_AN_UPLOAD_TO_GO_ON,
    PATIENCE,
    Server,
    freeze,
    wait_until,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

ADMIN = {"Authorization": "Bearer root"}
KEYS = {"JITSERVE_ADMIN_KEYS": "root"}
WHO = "import os\n@jitserve.function\ndef pid() -> int:\n    return os.getppid()"  # The worker.

SUM = """from .parts.early import A
@jitserve.function
def total() -> int:
    from .late import B
    return A + B + 100"""


class Caller:
    """One kept-alive connection, and so one worker."""

    def __init__(self, server):
        self.http = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
        self.pid = self.post("/v1/models/who/functions/pid")[1]["outputs"]["result"]

    def send(self, path, inputs=None, headers=None):
        body = None if inputs is None else json.dumps({"inputs": inputs})
        self.http.request("POST", path, body, headers or {})

    def post(self, path, inputs=None, headers=None):
        self.send(path, inputs, headers)
        reply = self.http.getresponse()
        return reply.status, json.loads(reply.read() or "{}")

    def add(self, model):
        status, body = self.post(f"/v1/models/{model}:predict", [[0]])
        return body["outputs"][0][0] if status == 200 else status

    def example(self, model):
        self.http.request("GET", "/openapi.json")
        route = json.load(self.http.getresponse())["paths"][f"/v1/models/{model}/functions/forward"]
        return route["post"]["requestBody"]["content"]["application/json"]["example"]["inputs"]

    def close(self):
        self.http.close()


@contextmanager
def callers(server, each=1):
    """So many connections to each of two workers, in turns."""
    with ExitStack() as stack:
        found = {}
        while len(found) < 2 or min(map(len, found.values())) < each:
            caller = stack.enter_context(closing(Caller(server)))
            found.setdefault(caller.pid, []).append(caller)
        yield [caller for pair in zip(*found.values(), strict=False) for caller in pair][: 2 * each]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def kill_and_await(server, pid, signal_number=signal.SIGKILL):
    returns = server.log.count("is back")
    os.kill(pid, signal_number)
    wait_until(lambda: server.log.count("is back") > returns, "a new worker")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_code(folder / "who", WHO)
    for name in ("adder", "changed", "deleted", "unloaded"):
        adder(folder / name, 1)
    for name in ("edited", "broken", "removed"):
        (write_code(folder / name, SUM) / "parts").mkdir()
        (folder / name / "parts/early.py").write_text("A = 1")
        (folder / name / "late.py").write_text("B = 10")
    counter(folder / "counter")
    weights = np.ones((48, 1), "float32")  # The first inputs that are invented do not fit.
    save(
        folder / "picky/model.onnx", lambda g: g.output("y", g.input("x", "f4", [1, -1]) @ weights)
    )
    (counter(folder / "single") / "jitserve.toml").write_text("engines = 1")
    return folder


@pytest.fixture(scope="module")
def server(root):
    flags = ["--workers", "2", "--allow-python", "--max-queue", "2", "--max-uploads", "2"]
    patient = FOR_A_WORKER_TO_ACCEPT, FOR_AN_UPLOAD_TO_GO_ON
    env = {**KEYS, "JITSERVE_CACHE_DIR": "off"}
    with Server(root, *flags, env=env, patient=patient) as running:
        yield running


@pytest.mark.slow
def test_kept_alive_clients_are_spread_over_the_workers(server):
    with ThreadPoolExecutor(2) as pool:  # More would overfill the queue.
        opened = list(pool.map(lambda _: Caller(server), range(16)))
    shares = Counter(caller.pid for caller in opened)
    for caller in opened:
        caller.close()
    assert sorted(shares) == sorted(server.workers) and min(shares.values()) >= 4


@pytest.mark.slow
def test_metrics_and_statistics_add_up(server):
    with callers(server) as both:
        for caller in both * 3:
            assert caller.add("adder") == 1
        assert both[0].post("/v1/models/adder:predict", "bad")[0] == 400
    (statistics,) = server.get("/v2/models/adder/stats").json()["model_stats"]
    assert (statistics["inference_count"], statistics["execution_count"]) == (6, 6)
    assert statistics["inference_stats"]["fail"]["count"] == 1
    assert server.metric("jitserve_calls_total", model="adder", outcome="ok") == 6
    assert server.metric("jitserve_request_seconds_bucket", model="adder", le="+Inf") == 6
    assert server.metric("jitserve_loads_total", model="adder") == 1
    assert server.metric("jitserve_workers") == 2
    supervisor = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]) * 4096
    assert server.metric("process_resident_memory_bytes") > 2 * supervisor


@pytest.mark.slow
def test_a_change_has_reached_every_worker_when_its_route_answers(server, root):
    with callers(server) as both:
        for amount in range(2, 6):
            admin, path = both[amount % 2], "/v2/repository/models/fresh"
            adder(root / "fresh", amount)
            assert admin.post(f"{path}/load", headers=ADMIN)[0] == 200
            assert [caller.add("fresh") for caller in both] == [amount, amount]
            assert admin.post(f"{path}/unload", headers=ADMIN)[0] == 200
            assert [caller.add("fresh") for caller in both] == [503, 503]


@pytest.mark.slow
def test_engines_and_queues_are_limited_over_all_workers(server):
    def load():
        names = ("jitserve_engines_busy", "jitserve_queue_depth")
        return [server.metric(name, model="single") for name in names]

    with callers(server, each=3) as (running, waiting, short, *late):
        for caller, n, expected in ((running, ENDLESS, 0), (waiting, 3, 1), (short, 4, 2)):
            caller.send("/v1/models/single:predict", n)
            wait_until(lambda expected=expected: load() == [1, expected])
        assert [each.post("/v1/models/single:predict", 1)[0] for each in late[:2]] == [503, 503]
        running.close()
        replies = [json.load(each.http.getresponse()) for each in (waiting, short)]
        assert replies == [{"outputs": 3}, {"outputs": 4}]


@pytest.mark.slow
def test_uploads_are_limited_over_all_workers(server):
    def is_refused():
        return (
            server.post("/v1/models/adder:predict", content=iter([b"{", b"}"])).status_code == 503
        )

    with callers(server) as both, callers(server) as others:
        for caller in both:
            caller.http.sock.sendall(b"POST /v1/models/adder:predict HTTP/1.1\r\n")
            caller.http.sock.sendall(b"Content-Length: 9\r\nExpect: 100-continue\r\n\r\n")
            assert caller.http.sock.recv(4096).startswith(b"HTTP/1.1 100")
        for caller in others:
            caller.http.request("POST", "/v1/models/adder:predict", None, {"Content-Length": "9"})
            assert caller.http.getresponse().status == 503
    wait_until(lambda: not is_refused())


@pytest.mark.slow
def test_workers_together_run_on_no_more_threads_than_there_are_cores(server):
    cores = int(server.metric("jitserve_engines", model="counter"))
    with callers(server, each=cores) as opened:
        for count, caller in enumerate(opened[: cores + 2], 1):
            caller.send("/v1/models/counter:predict", ENDLESS)
            expected = [min(count, cores), max(0, count - cores)]
            names = ("jitserve_engines_busy", "jitserve_queue_depth")
            wait_until(
                lambda e=expected, n=names: [server.metric(m, model="counter") for m in n] == e
            )
    wait_until(lambda: not server.metric("jitserve_engines_busy", model="counter"))


@pytest.mark.slow
def test_workers_map_one_file_of_weights(server, root):
    weights = np.ones((256, 256), "float32")
    save(root / "wide/model.onnx", lambda g: g.output("y", g.input("x", "f4", [-1, 256]) @ weights))
    assert server.post("/v2/repository/models/wide/load", headers=ADMIN).is_success
    mapped = [
        {
            line.split()[4]
            for line in Path(f"/proc/{pid}/maps").read_text().splitlines()
            if ".store" in line
        }
        for pid in server.workers
    ]
    assert mapped[0] == mapped[1] != set()


@pytest.mark.slow
def test_a_dead_workers_replacement_is_in_the_present_state(server, root):
    assert server.post("/v2/repository/models/unloaded/unload", headers=ADMIN).is_success
    adder(root / "changed", 7)  # Nobody has asked to load it.
    shutil.rmtree(root / "deleted")
    write_code(root / "edited", SUM.replace("100", "200"))
    (root / "edited/parts/early.py").write_text("A = 2")
    (root / "edited/late.py").write_text("B = 20")
    write_code(root / "broken", "def")
    shutil.rmtree(root / "removed")
    with callers(server) as both:
        examples = [caller.example("picky") for caller in both]
        assert [caller.add("changed") for caller in both] == [1, 1]
        both[0].send("/v1/models/single:predict", ENDLESS)
        wait_until(lambda: server.metric("jitserve_engines_busy", model="single"))
        for caller, signal_number in zip(both, (signal.SIGKILL, signal.SIGTERM), strict=True):
            kill_and_await(server, caller.pid, signal_number)
            assert f"(process {caller.pid}) died: {signal_number.name}" in server.log
    with callers(server) as both:
        for caller in both:
            assert [caller.add(name) for name in ("changed", "deleted", "unloaded")] == [1, 1, 503]
            assert caller.post("/v1/models/single:predict", 2)[1] == {"outputs": 2}
            assert examples == [caller.example("picky")] * 2
            assert caller.post("/v1/models/picky:predict", examples[0])[0] == 200
            for name in ("edited", "broken", "removed"):
                _, body = caller.post(f"/v1/models/{name}/functions/total")
                assert body["outputs"] == {"result": 111}
    assert server.metric("jitserve_calls_total", model="changed", outcome="ok") == 4
    assert server.metric("jitserve_worker_deaths_total", cause="SIGKILL") == 1
    assert server.get("/health").json()["status"] == "ok"


@pytest.mark.slow
def test_a_replacement_restores_side_by_side_and_outlasts_passing_faults(server, root, tmp_path):
    """Each import takes the next orders that it finds."""
    code = f"""import os, pathlib, time
here, name = pathlib.Path({str(tmp_path)!r}), pathlib.Path(__file__).parent.name
for orders in sorted(here.glob(name + ".*"))[:1]:
    text = orders.read_text()
    orders.unlink()
    exec(text)
{WHO}"""
    meet = "while list(here.glob('*.0')): time.sleep(0.01)\n"
    die = "os.kill(os.getppid(), 9); time.sleep(60)"
    for name in ("left", "right"):
        write_code(root / name, code)
        assert server.post(f"/v2/repository/models/{name}/load", headers=ADMIN).is_success
    for _ in range(2):  # A restore that succeeds forgives the death before it.
        (tmp_path / "left.0").write_text(meet + die)
        (tmp_path / "right.0").write_text(meet + "time.sleep(60)")
        (tmp_path / "right.1").write_text("raise OSError('not now')")
        kill_and_await(server, server.workers[0])
        assert not list(tmp_path.iterdir())
    with callers(server) as both:
        for caller in both:
            for name in ("left", "right"):
                _, body = caller.post(f"/v1/models/{name}/functions/pid")
                assert body["outputs"] == {"result": caller.pid}


@pytest.mark.slow
def test_what_a_dead_worker_held_in_a_draining_version_is_freed(server):
    with callers(server) as (running, waiting):
        running.send("/v1/models/single:predict", ENDLESS)
        wait_until(lambda: server.metric("jitserve_engines_busy", model="single"))
        waiting.send("/v1/models/single:predict", 3)
        wait_until(lambda: server.metric("jitserve_queue_depth", model="single"))
        assert server.post("/v2/repository/models/single/load", headers=ADMIN).is_success
        kill_and_await(server, running.pid)
        assert json.load(waiting.http.getresponse()) == {"outputs": 3}


@pytest.mark.slow
def test_a_worker_without_a_free_descriptor_fails_only_the_load(server):
    path = "/v2/repository/models/adder/load"
    with callers(server) as both:
        for full in both:  # One of them gets the load first, and the other gets its result.
            limits = resource.prlimit(full.pid, resource.RLIMIT_NOFILE)
            resource.prlimit(full.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
            try:
                status, body = both[0].post(path, headers=ADMIN)
            finally:
                resource.prlimit(full.pid, resource.RLIMIT_NOFILE, limits)
            assert status != 200 and "too many open files" in str(body)
            assert [caller.add("adder") for caller in both] == [1, 1]
        assert both[0].post(path, headers=ADMIN)[0] == 200


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="conda's Python lacks it")
def test_connections_wait_for_the_only_worker_and_none_outlives_the_supervisor(serve, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(  # No folder can be written, either.
        "from jitserve_engines.storage import folders\nfolders.temporary_folders = tuple"
    )
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    env = {"JITSERVE_CACHE_DIR": "off", "PYTHONPATH": paths}
    server = serve(adder(tmp_path / "m", 1), "--workers", 1, env=env)
    held = map(os.readlink, Path(f"/proc/{server.process.pid}/fd").iterdir())
    assert any(name.startswith("/memfd:") and ".store" in name for name in held)
    adder(tmp_path / "m", 7)
    (first,) = server.workers
    os.kill(first, signal.SIGSEGV)
    wait_until(lambda: not is_alive(first))
    assert server.post("/v1/models/m:predict", {"inputs": [[1]]}).json() == {"outputs": [[2]]}
    assert "died: SIGSEGV" in server.log
    (second,) = server.workers
    freeze(second)  # So that it cannot leave by itself.
    server.process.kill()
    wait_until(lambda: not is_alive(second))


@pytest.mark.slow
def test_a_stuck_worker_holds_up_no_replacement_and_no_change_for_ever(serve, root):
    impatient = "import jitserve.server.handle as h; h.STUCK_SECONDS = 3; import jitserve.__main__"
    arguments = root / "who", root / "single", "--workers", 2, "--allow-python"
    server = serve(*arguments)
    stalled, dead = server.workers
    freeze(stalled)
    kill_and_await(server, dead)
    with closing(Caller(server)) as running:
        running.send("/v1/models/single:predict", ENDLESS)
        wait_until(lambda: server.metric("jitserve_engines_busy", model="single"))
        os.kill(stalled, signal.SIGCONT)  # Only now does it hear of the death.
        with callers(server):
            assert server.metric("jitserve_engines_busy", model="single") == 1
    server.stop()
    server = serve(*arguments, env=KEYS, command=[sys.executable, "-c", impatient])
    with callers(server) as (admin, stuck):
        freeze(stuck.pid)
        assert admin.post("/v2/repository/models/single/unload", headers=ADMIN)[0] == 200
    server.wait_for_log(f"(?s)has not responded for 3 s.*process {stuck.pid}. died: SIGKILL")


@pytest.mark.slow
def test_a_slow_or_deadly_load_holds_up_no_other(serve, tmp_path):
    models, go = tmp_path / "models", tmp_path / "go"
    wait = f"import os, time\nwhile not os.path.exists({str(go)!r}): time.sleep(0.02)\n"
    write_code(models / "a_slow", wait + WHO)
    adder(models / "quick", 1)
    server = serve(models, "--allow-python", "--watch", wait=False)
    adder(models / "later", 1)
    for name in ("quick", "later"):
        wait_until(lambda name=name: server.get(f"/v2/models/{name}/ready").is_success)
    assert server.get("/v1/models/a_slow").json()["model_version_status"][0]["state"] == "LOADING"
    go.touch()
    wait_until(lambda: server.get("/v2/health/ready").is_success)
    write_code(models / "deadly", "import os, time\nos.kill(os.getppid(), 6)\ntime.sleep(60)")
    server.wait_for_log("deadly version 1 cannot load: it crashed the worker .*SIGABRT")
    assert result(post(server, "a_slow.pid")) in server.workers
    assert server.log.count("died: SIGABRT") == 1


@pytest.mark.slow
def test_a_signal_to_all_processes_stops_them_in_order(serve, root):
    server = serve(root, "--workers", 2, "--allow-python", "--drain-delay", 60, "--grace", 0)
    workers = server.workers
    freeze(server.process.pid)
    for pid in (server.process.pid, *workers):
        os.kill(pid, signal.SIGTERM)
    time.sleep(0.5)  # As on a busy machine, the supervisor has its turn last.
    os.kill(server.process.pid, signal.SIGCONT)
    wait_until(lambda: server.get("/v2/health/ready").status_code == 503)
    assert server.post("/v1/models/adder:predict", {"inputs": [[1]]}).is_success
    for pid in (*workers, server.process.pid):  # After the supervisor, they may be gone.
        os.kill(pid, signal.SIGINT)
    assert server.process.wait(PATIENCE) == 0
    assert "died" not in server.log and not any(map(is_alive, workers))


@pytest.mark.parametrize(
    ("settings", "cores", "workers"),
    [
        ({}, 1, 1),
        ({}, 2, 2),
        ({}, 8, 4),
        ({}, 96, 8),
        ({"allow_python": True}, 8, 1),
        ({"devices": "cpu,cuda:0"}, 8, 1),
    ],
)
def test_the_default_follows_the_cores(settings, cores, workers):
    assert default_workers(Settings(**settings, max_memory="64GiB"), cores) == workers


@pytest.mark.parametrize("backend", BACKENDS, ids=lambda each: each.name)
def test_the_default_knows_every_name_of_a_gpu(backend):
    expected = isinstance(backend, CudaBackend | TensorRtBackend)
    for name in (backend.name, *backend.aliases):
        assert (default_workers(Settings(devices=name.upper()), 8) == 1) == expected
