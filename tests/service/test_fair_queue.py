"""The order in which a function's calls run."""

import asyncio
import random
from types import SimpleNamespace

import numpy as np
import pytest

from jitserve.scheduling.call import Call
from jitserve.scheduling.lane import Batching
from jitserve.scheduling.queue import CallQueue
from jitserve.scheduling.shared import Peers
from jitserve_engines.errors import InputError
from tests.service.test_scheduler import Puppet, Rig, on_loop, until


@pytest.fixture
def queue():
    return CallQueue("f", 1000, 1000, Peers().table())


def add(queue, name, priority=0, inner=0, depth=1):
    """A request, or so many inner calls of one."""
    request = Call(id=name, priority=priority)
    for _ in range(depth - 1):
        request = Call(parent=SimpleNamespace(call=request))
    calls = [Call(id=name, parent=SimpleNamespace(call=request)) for _ in range(inner)]
    for call in calls or [request]:
        queue.add(call)


def take(queue, count=None):
    names = ""
    for _ in range(count or len(queue.calls)):
        names += queue.calls[0].id
        queue.remove(queue.calls[:1])
    return names


def test_a_request_that_comes_during_a_bulk_call_goes_next(queue):
    add(queue, "B", inner=6)
    assert take(queue, 2) == "BB"
    add(queue, "a")
    add(queue, "c", inner=3, depth=2)
    assert take(queue) == "acBcBcBB"


def test_a_stream_of_requests_does_not_starve_a_bulk_call(queue):
    add(queue, "B", inner=50)
    names = ""
    for _ in range(30):
        add(queue, "a")
        names += take(queue, 1)
    assert names.count("B") >= 5


def test_a_lower_level_goes_first_and_inner_calls_have_that_of_their_request(queue):
    add(queue, "z", priority=2**64 - 1)
    add(queue, "d")
    add(queue, "B", priority=9, inner=2)
    add(queue, "b", priority=2)
    add(queue, "A", priority=1, inner=2, depth=3)
    assert take(queue) == "AAbdBBz"


@pytest.mark.parametrize("seed", range(3))
def test_plain_requests_of_one_level_run_in_the_order_of_arrival(queue, seed):
    draw, arrived = random.Random(seed), {1: [], 5: []}
    for number in range(1000):
        if queue.calls and draw.random() < 0.45:
            batch = {queue.calls[0] if draw.random() < 0.8 else draw.choice(queue.calls)}
            queue.remove(batch | {draw.choice(queue.calls)} if draw.random() < 0.2 else batch)
        else:
            arrived[level := draw.choice([1, 5, 5])].append(str(number))
            add(queue, str(number), level)
            add(queue, "B", level, inner=3) if draw.random() < 0.05 else None
        names = [call.id for call in queue.calls if call.id != "B"]
        assert names == sorted(names, key=lambda name: (name not in arrived[1], int(name)))
    take(queue)
    assert not queue._last_turns


def slow_rows(rig, engine):
    """A lane in which 10 rows make a slice."""
    lane = rig.lane(engine, max_bytes=10_000)
    lane.batching = Batching(True, "")
    lane.pools[0].costs.record(((),), 1 << 20, False, (1 << 20) * 0.00149)
    return lane


@on_loop
async def test_a_call_of_very_many_rows_lets_others_run_between_its_slices():
    rig, engine = Rig(), Puppet()
    lane = slow_rows(rig, engine)
    long = rig.call(lane, range(100), alone=True)
    await until(lambda: engine.runs)
    assert (lane.queue.depth, lane.queue.nbytes) == (1, 90 * 8)
    short = rig.call(lane, [777])
    engine.go.set()
    assert (await short, await long) == ([1554], list(range(0, 200, 2)))
    assert engine.runs[:3] == [list(range(10)), [777], list(range(10, 20))]
    assert (lane.queue.depth, lane.queue.nbytes) == (0, 0)


@on_loop
async def test_slices_end_with_the_first_error_or_when_the_caller_leaves():
    rig, engine = Rig(cores=2), Puppet()
    lane = slow_rows(rig, engine)
    leaving = rig.call(lane, range(100))
    await until(lambda: len(engine.runs) == 2)
    rig.scheduler.cancel(lane, leaving.call)
    await until(lambda: not lane.runs)
    assert (len(engine.runs), lane.queue.depth, leaving.done()) == (2, 0, False)
    assert isinstance(await rig.call(lane, np.arange(1000) - 5), InputError)
    await asyncio.sleep(0)
    assert (lane.queue.depth, lane.queue.nbytes) == (0, 0)


@on_loop
async def test_a_bulk_call_joins_fewer_rows_only_while_others_use_its_function():
    rig, engine = Rig(), Puppet(held=False)
    lane = slow_rows(rig, engine)
    lane.pools[0].costs.record = lambda *_: None
    lane.pools[0].costs.rows_worth_joining = lambda key, rows, most, *_: most
    for is_shared, most_rows in ((False, 40), (True, 10)):
        parent = SimpleNamespace(call=Call())
        for _ in range(40):
            call = Call(arrays=[np.array([1])], parent=parent, is_bulk=True, done=id)
            rig.scheduler.submit(lane, call)
        if is_shared:
            rig.call(lane, [2])
        engine.runs.clear()
        await until(lambda: not lane.queue.calls and not lane.runs)
        assert max(map(len, engine.runs)) == most_rows


@on_loop
async def test_rows_that_are_not_proven_independent_are_never_sliced():
    rig, engine = Rig(), Puppet(held=False)
    for batches in (False, True):
        await rig.call(rig.lane(engine, batches=batches, max_bytes=10_000), range(100))
    assert list(map(len, engine.runs)) == [100, 100]
