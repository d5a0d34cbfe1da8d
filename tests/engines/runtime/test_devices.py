import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from jitserve.cli.devices import devices
from jitserve_engines.backends import auto
from jitserve_engines.backends.numeric_checks import answers_alike
from jitserve_engines.backends.openvino.library import has_known_kernels, has_openvino
from jitserve_engines.backends.registry import parse_devices
from jitserve_engines.errors import DeviceError
from jitserve_engines.loading import load
from jitserve_engines.runtime import cores
from tests.engines.runtime.graphs import LINEAR, engine_for, random, save
from tests.layers import assert_matches

needs_two_cores = pytest.mark.skipif(
    sys.platform != "linux" or len(cores.allowed_cpus()) < 2, reason="pins threads to two cores"
)
needs_openvino = pytest.mark.skipif(
    not (has_openvino() and has_known_kernels()), reason="needs OpenVINO on x86-64"
)


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


@pytest.mark.parametrize(
    ("group", "files", "expected"),
    [
        ("0::/", {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "3200000 100000"}, 8),
        ("0::/a/b", {"a/cpu.max": "350000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("3:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "-1"}, 8),
        (
            "4:memory:/\n3:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            4,
        ),
    ],
)
def test_cores_follow_the_affinity_and_the_quota(tmp_path, monkeypatch, group, files, expected):
    monkeypatch.setattr(cores, "allowed_cpus", lambda: tuple(range(8)))
    lay_out(tmp_path / "sys/fs/cgroup", files)
    assert cores.usable_cores(lay_out(tmp_path, {"proc/self/cgroup": group})) == expected


def test_shares_are_numa_nodes_where_there_are_enough(tmp_path):
    nodes = {"node0/cpulist": "0-1,4-5", "node1/cpulist": "2-3,6-7"}
    lay_out(tmp_path / "sys/devices/system/node", nodes)
    assert cores.partition(range(7), 2, tmp_path) == [(0, 1, 4, 5), (2, 3, 6)]
    assert cores.partition(range(8), 4, tmp_path) == [(0, 1), (4, 5), (2, 3), (6, 7)]
    assert cores.partition([0, 1, 4], 2, tmp_path) == [(0,), (1, 4)]


@needs_two_cores
def test_numbered_cpus_are_disjoint_and_pin_their_threads():
    first, second = parse_devices(["cpu:0,cpu:1", "cpu:1"])
    assert sorted(first.cpus + second.cpus) == list(cores.allowed_cpus())
    with ThreadPoolExecutor(1, initializer=second.pin_thread) as thread:
        assert thread.submit(os.sched_getaffinity, 0).result() == set(second.cpus)


@needs_two_cores
def test_a_call_runs_on_its_devices_cores_and_restores_the_callers(tmp_path, monkeypatch):
    layer = load(save(tmp_path / "m.onnx", LINEAR, w=random(64, 64))).to("cpu:1")
    engine, before = layer.engines["forward"], os.sched_getaffinity(0)
    assert (layer.device, engine.device) == ("cpu:1", "cpu:1")
    monkeypatch.setattr(engine, "_execute", lambda *_: os.sched_getaffinity(0))
    assert layer.forward(random(1, 64)) == set(engine.place.cpus) != before
    assert os.sched_getaffinity(0) == before


@pytest.mark.parametrize("name", ["", "tpu", "cpu:", "cpu:-1", "openvino:0", "cpu:9999"])
def test_unknown_devices_are_refused(name):
    with pytest.raises(DeviceError, match=r"no device|highest is"):
        parse_devices([name])


def test_an_engine_that_answers_differently_is_noticed():
    engine = engine_for(LINEAR, w=random(64, 64))
    assert answers_alike(engine, engine.clone())
    assert not answers_alike(engine, engine_for(LINEAR, w=random(64, 64) * 1.01))


@needs_openvino
@pytest.mark.parametrize("faster", [False, True])
def test_auto_takes_the_faster_back_end_and_remembers_it(tmp_path, cache, monkeypatch, faster):
    model = save(tmp_path / "m.onnx", LINEAR, w=random(64, 64))
    monkeypatch.setattr(auto, "_is_faster", lambda *_: faster)
    first = load(model, "auto").engines["forward"]
    monkeypatch.delattr(auto, "_is_faster")
    second = load(model, "auto").engines["forward"]
    assert first.provider == second.provider == ("OpenVINO" if faster else "CPUExecutionProvider")


def test_auto_answers_whichever_back_end_wins_or_is_refused(tmp_path, cache):
    save(tmp_path / "m.onnx", LINEAR, w=random(64, 64))
    save(tmp_path / "m.exact.onnx", "(double[n] x) => (double[n] y) { y = Neg(x) }")
    layer, x = load(tmp_path, "auto"), random(2, 64)
    assert_matches(layer.forward(x), [x @ random(64, 64)])
    assert layer.function("exact")([0.1])[0].tolist() == [-0.1]


@needs_openvino
def test_openvino_is_imported_without_its_telemetry():
    script = (
        "import sys; from jitserve_engines.backends.openvino.library import library; library();"
        "print([name for name in sys.modules if name.startswith('openvino_telemetry')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_the_command_lists_every_kind_of_device(capsys):
    devices()
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert ["cpu", "yes"] in rows
    assert {"cpu:N", "openvino", "auto", "cuda:0", "tensorrt:0"} <= {row[0] for row in rows if row}
