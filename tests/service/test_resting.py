"""An idle worker measures its memory seldom, and a busy one as often as ever."""

import asyncio

import pytest

from jitserve.scheduling import memory as memory_module
from jitserve.scheduling.budget import Budget
from jitserve.scheduling.footprint import Footprint, ProcessMemory
from jitserve.scheduling.memory import Memory
from jitserve.scheduling.shared import Peers

LIMIT = 1 << 30


@pytest.fixture
def memory(monkeypatch):
    monkeypatch.setattr(memory_module, "process_time", lambda: 0.0)
    monkeypatch.setattr(memory_module, "_REST_AFTER_SECONDS", 1e-6)
    monkeypatch.setattr(memory_module, "_RESTING_TICK_SECONDS", 3600)
    table = Peers().table()
    return Memory(Budget(LIMIT, 1, table, Footprint(0), ProcessMemory(0)), table)


def test_new_work_ends_its_rest(memory):
    async def main():
        memory.start()
        assert memory.is_resting
        ticked = asyncio.Event()
        memory.on_tick.append(ticked.set)
        memory.rouse()
        await asyncio.wait_for(ticked.wait(), 60)

    asyncio.run(main())


@pytest.mark.parametrize("cause", ["urgent", "running", "wanted", "scarce"])
def test_it_does_not_rest_while_it_may_be_needed(memory, monkeypatch, cause):
    async def main():
        memory.on_tick.append(lambda: cause == "urgent")
        monkeypatch.setattr(memory_module, "process_time", lambda: 1e12 * (cause == "running"))
        memory.budget.want(cause == "wanted")
        memory.budget.unmapped_bytes = LIMIT // 2 * (cause == "scarce")
        memory.start()
        assert not memory.is_resting

    asyncio.run(main())
