"""What stands in a worker's catalog for a version that is not in memory."""

import zlib
from typing import IO

from jitserve.core.servable import Servable
from jitserve.core.served import Dormancy, ServedVersion
from jitserve.repository.loads import Load, LoadResult
from jitserve.repository.outline import FunctionOutline, PoolOutline
from jitserve.scheduling.call import Call
from jitserve.scheduling.pool import Pool
from jitserve.scheduling.queue import CallQueue
from jitserve.scheduling.shared import Cells, Peers, Table
from jitserve.scheduling.statistics import RESTART_CAUSES, Counter
from jitserve.settings import Settings
from jitserve_engines.errors import UnavailableError

_PLACES = 2048  # Models whose names get the same place share their limits while they wait.
_UPLOADS, _WAITING = 4, 2


class _Counters(Table):
    """A version's table without its gauges, which belong to the version in memory."""

    def __init__(self, peers: Peers, file: IO[bytes] | None, zeros: Cells) -> None:
        super().__init__(peers, file)
        self._zeros = zeros

    def gauges(self, count: int) -> Cells:
        return self._zeros.part(0, count)


class _DormantFunction(Servable):
    def __init__(self, model: str, outline: FunctionOutline, table: Table) -> None:
        queue = CallQueue(f"{model}.{outline.signature.name}", 1, 1, table)
        pools = [_pool(each, table) for each in outline.pools]
        table.next_counter = outline.counted_at
        super().__init__(outline.signature, queue, pools, outline.batching, outline.timeout, table)
        self.precision, self.example = outline.precision, outline.example

    def submit(self, call: Call, alone: bool) -> None:
        raise UnavailableError(f"'{self.label}' is not in memory.")

    def cancel(self, call: Call) -> None:
        """It has taken none."""

    def close(self) -> None:
        """It holds nothing."""


class DormantVersions:
    """Makes them. One that has never been opened costs no descriptor and no table of its own."""

    def __init__(self, settings: Settings, table: Table) -> None:
        """`table` is the server's."""
        self._timeout = settings.timeout
        self._peers = table.peers
        self._places = table.gauges(_PLACES * (_UPLOADS + _WAITING))
        self._zeros = self._peers.table().gauges(64)
        self._unshared = _Counters(self._peers, None, self._zeros)
        self._first_counter = self._unshared.next_counter

    def make(self, load: Load) -> ServedVersion:
        scanned, table = load.scanned, self._unshared
        if load.table is not None:
            table = _Counters(self._peers, load.table, self._zeros)
        table.next_counter = self._first_counter
        version = ServedVersion(load.model, str(scanned.number), scanned.folder, table)
        start = zlib.crc32(load.model.encode()) % _PLACES * (_UPLOADS + _WAITING)
        version.uploads = self._places.part(start, _UPLOADS)
        own = scanned.settings
        timeout = own.timeout or self._timeout
        timeouts = {name: own.for_function(name).timeout or timeout for name in own.functions}
        waiting = self._places.part(start + _UPLOADS, _WAITING)
        version.dormancy = Dormancy(waiting, timeout, timeouts)
        if load.result is not None:
            _describe(version, load.result)
        return version


def _describe(version: ServedVersion, result: LoadResult) -> None:
    outline, table = result.outline, version.table
    assert outline is not None
    version.platform, version.load_seconds = result.platform, result.seconds
    version.attributes, version.parameter_bytes = outline.attributes, outline.parameter_bytes
    version.task, version.task_refusal = outline.task, result.task_refusal
    version.role = result.role
    for function in outline.functions:
        version.add(_DormantFunction(version.model, function, table))
    if outline.restarts_counted_at is not None:
        table.next_counter = outline.restarts_counted_at
        version.python_restarts = Counter(RESTART_CAUSES, table)


def _pool(outline: PoolOutline, table: Table) -> Pool:
    table.next_counter = outline.counted_at
    pool = Pool(outline.device, outline.provider, outline.size, table)
    pool.is_device, pool.is_gpu = outline.is_device, outline.is_gpu
    return pool
