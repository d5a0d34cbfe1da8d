"""The scheduler, with engines that run only when the test lets them."""

import asyncio
import functools
import itertools
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from jitserve.scheduling.budget import Budget
from jitserve.scheduling.call import Call
from jitserve.scheduling.cores import Cores
from jitserve.scheduling.costs import Costs
from jitserve.scheduling.footprint import Footprint, ProcessMemory
from jitserve.scheduling.lane import Batching, Lane
from jitserve.scheduling.memory import Memory
from jitserve.scheduling.polling import Polling
from jitserve.scheduling.pool import EnginePool
from jitserve.scheduling.queue import CallQueue
from jitserve.scheduling.scheduler import Scheduler
from jitserve.scheduling.scratch import ScratchKeeper, ScratchPolicy
from jitserve.scheduling.shared import Peers
from jitserve.settings import Settings
from jitserve.system.shared_files import shared_file
from jitserve.transports.fair_executor import FairExecutor
from jitserve_engines.errors import DeadlineError, DeviceError, InputError, UnavailableError
from jitserve_engines.runtime.devices import Device
from tests.serving import PATIENCE


def on_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), PATIENCE))

    return run


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


class Puppet:
    """Doubles its first input, and refuses negative values."""

    provider, scratch_bytes = "Puppet", 0

    def __init__(self, held=True):
        self.go = threading.Event()
        self.runs, self.all_cores = [], []
        self.fault, self.drops = None, 0
        if not held:
            self.go.set()

    def run(self, inputs, run=None):
        self.thread = threading.current_thread()
        self.all_cores.append(run.all_cores)
        self.runs.append(inputs[0].tolist())
        run.on_cancel(self.go.set)
        assert self.go.wait(PATIENCE)
        if run.cancelled or self.fault:
            raise self.fault or DeadlineError("cancelled")
        if (inputs[0] < 0).any():
            raise InputError("negative")
        return [inputs[0] * 2]

    def clone(self):
        return self

    def drop_scratch(self):
        self.drops += 1


class Rig:
    def __init__(self, cores=1, **policy):
        self.peers, self.failed = Peers(), []
        self.table = self.peers.table()
        budget = Budget(1 << 40, cores, self.table, Footprint(0), ProcessMemory(0))
        memory = Memory(budget, self.table)
        self.scheduler = Scheduler(ScratchPolicy(**policy), self.peers, memory, self.failed.append)
        self.devices = [Cores(Device(f"d{n}", "cpu", cores), self.table) for n in range(2)]
        self.names = map("f{}".format, itertools.count())

    def lane(self, *engines, max_calls=100, max_bytes=1000, batches=True):
        pools = [EnginePool(*pair, self.table) for pair in zip(engines, self.devices, strict=False)]
        queue = CallQueue(next(self.names), max_calls, max_bytes, self.table)
        return Lane(queue, pools, Batching(batches, "", forced=True), bounded=False)

    def call(self, lane, *inputs, alone=False):
        result = asyncio.get_running_loop().create_future()
        result.call = Call(
            arrays=list(map(np.array, inputs)),
            done=lambda call: result.set_result(call.error or call.outputs[0].tolist()),
        )
        self.scheduler.submit(lane, result.call, alone)
        return result


@on_loop
async def test_a_free_clone_takes_all_compatible_calls_and_a_lone_call_never_waits(monkeypatch):
    monkeypatch.setattr("jitserve.scheduling.scheduler.QUIET_SECONDS", PATIENCE)
    rig, engine = Rig(), Puppet()
    lane = rig.lane(engine)
    first = rig.call(lane, [[0]], alone=True)
    await until(lambda: engine.runs)
    rest = [rig.call(lane, x) for x in ([[1]], [[2, 2]], [[3], [4]])]
    engine.go.set()
    assert await asyncio.gather(first, *rest) == [[[0]], [[2]], [[4, 4]], [[6], [8]]]
    assert engine.runs == [[[0]], [[1], [3], [4]], [[2, 2]]]
    assert engine.all_cores == [True, False, False]


@pytest.mark.parametrize(
    "inputs", [([1], [1, 1]), ([1], 1), (np.zeros((0, 1)),), (np.zeros((1, 0)),)]
)
@on_loop
async def test_calls_that_broadcast_or_are_empty_run_alone(inputs):
    rig, engine = Rig(), Puppet(held=False)
    lane = rig.lane(engine)
    await asyncio.gather(rig.call(lane, *inputs), rig.call(lane, *inputs))
    assert len(engine.runs) == 2


@on_loop
async def test_only_the_guilty_call_of_a_batch_fails():
    rig = Rig()
    lane = rig.lane(Puppet(held=False))
    results = await asyncio.gather(*(rig.call(lane, [x]) for x in (1, 2, -3, 4, 5)))
    assert isinstance(results.pop(2), InputError)
    assert results == [[2], [4], [8], [10]]


@pytest.mark.parametrize("limit", [{"max_calls": 2}, {"max_bytes": 16}])
@on_loop
async def test_a_full_queue_refuses_at_once(limit):
    rig, engine = Rig(), Puppet()
    lane = rig.lane(engine, batches=False, **limit)
    accepted = [rig.call(lane, [x]) for x in range(3)]
    with pytest.raises(UnavailableError, match="overloaded"):
        rig.call(lane, [9])
    engine.go.set()
    assert await asyncio.gather(*accepted) == [[0], [2], [4]]


@on_loop
async def test_a_cancelled_call_never_starts_and_a_shared_run_goes_on():
    rig, engine = Rig(), Puppet()
    lane = rig.lane(engine)
    leaving, staying = rig.call(lane, [1]), rig.call(lane, [2])
    await until(lambda: engine.runs)
    rig.scheduler.cancel(lane, rig.call(lane, [3]).call)
    rig.scheduler.cancel(lane, leaving.call)
    engine.go.set()
    assert await staying == [4]
    assert (engine.runs, leaving.done(), lane.queue.nbytes) == ([[1, 2]], False, 0)


@on_loop
async def test_a_run_that_nobody_waits_for_is_stopped():
    rig, engine = Rig(), Puppet()
    lane = rig.lane(engine)
    result = rig.call(lane, [1])
    await until(lambda: engine.runs)
    rig.scheduler.cancel(lane, result.call)
    await until(lambda: not lane.runs)
    assert lane.pools[0].slots.busy == 0


@on_loop
async def test_a_function_that_holds_every_core_does_not_starve_another():
    rig, hog = Rig(cores=2), Puppet()
    hogging = rig.lane(hog, batches=False)
    stuck = [rig.call(hogging, [x]) for x in range(5)]
    await until(lambda: len(hog.runs) == 2)
    assert await rig.call(rig.lane(Puppet(held=False)), [1]) == [2]
    assert len(hog.runs) == 2
    hog.go.set()
    await asyncio.gather(*stuck)


@on_loop
async def test_several_stuck_functions_do_not_starve_another():
    rig, hog = Rig(cores=2), Puppet()
    stuck = [rig.call(rig.lane(hog), [x]) for x in range(2)]
    assert await rig.call(rig.lane(Puppet(held=False)), [1]) == [2]
    hog.go.set()
    await asyncio.gather(*stuck)


@on_loop
async def test_no_run_starts_while_too_many_results_wait_to_be_encoded():
    rig, engine = Rig(), Puppet(held=False)
    lane = rig.lane(engine, max_bytes=100)
    rig.scheduler.count_outputs(lane, 101)
    result = rig.call(lane, [1])
    await asyncio.sleep(0)
    assert len(lane.runs) == 0
    rig.scheduler.count_outputs(lane, -101)
    assert await result == [2]


@on_loop
async def test_models_take_turns_to_encode():
    turns, order = FairExecutor(1, "test"), []
    jobs = [turns.submit(job[0], job.upper, order.append) for job in ("a1", "a2", "a3", "a4", "b1")]
    jobs[3].cancel()
    await until(lambda: len(order) == 4)
    assert [future.result() for future in order] == ["A1", "A2", "B1", "A3"]


@on_loop
async def test_arrays_in_any_memory_order_are_joined_by_their_rows():
    rig, x = Rig(), np.arange(4).reshape(2, 2)
    lane = rig.lane(Puppet(held=False))
    results = await asyncio.gather(rig.call(lane, x), rig.call(lane, x.T))
    assert results == [(2 * x).tolist(), (2 * x.T).tolist()]


@on_loop
async def test_a_burst_that_takes_long_is_divided_among_the_cores():
    rig, engine = Rig(cores=2), Puppet()
    lane = rig.lane(engine)
    lane.batching = Batching(True, "")
    for rows in (1, 2, 4, 8, 16, 32, 64):
        lane.pools[0].costs.record(((),), rows, False, 0.01 + rows * 1e-4)
    lane.pools[0].costs.rows_worth_joining(((),), 1, 64)
    lane.pools[0].costs.rows_worth_joining(((),), 1, 64)  # This turn would time a lone call.
    results = [rig.call(lane, [x]) for x in range(16)]
    await until(lambda: len(engine.runs) == 2)
    engine.go.set()
    await asyncio.gather(*results)
    assert list(map(len, engine.runs)) == [8, 8]


@on_loop
async def test_the_inner_calls_of_a_request_are_divided_by_their_time():
    rig, engine = Rig(cores=2), Puppet()
    lane, parent = rig.lane(engine), SimpleNamespace(call=Call())
    lane.batching, costs = Batching(True, ""), lane.pools[0].costs
    costs.rows_worth_joining = lambda key, rows, most, *_: most
    for width, seconds in ((1, 1), (2, 3)):
        costs.record(((width,),), 8, False, 8 * seconds)
    for width in [2] * 8 + [1] * 8:
        call = Call(arrays=[np.ones((1, width))], parent=parent, is_bulk=True, done=id)
        rig.scheduler.submit(lane, call)
    await until(lambda: len(engine.runs) == 2)
    assert sorted(map(np.shape, engine.runs)) == [(2, 2), (6, 2)]  # Each core has about 16 s.
    engine.go.set()
    await until(lambda: not lane.queue.calls and not lane.runs)


def heavy_lane(rig, engine, is_busy):
    """A row more adds little to its runs."""
    lane = rig.lane(engine)
    lane.batching, lane.bounded, lane.may_run_inline = Batching(True, ""), True, True
    (pool,) = lane.pools
    pool.cores.has_busy_worker_on_each = lambda now: is_busy
    pool.cores.is_quiet = lambda now: False
    for rows in (1, 2, 4, 8, 16, 32, 64):
        pool.costs.record(((),), rows, False, 0.004 + rows * 1e-5)
    pool.costs.record = lambda *_: None
    for _ in range(2):  # The second turn would time a lone call.
        pool.costs.rows_worth_joining(((),), 1, 64)
    return lane


@pytest.mark.parametrize(("is_busy", "sizes"), [(True, [8, 8, 1]), (False, [8, 1, 7, 1])])
@on_loop
async def test_only_a_busy_server_runs_on_the_loop_and_waits_for_its_callers(
    is_busy, sizes, monkeypatch
):
    monkeypatch.setattr("jitserve.scheduling.lane.GATHERING_SECONDS", 2 * PATIENCE)
    rig, engine = Rig(), Puppet(held=False)
    lane = heavy_lane(rig, engine, is_busy)
    await asyncio.gather(*[rig.call(lane, [x]) for x in range(8)])
    first = rig.call(lane, [0])
    await asyncio.sleep(0.01)
    await asyncio.gather(first, *[rig.call(lane, [x]) for x in range(1, 8)])
    monkeypatch.undo()
    assert await rig.call(lane, [21]) == [42]  # Although nobody joins it.
    assert list(map(len, engine.runs)) == sizes
    assert (engine.thread is threading.current_thread()) == is_busy
    assert (lane.pools[0].slots.busy, lane.pools[0].cores.slots.busy) == (0, 0)


@on_loop
async def test_a_call_waits_for_a_partner_only_before_it_takes_the_last_core(monkeypatch):
    monkeypatch.setattr("jitserve.scheduling.lane._LONGEST_WAIT_SECONDS", 2 * PATIENCE)
    rig, engine = Rig(cores=2), Puppet()
    lane = rig.lane(engine)
    lane.pools[0].costs.saved_by_pairing = lambda *_: 2 * PATIENCE
    lane._recent_calls = 4
    results = []
    for x in range(3):
        results.append(rig.call(lane, [x]))
        await asyncio.sleep(0.01)
    await until(lambda: len(engine.runs) == 2)
    engine.go.set()
    assert await asyncio.gather(*results) == [[0], [2], [4]]
    assert sorted(engine.runs) == [[0], [1, 2]]


def test_a_run_that_may_have_waited_for_a_core_can_only_lower_the_cost():
    costs = Costs()
    costs.record((), 1, False, 2.0)
    costs.record((), 1, False, 9.0, is_timed=False)
    assert costs.seconds((), 1, False) == 2.0
    costs.record((), 1, False, 1.0, is_timed=False)
    assert costs.seconds((), 1, False) == 1.0


@on_loop
async def test_an_overloaded_loop_runs_its_batches_and_has_free_turns_between_them(monkeypatch):
    monkeypatch.setattr("jitserve.scheduling.scheduler._TURN_SECONDS", -1)
    monkeypatch.setattr("jitserve.scheduling.scheduler._BUSY_TURN_SECONDS", -1)
    rig, engine = Rig(), Puppet(held=False)
    lane = heavy_lane(rig, engine, is_busy=True)
    lane.batching = Batching(True, "", max_rows=4, forced=True)
    results, runs_by_turn = [rig.call(lane, [x]) for x in range(100)], []
    while len(engine.runs) < 5:
        await asyncio.sleep(0)
        runs_by_turn.append(len(engine.runs))
    assert engine.thread is threading.current_thread()
    assert runs_by_turn.count(3) == 3
    assert await asyncio.gather(*results) == [[2 * x] for x in range(100)]


@on_loop
async def test_a_busy_loop_answers_every_run_of_its_turn():
    rig, engine = Rig(), Puppet(held=False)
    lane = heavy_lane(rig, engine, is_busy=True)
    lane.batching = Batching(False, "")
    lane.pools[0].costs.seconds = lambda *_: 0.004
    results = await asyncio.gather(*[rig.call(lane, [x]) for x in (1, -1, 3)])
    assert (results[0], type(results[1]), results[2]) == ([2], InputError, [6])
    assert engine.thread is threading.current_thread()


@pytest.mark.parametrize(("pause", "stays_awake"), [(0.0001, True), (0.001, False)])
def test_the_loop_stays_awake_only_briefly_and_for_a_prompt_caller(pause, stays_awake):
    polling = Polling()
    polling.note_call(1)
    assert not polling.goes_on(1)
    polling.note_call(1 + pause)
    looks = [polling.goes_on(1 + pause + later) for later in (0, 0.0001, 0.001)]
    assert looks == [stays_awake, stays_awake, False]


@on_loop
async def test_calls_that_come_while_the_loop_stays_awake_are_run(monkeypatch):
    monkeypatch.setattr(Polling, "goes_on", lambda *_: True)
    rig = Rig()
    lane = rig.lane(engine := Puppet(held=False))
    rig.scheduler._plan()
    await until(lambda: rig.scheduler._polls)
    assert await asyncio.gather(rig.call(lane, [1]), rig.call(lane, [2])) == [[2], [4]]
    assert engine.runs == [[1, 2]]


@on_loop
async def test_cores_are_all_taken_only_while_each_has_a_worker_that_computes(monkeypatch):
    with shared_file() as file:
        one, two = (Cores(Device("d", "cpu", 2), Peers(n, [file] * 2).table(file)) for n in (0, 1))

    def are_taken(cores, now, used):
        monkeypatch.setattr("jitserve.scheduling.cores.process_time", lambda: used)
        return cores.has_busy_worker_on_each(now)

    assert not are_taken(one, 1, 0.9) and not are_taken(two, 1, 0.2)
    assert not are_taken(one, 2, 1.8) and are_taken(two, 2, 1.1)
    assert not are_taken(two, 3, 2.0)  # The other has gone quiet.
    assert not are_taken(Rig(cores=2).devices[0], 1, 2.0)  # One worker needs threads for two.


@on_loop
async def test_a_call_lined_up_behind_a_short_run_keeps_its_turn_and_can_be_cancelled():
    rig, engine = Rig(), Puppet()
    lane = rig.lane(engine, batches=False, max_calls=200, max_bytes=2000)
    lane.bounded = True
    lane.pools[0].costs.record(((1,),), 0, False, 0.01)
    first, lined_up, *rest = [rig.call(lane, [x]) for x in range(200)]
    await until(lambda: engine.runs)
    assert (len(lane.queue.calls), lane.pools[0].slots.busy) == (198, 1)
    rig.scheduler.cancel(lane, lined_up.call)
    assert lined_up.call.execution.run.cancelled
    engine.go.set()
    assert await asyncio.gather(first, *rest) == [[2 * x] for x in range(200) if x != 1]
    assert (len(lane.runs), lane.pools[0].slots.busy, lane.pools[0].cores.slots.busy) == (0, 0, 0)


def test_strings_count_by_their_length():
    call = Call(arrays=[np.array([b"x" * 5000], object)])
    call.measure(joinable=True)
    assert call.nbytes > 5000


@on_loop
async def test_all_functions_share_one_budget_of_cores(monkeypatch):
    monkeypatch.setattr("jitserve.scheduling.scheduler._STALLED_SECONDS", PATIENCE)
    rig, engine = Rig(cores=2), Puppet()
    lanes = [rig.lane(engine, batches=False) for _ in range(4)]
    results = [rig.call(lane, [n]) for n, lane in enumerate(lanes) for _ in range(2)]
    await asyncio.sleep(0)
    assert [len(lane.runs) for lane in lanes] == [1, 1, 0, 0]
    engine.go.set()
    await asyncio.gather(*results)


@on_loop
async def test_a_call_goes_to_the_device_that_is_free_first():
    rig, slow, quick = Rig(), Puppet(), Puppet(held=False)
    lane = rig.lane(slow, quick, batches=False)
    first, *others = [rig.call(lane, [x]) for x in range(4)]
    await asyncio.gather(*others, until(lambda: slow.runs))
    assert (slow.runs, quick.runs) == ([[0]], [[1], [2], [3]])
    slow.go.set()
    await first


@on_loop
async def test_a_failed_device_leaves_the_rotation_but_bad_input_fails_none():
    rig, first, second = Rig(), Puppet(held=False), Puppet(held=False)
    lane = rig.lane(first, second)
    assert isinstance(await rig.call(lane, [-1]), InputError)
    assert rig.failed == []
    second.fault = DeviceError("fell off the bus")
    assert [await rig.call(lane, [x]) for x in range(3)] == [[0], [2], [4]]
    assert (len(second.runs), rig.failed) == (1, rig.devices[1:])
    first.fault = second.fault
    error = await rig.call(lane, [1])
    assert isinstance(error, UnavailableError) and "fell off the bus" in str(error)


@pytest.mark.parametrize(
    ("policy", "cause"),
    [({"every_runs": 2}, "runs"), ({"above_bytes": 10}, "size"), ({"idle_seconds": 0.01}, "idle")],
)
@on_loop
async def test_scratch_memory_is_dropped_by_policy(policy, cause):
    rig, engine = Rig(**policy), Puppet(held=False)
    lane = rig.lane(engine)
    await rig.call(lane, [1])
    engine.scratch_bytes = 11
    await rig.call(lane, [1])
    await until(lambda: lane.pools[0].statistics.scratch_drops.read()[cause])
    assert engine.drops >= 1


@pytest.mark.parametrize(
    ("seconds", "usual"),
    [
        (lambda rows: 0.001 + rows * 1e-5, 64),
        (lambda rows: rows * 0.001, 1),
        (lambda rows: rows * 5e-6, 64),
    ],
    ids=["pays", "does not pay", "saves only the scheduling"],
)
def test_calls_are_joined_only_where_that_measures_faster(seconds, usual):
    costs, sizes = Costs(), []
    for _ in range(200):
        sizes.append(costs.rows_worth_joining((), 1, 64))
        costs.record((), sizes[-1], False, seconds(sizes[-1]))
    assert sizes.count(usual) > 180


@pytest.mark.parametrize(
    ("a_joined_row", "backlog", "usual"),
    [(0.003, 8, 1), (0.003, 200, 3), (0.004, 200, 1)],
    ids=["few wait", "many wait", "slower when joined"],
)
def test_a_backlog_is_joined_in_short_batches_for_any_gain(a_joined_row, backlog, usual):
    costs, sizes = Costs(), []
    for _ in range(200):
        sizes.append(rows := costs.rows_worth_joining((), 1, 64, backlog, longest=0.014))
        costs.record((), rows, False, 0.003 if rows == 1 else rows * a_joined_row)
    assert sizes.count(usual) > 180


@on_loop
async def test_a_run_waits_for_a_thread_that_cannot_start_yet(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    rig = Rig()
    lane = rig.lane(Puppet(held=False))
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        result = rig.call(lane, [[1]], alone=True)
        await until(lambda: lane.runs)
    assert await result == [[2]]
    assert rig.devices[0].slots.busy == 0


@pytest.mark.parametrize(("is_short", "noted"), [(True, {1, 33}), (False, set(range(1, 41)))])
@on_loop
async def test_scratch_is_measured_after_every_run_but_a_short_one(is_short, noted):
    (pool,), seen = Rig().lane(engine := Puppet()).pools, set()
    keeper = ScratchKeeper(ScratchPolicy(above_bytes=Settings().scratch_bytes))
    for runs in range(1, 41):
        pool.runs_since_drop = engine.scratch_bytes = runs
        keeper.after_run(pool, is_short)
        seen.add(pool.statistics.scratch_bytes)
    assert seen == noted
