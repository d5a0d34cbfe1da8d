"""Keeps a function's runs within the memory that the ledger grants them.

Nobody knows what a run needs before it has run, since a size may be a value in its input. But an
arena refuses a block before any page of it is touched. So a run reserves all that its arena could
give it. Most runs share the usual arena. One that outgrows it starts again in a spare one of its
own, and then in a larger one, until it fits or the ledger refuses. In the same way, a run starts
again with a larger reservation if an op would take more from the heap than it has.
"""

import contextlib
import threading
from collections.abc import Sequence
from typing import NamedTuple

from jitserve_engines.backends import failures
from jitserve_engines.backends.onnxruntime import arenas, sessions
from jitserve_engines.backends.onnxruntime.workspace import MARGIN_BYTES, Execute, Workspace
from jitserve_engines.errors import LoadError, ShortageError, TooLargeError
from jitserve_engines.runtime import heap, ledger
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Run
from jitserve_engines.runtime.memory import release_heap
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.tensors.signature import Array, Shapes

_WHAT = "the call"
_MOST_SHAPES = 8192
_LEAST_BYTES = 1 << 20
_LARGE_BLOCK_BYTES = 64 << 10


class _Attempt(NamedTuple):
    inputs: Sequence[Array]
    run: Run
    execute: Execute
    heap_bytes: int
    """What one of its ops is known to take outside the arena."""


class Workspaces:
    """Shared by an engine's clones. Thread-safe."""

    def __init__(self, function: CompiledFunction, device: Device) -> None:
        self._function = function
        self._device = device
        self._lock = threading.Lock()
        self._usual: list[Workspace] = []
        self._spares: list[Workspace] = []  # Those in which nothing runs.
        self._needs: dict[Shapes, int] = {}
        self._has_large_blocks = function.traits.bounded
        self._weight_bytes = 0  # What a session keeps in its arena for good.
        self._usual_heap_bytes = 0  # Reserved if free, so that few runs start again.

    @property
    def scratch_bytes(self) -> int:
        return sum([each.scratch_bytes for each in self._usual + self._spares])

    def open(self, threads: int = 1) -> Workspace:
        """A usual workspace. Raises `LoadError`."""
        nbytes = ledger.arena_bytes()
        with contextlib.suppress(LoadError):
            workspace = self._open(threads, nbytes, exact=False)
            if (limit := workspace.limit or 0) > nbytes * 3 // 4:
                self._weight_bytes += max(0, nbytes - limit)
                return self.add(workspace)
            del workspace
        # Weights that could not be mapped lie in the arena, which must be larger by that much.
        unlimited = ledger.Ledger.arena_bytes
        self._weight_bytes += unlimited - (self._open(threads, unlimited, exact=False).limit or 0)
        return self.add(self._open(threads, nbytes, exact=False))

    def add(self, workspace: Workspace) -> Workspace:
        self._usual.append(workspace)
        return workspace

    def need(self, inputs: Sequence[Array]) -> int | None:
        """At least what a run with these shapes takes, if they decide it and one has run."""
        return self._needs.get(tuple([array.shape for array in inputs]))

    def run(
        self, usual: Workspace, inputs: Sequence[Array], run: Run, execute: Execute
    ) -> list[Array]:
        """Raises what `execute` raises, `TooLargeError` or `ShortageError`."""
        if usual.limit is None:
            return usual.run(execute)
        heap_bytes = 0
        while True:
            try:
                return self._attempt(usual, _Attempt(inputs, run, execute, heap_bytes))
            except TooLargeError as error:
                if (refused := heap.refused_bytes(error.__cause__)) is None:
                    raise
            heap_bytes = max(refused, heap_bytes * 5 // 4)
            usual_bytes = max(self._usual_heap_bytes, 2 * heap_bytes)
            self._usual_heap_bytes = min(usual_bytes, ledger.arena_bytes())

    def drop_scratch(self, places: str = "cpu:0") -> None:
        with self._lock:
            spares, self._spares = self._spares, []
        for workspace in self._usual + spares:  # An output keeps its whole arena alive.
            workspace.shrink(places)

    def _attempt(self, usual: Workspace, attempt: _Attempt) -> list[Array]:
        assert usual.limit is not None
        need = self.need(attempt.inputs)
        least = max(0, attempt.run.memory - self._weight_bytes - attempt.heap_bytes)
        up_to = need or usual.limit
        if up_to > usual.limit:
            # The figure may be too high, so it is no reason to wait.
            least = least or (up_to if ledger.has_room(up_to) else 0)
        elif not least:
            try:
                if (outputs := self._run_usually(usual, need, attempt)) is not None:
                    return outputs
            except TooLargeError as error:
                least = self._refused_bytes(error)
                up_to = 2 * max(least, usual.limit)
        return self._run_apart(usual.threads, least or _LEAST_BYTES, up_to, attempt)

    def _run_usually(
        self, usual: Workspace, need: int | None, attempt: _Attempt
    ) -> list[Array] | None:
        """None if there is no room for all that the run might take there."""
        if need is not None and need <= ledger.TRIFLE_BYTES and not self._usual_heap_bytes:
            return attempt.execute(usual.session, ledger.TRIFLE_BYTES)
        growth = (usual.limit or 0) - usual.scratch.bytes
        # A trial belongs to a load, which has reserved for it.
        nbytes = 0 if attempt.run.trial else min(growth, need or growth)
        reservation = ledger.reserve_if_free(nbytes + attempt.heap_bytes)
        if reservation is None:
            return None
        with reservation:
            return self._run_in(usual, attempt, need)

    def _run_apart(self, threads: int, least: int, up_to: int, attempt: _Attempt) -> list[Array]:
        while not attempt.run.cancelled:
            up_to = max(up_to, least * 5 // 4)
            try:
                spare, reservation = self._spare(threads, least, up_to, attempt)
            except TooLargeError as error:
                given = failures.describe(self._function.inputs, attempt.inputs)
                raise TooLargeError(f"{error} {given} Send less at once.") from None
            is_fresh, was_exact = not spare.size, self._has_large_blocks
            with reservation:
                try:
                    outputs = self._run_in(spare, attempt)
                except Exception as error:
                    taken = int(spare.measure())
                    _discard(spare)
                    refused = self._refused_bytes(error)
                else:
                    with self._lock:
                        self._spares.append(spare)
                    return outputs
            limit = spare.limit or 0
            if is_fresh and (was_exact or not self._has_large_blocks):
                least = max(taken + refused, limit * 5 // 4)
            else:  # The arena's own layout may have been in the way.
                least = max(least, refused)
            up_to = 2 * max(least, limit)
        raise failures.cancelled()

    def _spare(
        self, threads: int, least: int, up_to: int, attempt: _Attempt
    ) -> tuple[Workspace, ledger.Reservation]:
        """An idle one if it suits. Otherwise a new one takes its place."""

        def suits(each: Workspace) -> bool:
            return each.threads == threads and least <= (each.limit or 0) <= 2 * up_to

        with self._lock:
            self._spares.sort(key=suits)
            idle = self._spares.pop() if self._spares else None
        if idle is not None:
            growth = (idle.limit or 0) - idle.scratch.bytes + attempt.heap_bytes
            if suits(idle) and (reservation := ledger.reserve_if_free(growth)):
                return idle, reservation
            _discard(idle)
        beside, waits = self._weight_bytes + attempt.heap_bytes, attempt.run.waits
        reservation = ledger.reserve(least + beside, _WHAT, wait=waits, up_to=up_to + beside)
        # It has opened before, so only too small an arena can keep it from that or overdraw it.
        with contextlib.suppress(LoadError):
            spare = self._open(threads, reservation.nbytes - beside, self._has_large_blocks)
            if spare.limit is not None:
                return spare, reservation
        nbytes = 2 * reservation.nbytes
        reservation.release()
        raise ShortageError(f"there is no memory for {_WHAT} now. Try again shortly.", nbytes)

    def _open(self, threads: int, nbytes: int, exact: bool) -> Workspace:
        arena = sessions.Arena(nbytes + self._weight_bytes, exact)
        session = sessions.open_session(self._function, self._device, threads, arena)
        return Workspace(self._function, session, threads)

    def _run_in(
        self, workspace: Workspace, attempt: _Attempt, need: int | None = None
    ) -> list[Array]:
        shrinks = workspace.shrinks
        if self._usual_heap_bytes:
            outputs = self._run_with_heap(workspace, attempt, need)
        else:
            outputs = workspace.run(attempt.execute, ledger.TRIFLE_BYTES, need)
        if self._function.traits.bounded and shrinks == workspace.shrinks and not shrinks % 2:
            self._note_need(
                attempt.inputs, min(int(workspace.size) + MARGIN_BYTES, workspace.limit or 0)
            )
        return outputs

    def _run_with_heap(
        self, workspace: Workspace, attempt: _Attempt, need: int | None
    ) -> list[Array]:
        known = attempt.heap_bytes
        more = ledger.reserve_if_free(max(self._usual_heap_bytes - known, known))
        with more or ledger.Reservation(0) as granted:
            allowance = known + granted.nbytes + ledger.TRIFLE_BYTES
            try:
                return workspace.run(attempt.execute, allowance, need)
            finally:
                if known:
                    release_heap()

    def _refused_bytes(self, error: Exception) -> int:
        """The block that an arena refused. Any other failure is final, and is raised again."""
        if (nbytes := arenas.refused_bytes(error.__cause__)) is None:
            raise error
        # An exact arena takes quadratic time over a loop's millions of small blocks.
        self._has_large_blocks = self._function.traits.bounded or nbytes >= _LARGE_BLOCK_BYTES
        return nbytes

    def _note_need(self, inputs: Sequence[Array], nbytes: int) -> None:
        """The arena may have grown for other runs, so the lowest figure is the best."""
        shapes = tuple([array.shape for array in inputs])
        with self._lock:
            self._needs[shapes] = min(nbytes, self._needs.pop(shapes, nbytes))
            if len(self._needs) > _MOST_SHAPES:
                del self._needs[next(iter(self._needs))]


def _discard(spare: Workspace) -> None:
    spare.shrink()
    release_heap()
