"""Threads that models use in turns, so that one model's large bodies do not hold up another's."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

Done = Callable[["Future[Any]"], None]


class Job:
    __slots__ = ("done", "work")

    def __init__(self, work: Callable[[], Any] | None = None, done: Done | None = None) -> None:
        self.work = work
        self.done = done

    def cancel(self) -> None:
        """It does not start, and lets go of its data at once."""
        self.work = self.done = None


class FairExecutor:
    """Use it only on the event loop, where each job's `done` is called too."""

    def __init__(self, threads: int, name: str) -> None:
        self._executor = ThreadPoolExecutor(threads, name)
        self._free = threads
        self._waiting: dict[str, deque[Job]] = {}

    def submit(self, model: str, work: Callable[[], Any], done: Done) -> Job:
        return self.add(model, Job(work, done))

    def add(self, model: str, job: Job) -> Job:
        self._waiting.setdefault(model, deque()).append(job)
        self._start()
        return job

    def close(self) -> None:
        self._waiting.clear()
        self._executor.shutdown(wait=False)

    def _start(self) -> None:
        while self._free and self._waiting:
            model = next(iter(self._waiting))
            jobs = self._waiting.pop(model)
            job = jobs.popleft()
            if jobs:
                self._waiting[model] = jobs
            if job.work is not None:
                self._run(job, job.work)

    def _run(self, job: Job, work: Callable[[], Any]) -> None:
        loop = asyncio.get_running_loop()

        def hand_back(future: "Future[Any]") -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(self._finish, job, future)

        self._executor.submit(work).add_done_callback(hand_back)
        self._free -= 1

    def _finish(self, job: Job, future: "Future[Any]") -> None:
        done = job.done
        job.cancel()
        self._free += 1
        self._start()
        if done is not None:
            done(future)
