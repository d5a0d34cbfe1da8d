"""Which waiting call of a function starts next."""

from functools import partial

from jitserve.functions.runner import PythonRun, Runner
from jitserve.scheduling.call import Call
from jitserve.scheduling.pool import Pool
from jitserve.scheduling.queue import CallQueue
from jitserve.scheduling.shared import Peers

LONG, SMALL = 1 << 20, 100


def test_small_calls_pass_long_ones_that_hold_every_thread_and_starve_none():
    table, running = Peers().table(), {}
    pool = Pool("python", "Python", 2, table)
    runner = Runner(CallQueue("f", 100, 1 << 30, table), pool.slots, pool.statistics, small_calls=1)
    for name, nbytes in {"A": LONG, "B": LONG, "C": LONG, "d": SMALL, "e": SMALL}.items():
        runner.submit(Call(nbytes=nbytes), PythonRun("python"), partial(running.__setitem__, name))
    for ended, expected in {"A": "BdC", "d": "BCe", "B": "Ce", "C": "e", "e": ""}.items():
        assert runner.is_running
        running.pop(ended)(None, None)
        assert "".join(running) == expected
    assert not runner.is_running and pool.slots.held == 0
