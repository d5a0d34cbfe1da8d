from jitserve.wire.datatypes import Buffer
from jitserve_engines.tensors.signature import Array

def count_commas(text: Buffer, /) -> int: ...
def read_into(
    text: Buffer, start: int, out: Array, code: str, /
) -> tuple[int, tuple[int, ...]] | None:
    """Where the list at `start` ends, and its shape. `code` is `struct`'s: f, d, i or q."""
