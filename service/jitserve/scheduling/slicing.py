"""Runs a call of very many rows in slices, so that other calls get their turn in between."""

from collections.abc import Sequence

import numpy as np

from jitserve.scheduling.call import Call, Execution
from jitserve.scheduling.queue import CallQueue
from jitserve_engines.runtime import ledger
from jitserve_engines.tensors.signature import Array


class SlicedRun(Execution):
    """Its slices wait in the queue as inner calls of `call`, whose rows must be independent."""

    def __init__(self, call: Call, queue: CallQueue, device: str) -> None:
        super().__init__(device)
        self.call = call
        self._queue = queue
        self._first_rows: dict[Call, int] = {}  # Of the slices that have not finished.
        self._outputs: list[Array] = []
        self._reservation = ledger.Reservation(0)  # For the outputs, until they are filled.
        call.execution = self

    def cut(self, whole: Call, rows: int) -> None:
        """Take so many rows off the front of its call, or of one of its slices, which waits."""
        first = self._first_rows.pop(whole, 0)
        self._queue.cut(
            whole, self._slice(first, rows), self._slice(first + rows, whole.rows - rows)
        )

    def stop_if_unwanted(self) -> None:
        while self._first_rows:
            self._queue.cancel(self._first_rows.popitem()[0])
        self._outputs, self.call.execution = [], None
        self._reservation.release()

    def _slice(self, first: int, rows: int) -> Call:
        call = self.call
        part = Call(
            id=call.id,
            tag=call.tag,
            expires_at=call.expires_at,
            parent=self,
            is_bulk=True,
            done=self._collect,
            queued_at=call.queued_at,
            arrays=[array[first : first + rows] for array in call.arrays],
            nbytes=call.nbytes * rows // call.rows,
            rows=rows,
            key=call.key,
        )
        self._first_rows[part] = first
        return part

    def _collect(self, part: Call) -> None:
        call, first = self.call, self._first_rows.pop(part)
        if (ran := part.execution) is not None:
            self.device, self.ended_at = ran.device, ran.ended_at
            self.started_at = self.started_at or ran.started_at
        try:
            if (error := part.error) is None:
                self._copy(part.outputs, slice(first, first + part.rows))
        except Exception as raised:
            error = raised
        if error is not None or not self._first_rows:
            call.outputs, call.error = self._outputs, error
            call.finish()
            self.stop_if_unwanted()

    def _copy(self, outputs: Sequence[Array], rows: slice) -> None:
        row_bytes = sum(each[:1].nbytes for each in outputs)
        if not self._outputs:
            count = self.call.rows
            self._reservation = ledger.reserve(count * row_bytes, "the call's result", wait=False)
            self._outputs = [np.empty((count, *each.shape[1:]), each.dtype) for each in outputs]
        for whole, output in zip(self._outputs, outputs, strict=True):
            whole[rows] = output
        self._reservation.reduce((rows.stop - rows.start) * row_bytes)
