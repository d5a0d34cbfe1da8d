"""Runs trials in a forked child whose memory and processor time are capped."""

import contextlib
import gc
import itertools
import mmap
import multiprocessing
import pickle
import resource
import signal
import threading
import time
import warnings

import numpy as np

from jitserve_engines.errors import DeadlineError, InputError
from jitserve_engines.runtime.engine import Run
from tests.extremes.judging import LOADING, ORACLE, judge
from tests.extremes.memory import cap_memory
from tests.extremes.trial import Fault

_SPARE_BYTES = 768 << 20
_CALL_SECONDS, _LOAD_SECONDS = 3, 20
_DEADLINE_SECONDS = 0.05
_MOST_FAULTS = 4


def faults_of(trials, devices=()):
    """Yield the first few faults of each trial. Call it before any back end has a thread."""
    context, place = multiprocessing.get_context("fork"), mmap.mmap(-1, mmap.PAGESIZE)
    start, endings = (0, 0), 0
    gc.freeze()  # Loads collect garbage, and the trials are many objects.
    while start[0] < len(trials):
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(trials, start, devices, place, writer))
        child.start()
        writer.close()
        with reader, contextlib.suppress(EOFError):
            while True:
                yield reader.recv()
        child.join()
        if child.exitcode == 0:
            return
        number, call, words, stage = pickle.loads(place)
        if stage != ORACLE:
            kind = "hung" if child.exitcode == -signal.SIGPROF else "crashed"
            yield Fault(kind, trials[number].name, words, f"{child.exitcode} {stage}")
        endings = endings + 1 if number == start[0] else 1
        start = number, call + 1
        if stage == LOADING or endings == _MOST_FAULTS:
            start, endings = (number + 1, 0), 0


def _work(trials, start, devices, place, pipe):
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    watch = _Watch(place)
    for watch.trial in range(start[0], len(trials)):
        cap_memory(_SPARE_BYTES)
        first = start[1] if watch.trial == start[0] else 0
        faults = judge(trials[watch.trial], first, devices, watch)
        for fault in itertools.islice(faults, _MOST_FAULTS):
            pipe.send(fault)


class _Watch:
    """Stops a long run as a deadline would. One that goes on all the same ends the process.

    It counts processor time, so a busy machine changes nothing.
    """

    def __init__(self, place):
        self.trial = 0
        self._place, self._run, self._deadline = place, Run(), 0.0
        threading.Thread(target=self._stop_long_runs, daemon=True).start()

    def begin(self, call, words, stage):
        """Note where the child is, in memory that outlives it."""
        data = pickle.dumps((self.trial, call, words[:1000], stage))
        self._place[: len(data)] = data
        signal.setitimer(signal.ITIMER_PROF, _LOAD_SECONDS if stage == LOADING else _CALL_SECONDS)

    def answer(self, engine, inputs):
        """The outputs, or None if the call is refused or stopped."""
        self._deadline = time.process_time() + _DEADLINE_SECONDS
        self._run = Run(False, 0)
        with contextlib.suppress(InputError, DeadlineError):
            return engine.run(inputs, self._run)

    def _stop_long_runs(self):
        while True:
            time.sleep(_DEADLINE_SECONDS)
            run = self._run
            if time.process_time() > self._deadline:
                run.cancel()
