"""The memory budget's rules, with two workers' views of one table and no real memory."""

import numpy as np
import pytest

from jitserve.scheduling import memory_queue, unread
from jitserve.scheduling.batch import Batch
from jitserve.scheduling.budget import Budget
from jitserve.scheduling.call import Call
from jitserve.scheduling.memory_queue import MemoryQueue
from jitserve.scheduling.runaways import Runaways
from jitserve.scheduling.shared import Peers
from jitserve.scheduling.unread import UnreadReplies
from jitserve.server.launch import default_workers
from jitserve.settings import Settings
from jitserve.system.shared_files import shared_file
from jitserve.transports import weighing
from jitserve.wire.json_writing import flat_json
from jitserve_engines.errors import ShortageError, TooLargeError
from jitserve_engines.runtime.engine import Run

MIB = 1 << 20


class Holdings:
    """Stands in for the measurement of processes."""

    def __init__(self, mebibytes):
        self.private, self.is_stale, self.root = mebibytes * MIB, False, self

    def read(self):
        return self.private

    def survey(self):
        pass


@pytest.fixture
def budgets():
    with shared_file() as file:
        tables = [Peers(index, [None, None]).table(file) for index in range(2)]
        yield [Budget(1536 * MIB, 2, table, Holdings(100), Holdings(12)) for table in tables]


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    for module in (memory_queue, unread):
        monkeypatch.setattr(module, "monotonic", lambda: now[0])
    monkeypatch.setattr("jitserve.scheduling.budget.monotonic", lambda: now[0])
    return now


def reserve(budget, mebibytes, up_to=0):
    return budget.reserve(mebibytes * MIB, "the work", False, up_to * MIB)


def hold(budget, mebibytes):
    budget.footprint.private = mebibytes * MIB
    budget.measure()


def test_workers_share_one_budget_and_large_work_leaves_room_for_small(budgets, clock):
    first, second = budgets
    with reserve(first, 100, up_to=9999) as everything:
        assert everything.nbytes == 1100 * MIB
        with pytest.raises(ShortageError, match=r"the work needs 100.0 MiB"):
            reserve(second, 100)
        assert first.wanted == 100 * MIB
        hold(first, 1200)  # It has taken all that it reserved.
        assert reserve(second, 20).nbytes == 20 * MIB
    assert second.reserve_if_free(100 * MIB) is None  # What it left still counts.
    hold(first, 100)
    assert reserve(second, 900)


def test_small_work_counts_until_it_is_measured_and_is_measured_at_once_when_memory_is_scarce(
    budgets,
):
    first, second = budgets
    for ended in (10, 20, 0):
        reserve(first, 10).release()
        assert second.reserved == ended * MIB
    reserve(first, 10).release()
    hold(first, 800)
    assert second.reserved == 0
    with reserve(first, 10):
        first.footprint.private += 5 * MIB
    assert (second.reserved, first.own_used) == (0, 805 * MIB)


def test_only_what_an_idle_server_could_not_hold_is_too_large(budgets):
    first, second = budgets
    hold(first, 1000)
    with pytest.raises(ShortageError):
        reserve(second, 900)
    with pytest.raises(TooLargeError, match=r"1.5 GiB leaves 990.0 MiB"):
        reserve(second, 1000)
    hold(first, 600)
    with first.keep(400 * MIB), pytest.raises(TooLargeError):
        reserve(second, 610)  # Before any call, the imports of a load count too.
    hold(first, 100)  # The model has been unloaded.
    assert reserve(second, 900)


def test_what_calls_hold_during_loads_makes_no_call_too_large(budgets):
    budget = budgets[0]
    budget.has_had_calls, ceiling, old = True, budget.ceiling, budget.keep(0)
    for mebibytes in range(300, 1200, 100):
        hold(budget, mebibytes)
        old, replaced = budget.keep(100 * MIB), old
        replaced.release()
    budget.measure()
    assert budget.ceiling == ceiling - 90 * MIB


def test_calls_wait_in_order_and_give_up_before_their_deadlines(budgets, clock):
    budget, events = budgets[0], []
    queue = MemoryQueue(budget, Peers().table())

    def add(name, mebibytes, seconds=60, held=0):
        clock[0] += 0.001
        return queue.add(
            Call(expires_at=clock[0] + seconds),
            ShortageError("", mebibytes * MIB),
            held * MIB,
            lambda: events.append(name),
            lambda error: events.append((name, type(error))),
        )

    hold(budget, 1150)
    add("left", 100).cancel()
    (
        add("first", 600),
        add("second", 600),
        add("hurried", 600, seconds=1),
        add("whale", 600, 60, 600),
    )
    clock[0] += 0.9
    assert queue.serve()
    assert events == [("hurried", ShortageError), ("whale", TooLargeError)]
    hold(budget, 100)
    queue.serve()
    assert events[2:] == ["first"]


class Reply:
    def __init__(self):
        self.nbytes, self.is_dropped = 100 * MIB, False

    def count_unsent(self):
        return self.nbytes

    def drop(self):
        self.nbytes, self.is_dropped = 0, True


def test_only_as_many_stalled_replies_are_dropped_as_others_need(budgets, clock):
    replies = UnreadReplies(budgets[0], Peers().table())
    slow, first, second = senders = Reply(), Reply(), Reply()
    for sender in senders:
        replies.add(sender)

    def pass_time(seconds, wanted):
        clock[0] += seconds
        slow.nbytes -= 1
        replies.count()
        replies.give_back(wanted)
        return [sender for sender in senders if sender.is_dropped]

    assert pass_time(0, MIB) == pass_time(4, MIB) == pass_time(4, 0) == []
    assert replies.stalled_bytes == 200 * MIB
    assert pass_time(0, MIB) == [first]
    assert pass_time(1, 999 * MIB) == [first, second]
    assert pass_time(30, MIB) == [slow, first, second]


def test_the_run_that_fills_memory_outside_its_arena_is_stopped(budgets):
    budget = budgets[0]
    runaways = Runaways(budget)
    guilty, innocent = (Batch([Call()], None, "cpu", Run()) for _ in range(2))
    runaways.watch(guilty)
    hold(budget, 1200)
    runaways.watch(innocent)
    runaways.check()
    assert not guilty.run.cancelled
    hold(budget, 1280)
    runaways.check()
    assert (guilty.run.cancelled, innocent.run.cancelled) == (True, False)
    assert isinstance(guilty.verdict, TooLargeError)


@pytest.mark.parametrize("scale", [0, 1, 1e-9])
def test_the_estimate_of_a_reply_follows_the_length_of_its_numbers(scale):
    array = scale * np.random.default_rng(0).random(50_000)
    assert 3 < weighing.of_text([array]) / len(flat_json(array)) < 3.5


@pytest.mark.parametrize("size", ["1.5GiB", "1.5 gb", "1536Mi", "1536M", "1610612736"])
def test_the_limit_is_read_as_people_write_it_and_bounds_the_default_workers(size):
    settings = Settings(max_memory=size)
    assert (settings.max_memory, default_workers(settings, cores=64)) == (1536 * MIB, 4)
