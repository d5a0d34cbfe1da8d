"""The settings of a state, and the limits and fates of sequences, without a server."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

from jitserve import LoadError, TensorSpec, UnavailableError
from jitserve.core.sequences import records as records_module
from jitserve.core.sequences.lines import Lines
from jitserve.core.sequences.records import Records
from jitserve.core.sequences.state import first_state, pack
from jitserve.repository.settings.model import read_model_settings
from jitserve.repository.settings.state import with_state
from jitserve.scheduling.budget import Budget
from jitserve.scheduling.sequence_table import SequenceTable, Status
from jitserve.scheduling.shared import Peers
from jitserve.settings import Settings
from jitserve.system.shared_files import shared_file
from jitserve.wire.signature import Signature
from jitserve_engines.errors import InputError

MIB = 1 << 20
F32, I64 = np.dtype("float32"), np.dtype("int64")
STEP = Signature.of_tensors(
    "step",
    [TensorSpec("cache", F32, (1, -1, 4)), TensorSpec("count", I64, (1,))],
    [
        TensorSpec("new", F32, (-1, -1, -1)),
        TensorSpec("narrow", F32, (1, -1, 3)),
        TensorSpec("flat", F32, (-1,)),
        TensorSpec("counted", I64, (1,)),
    ],
)


def declared(folder, line):
    (folder / "jitserve.toml").write_text(f"[functions.step.state]\n{line}")
    return with_state(STEP, read_model_settings(folder).states["step"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('cash = { from = "new", shape = [1, 0, 4] }', "'cash' is no input. The inputs are: cache"),
        ('cache = { from = "knew", shape = [1, 0, 4] }', "'knew', which is no output"),
        ('cache = { from = "counted", shape = [1, 0, 4] }', "another type"),
        ('cache = { from = "narrow", shape = [1, 0, 4] }', "another shape"),
        ('cache = { from = "flat", shape = [1, 0, 4] }', "another shape"),
        ('cache = { from = "new", shape = [1, 0, 5] }', r"`shape` \[1, 0, 5\] does not fit"),
        ('cache = { from = "new", shape = [1, 4] }', "does not fit"),
        ('cache = { from = "new", shape = [1, -1, 4] }', "cache.shape.1' is -1"),
        ('cache = { from = "new", shape = [1, 1000000000, 4] }', "and the limit is"),
        ('cache = { from = "new" }', "needs its first `shape`"),
        ("cache = { shape = [1, 0, 4] }", "cache.from.*required"),
        ('cache = { from = "new", size = [1, 0, 4] }', "unknown key.*size"),
        ('cache = "new"', "state.cache' is 'new'.*from ="),
        ('count = { from = "counted", value = 0.5 }', "`value` 0.5 is no element"),
        ('count = { from = "counted", value = [1] }', "is no element"),
    ],
)
def test_a_state_that_does_not_fit_fails_the_load_with_its_cause(tmp_path, line, cause):
    with pytest.raises(LoadError, match=cause):
        declared(tmp_path, line)


def test_a_state_that_the_next_step_could_not_take_is_refused(tmp_path):
    signature = declared(tmp_path, 'cache = { from = "new", shape = [1, 2, 4], value = -inf }')
    assert np.array_equal(first_state(signature)["cache"], np.full((1, 2, 4), -np.inf))
    with pytest.raises(InputError, match=r"'new' float32\[2, 2, 4\], which the next could not"):
        pack(signature, [np.zeros((2, 2, 4), F32)])


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=1000)
    monkeypatch.setattr(records_module, "monotonic_ns", lambda: clock.seconds * 10**9)
    return clock


@pytest.fixture
def server(clock):
    settings = Settings(max_sequences=2, sequence_idle=10, max_sequence_bytes=1024 * MIB)
    table, files = Peers().table(), (shared_file(), shared_file())
    process = SimpleNamespace(read=lambda: 100 * MIB, survey=lambda: None, is_stale=False)
    budget = Budget(256 * MIB, 2, table, process, process)
    shared = SequenceTable(files, settings.max_sequences)
    records = Records(shared, Lines(shared.tickets, settings, table), settings, budget, table)
    with files[0], files[1]:
        yield SimpleNamespace(records=records, shared=shared, budget=budget, states=files[1])


def start(server, name, nbytes=MIB):
    records, record = server.records, server.records.record_for(name.ljust(16).encode())
    before = records.look(record)
    try:
        records.start(record, 7, 0)
        records.prepare(record, nbytes, ends=False)
    except UnavailableError:
        records.restore(record, before)
        raise
    server.shared.write(record, [b"1" * nbytes], 0)
    records.commit(record, 0)
    return record


def test_an_idle_sequence_expires_and_frees_its_place_memory_and_version(server, clock):
    left, busy = start(server, "left"), start(server, "busy")
    with pytest.raises(UnavailableError, match="limit of 2 sequences"):
        start(server, "third")
    for _ in range(3):
        clock.seconds += 4
        server.records.touch(busy)
        server.records.tick()
    assert server.records.look(left).status == Status.EXPIRED
    assert server.records.look(busy).status == Status.OPEN
    start(server, "third")
    assert server.shared.holds(7)
    clock.seconds += 11
    server.records.tick()
    assert server.records.closed.read()["expired"] == 3
    assert not server.shared.holds(7)
    assert os.fstat(server.states.fileno()).st_blocks == 0


def test_a_record_that_another_worker_has_just_named_is_not_taken(server, monkeypatch):
    shared, seen = server.shared, [next(each := server.shared.reusable()), next(each)]
    theirs = server.records.record_for(b"theirs".ljust(16))
    monkeypatch.setattr(shared, "reusable", lambda: iter(seen))
    assert server.records.record_for(b"ours".ljust(16)) != theirs
    assert shared.key(theirs) == b"theirs".ljust(16)


def test_states_count_in_the_memory_budget_and_leave_its_headroom(server):
    start(server, "first", 8 * MIB)
    assert server.budget.used >= 208 * MIB
    with pytest.raises(UnavailableError, match="the sequence's state needs"):
        start(server, "second", 12 * MIB)
    assert server.budget.used < 209 * MIB


@pytest.mark.parametrize("ends", [False, True])
def test_a_sequence_is_lost_if_a_worker_dies_between_a_reply_and_saving(server, ends):
    record = start(server, "doomed")
    server.records.prepare(record, 100, ends)
    assert server.records.look(record) == (Status.LOST, 0)
    assert not server.shared.holds(7)


def test_the_records_of_sequences_that_are_over_are_used_again(server, clock):
    kept = start(server, "kept")
    for number in range(1100):
        clock.seconds += 1
        server.records.close(start(server, str(number), 8), Status.ENDED)
    assert server.shared.find(b"0".ljust(16)) is None
    assert server.shared.find(b"kept".ljust(16)) == kept
