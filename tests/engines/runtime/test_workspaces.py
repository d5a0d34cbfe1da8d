"""Runs stay within what the ledger grants, whatever their sizes come from."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jitserve.scheduling.batch import Batch
from jitserve.scheduling.call import Call
from jitserve_engines.errors import ShortageError, TooLargeError
from jitserve_engines.loading import load
from jitserve_engines.runtime import ledger
from jitserve_engines.runtime.cgroups import memory_limit
from jitserve_engines.runtime.engine import Run
from jitserve_engines.runtime.memory import private_bytes
from tests.engines.runtime.graphs import LINEAR, engine_for, random, save
from tests.hungry_models import GRAPHS, MIB


class SmallLedger(ledger.Ledger):
    arena_bytes = 4 * MIB

    def __init__(self):
        self.free, self.held, self.grants = 32 * MIB, 0, []

    def reserve(self, nbytes, what, wait, up_to):
        if nbytes > 32 * MIB:
            raise TooLargeError(f"{what} is too large.")
        if nbytes > self.free:
            raise ShortageError("not now", nbytes)
        return self.reserve_if_free(min(self.free, max(nbytes, up_to)))

    def reserve_if_free(self, nbytes):
        if nbytes > self.free:
            return None
        self.grants.append(nbytes)
        self.held += nbytes
        return ledger.Reservation(nbytes, self._give_back)

    def _give_back(self, nbytes):
        self.held -= nbytes


@pytest.fixture
def small():
    ledger.install(installed := SmallLedger())
    yield installed
    ledger.install(ledger.Ledger())
    assert not installed.held


def take(engine, mebibytes, run=None):
    return engine.run([np.int64([mebibytes * MIB // 4])], run)


@pytest.mark.parametrize("model", ["expand", "range", "loop"])
def test_a_run_gets_as_much_as_it_turns_out_to_need(small, model):
    engine = engine_for(GRAPHS[model])
    assert take(engine, 1, Run()) == take(engine, 8, Run()) == take(engine, 8) == [1]
    assert engine.scratch_bytes >= 8 * MIB
    with pytest.raises(TooLargeError, match=r"too large. Got 'n'"):
        take(engine, 33, Run())
    engine.drop_scratch()
    assert engine.scratch_bytes == 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs glibc")
def test_scratch_is_seen_also_in_heap_that_was_resident_before():
    """In a new process, whose C library keeps all that is freed."""
    code = "from tests.engines.runtime.test_workspaces import reuse_heap; reuse_heap()"
    env = os.environ | {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[3], env=env, check=True)


def reuse_heap():
    engine = engine_for(GRAPHS["expand"])
    assert np.ones(200 * MIB, "uint8").all()
    before = private_bytes()
    take(engine, 60, Run(all_cores=False))
    assert private_bytes() - before < 10 * MIB
    assert 60 * MIB <= engine.scratch_bytes < 70 * MIB


def test_known_shapes_count_again_after_a_drop(small):
    small.arena_bytes = 32 * MIB
    engine, x = engine_for(GRAPHS["attention"]), random(1, 1024, 1)
    for _ in range(2):
        for _ in range(3):
            engine.run([x], Run(all_cores=False))
            assert engine.scratch_bytes >= 4 * MIB
        engine.drop_scratch()
        assert engine.scratch_bytes <= MIB


def test_a_shortage_says_what_to_wait_for_and_spares_small_runs(small):
    engine, small.free = engine_for(GRAPHS["expand"]), 3 * MIB
    assert take(engine, 1, Run()) == [1]
    with pytest.raises(ShortageError) as caught:
        take(engine, 20, Run())
    assert 20 * MIB <= caught.value.nbytes < 24 * MIB


def test_known_small_shapes_reserve_nothing(small):
    engine, x = engine_for(LINEAR, w=random(64, 64)), random(2, 64)
    engine.run([x], Run(all_cores=False))
    small.grants.clear()
    engine.run([x], Run(all_cores=False))
    assert not small.grants


def test_weights_that_lie_in_the_arena_leave_it_its_room(small):
    text = "(float[n, 1500] x) => (float[n, 1500] y) { y = MatMul(x, w) }"
    weights, x = random(1500, 1500), random(2, 1500)
    engine = engine_for(text, w=weights)
    np.testing.assert_allclose(engine.run([x], Run())[0], x @ weights, atol=1e-3)
    with pytest.raises(TooLargeError):
        engine.run([random(6000, 1500)], Run())


def test_a_batch_that_is_too_large_answers_each_of_its_calls(small):
    engine = engine_for(GRAPHS["attention"].replace("[1, n, 1]", "[b, n, 1]"))
    calls = [Call(arrays=[np.full((rows, 1024, 1), 2, np.float32)]) for rows in (1, 16, 1, 1)]
    for call in calls:
        call.measure(joinable=True)
    Batch(calls, engine, "cpu", Run(waits=False)).execute()
    assert isinstance(calls.pop(1).error, TooLargeError)
    for call in calls:
        np.testing.assert_allclose(call.outputs[0], call.arrays[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/memory.max": "4096\n", "a/b/memory.max": "max\n"}, 4096),
        ("0::/elsewhere", {"memory.max": "8192\n"}, 8192),
        ("4:memory:/a\n1:cpu:/", {"memory/a/memory.limit_in_bytes": "1024\n"}, 1024),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712\n"}, None),
        ("", {}, None),
    ],
)
def test_the_default_limit_is_the_containers_or_else_the_machines(
    tmp_path, groups, files, expected
):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert memory_limit(tmp_path) == (expected or machine)


def test_a_compile_asks_for_what_its_graph_needs(small, tmp_path):
    """Both have 6 MiB of weights, and 16 MiB are left for those."""
    weights = random(1536, 1024)
    table = "(int64[n] ids) => (float[n, 1024] y) { y = Gather(w, ids) }"
    matrix = "(float[n, 1536] x) => (float[n, 1024] y) { y = MatMul(x, w) }"
    assert load(save(tmp_path / "table.onnx", table, w=weights)).function_names
    with pytest.raises(TooLargeError, match="compiling it"):
        load(save(tmp_path / "matrix.onnx", matrix, w=weights))
