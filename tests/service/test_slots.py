"""Two workers' shares of one set of slots, in one process."""

import asyncio
import io
import os

import pytest

from jitserve.scheduling.shared import Peers, clear_gauges
from jitserve.scheduling.slots import Slots
from jitserve.system.shared_files import shared_file
from tests.service.test_scheduler import on_loop, until


class Worker:
    """Takes a slot for each job that it has, as soon as it can."""

    def __init__(self, index, pipes, file, size):
        self.peers = Peers(index, [writer for _, writer in pipes])
        self.file = file
        self.table = self.peers.table(file)
        self.slots = Slots(size, self.table)
        self.jobs = 0
        self._pipe = pipes[index][0]
        asyncio.get_running_loop().add_reader(self._pipe.fileno(), self._wake_up)

    def add(self, jobs=0):
        self.jobs += jobs
        while self.jobs and self.slots.acquire(self.add):
            self.jobs -= 1

    def finish(self):
        self.slots.release()
        self.add()
        self.slots.offer()

    def _wake_up(self):
        self._pipe.read(4096)
        self.peers.wake_up()


def workers(size):
    pipes = [(io.FileIO(r), io.FileIO(w, "w")) for r, w in (os.pipe(), os.pipe())]
    file = shared_file()
    return [Worker(index, pipes, file, size) for index in range(2)]


@pytest.fixture
def patient(monkeypatch):
    """Or after a pause of the machine, a worker that waits would count as stuck."""
    monkeypatch.setattr("jitserve.scheduling.slots._STALE_SECONDS", 3600)


@pytest.mark.usefixtures("patient")
@on_loop
async def test_a_slot_is_kept_for_an_urgent_call_of_the_worker_that_releases_it():
    first, second = workers(1)
    first.add(1)
    second.add(1)
    first.slots.release(next_level=1)
    second.add()
    assert second.slots.held == 0
    first.slots.offer()  # Its urgent call has gone.
    await until(lambda: second.slots.held)


@pytest.mark.usefixtures("patient")
@on_loop
async def test_a_worker_takes_all_while_it_is_alone_and_then_gives_up_half():
    first, second = workers(4)
    first.add(100)
    second.add(100)
    assert (first.slots.held, second.slots.held) == (4, 0)
    for held in (1, 2):
        first.finish()
        await until(lambda held=held: second.slots.held == held)
    first.finish()
    second.finish()
    assert (first.slots.held, second.slots.held) == (2, 2)


@pytest.mark.usefixtures("patient")
@on_loop
async def test_one_slot_goes_back_and_forth():
    both = workers(1)
    for worker in both:
        worker.add(10)
    for turn in range(6):
        await until(lambda turn=turn: both[turn % 2].slots.held)
        assert both[0].slots.busy == 1
        both[turn % 2].finish()


@on_loop
async def test_a_slot_is_not_kept_for_a_worker_that_gave_up_is_stuck_or_has_died():
    first, second = workers(1)
    first.add(3)
    second.add(1)
    second.jobs = 0
    first.finish()
    await until(lambda: first.slots.held)

    second.peers.wait = lambda callback: None  # It never looks again.
    second.add(1)
    first.finish()
    await until(lambda: first.slots.held)

    first.finish()
    second.add()
    first.add(1)
    assert (first.slots.held, second.slots.held) == (0, 1)
    clear_gauges(first.file, 1)
    first.peers.wake_up()
    assert first.slots.held == 1
