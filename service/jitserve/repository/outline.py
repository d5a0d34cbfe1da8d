"""All that is said about a version, without its weights and its code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jitserve.core.servable import Servable
from jitserve.core.served import ServedVersion
from jitserve.scheduling.lane import Batching
from jitserve.scheduling.pool import Pool
from jitserve.wire.signature import Signature
from jitserve_engines.tensors.signature import Array, Attribute

_LARGEST_EXAMPLE = 64 << 10  # Every process keeps every outline.


@dataclass(frozen=True)
class PoolOutline:
    device: str
    provider: str
    size: int
    is_device: bool
    is_gpu: bool
    counted_at: int
    """The position of its counters in the version's table."""

    @classmethod
    def of(cls, pool: Pool) -> "PoolOutline":
        kind = pool.is_device, pool.is_gpu
        return cls(pool.device, pool.provider, pool.size, *kind, pool.counted_at)


@dataclass(frozen=True)
class FunctionOutline:
    signature: Signature
    pools: Sequence[PoolOutline]
    batching: Batching
    timeout: float
    precision: str | None
    example: Mapping[str, Array] | None
    counted_at: int

    @classmethod
    def of(cls, function: Servable) -> "FunctionOutline":
        example_bytes = sum(each.nbytes for each in (function.example or {}).values())
        return cls(
            function.signature,
            list(map(PoolOutline.of, function.pools)),
            function.batching,
            function.timeout,
            function.precision,
            function.example if example_bytes <= _LARGEST_EXAMPLE else None,
            function.counted_at,
        )


@dataclass(frozen=True)
class Outline:
    functions: Sequence[FunctionOutline]
    attributes: Sequence[Attribute]
    task: str | None
    parameter_bytes: int
    restarts_counted_at: int | None

    @classmethod
    def of(cls, version: ServedVersion) -> "Outline":
        return cls(
            list(map(FunctionOutline.of, version.functions.values())),
            version.attributes,
            version.task,
            version.parameter_bytes,
            version.python_restarts.counted_at if version.python_restarts else None,
        )
