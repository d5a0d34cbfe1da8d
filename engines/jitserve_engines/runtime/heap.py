"""How a run and its graph agree on what kernels may take from the heap, where no arena limits them.

`corrections/heap` gives the graph hidden inputs. One that is not fed sets no limit.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np

from jitserve_engines.tensors.signature import Array

ALLOWANCE = "jitserve.heap.allowance"
"""The bytes that one op may take."""
MEAN_LENGTH, LONGEST = "jitserve.heap.mean_length", "jitserve.heap.longest"
"""Of the strings in the inputs, in bytes."""
EXPECTATION = "room on the heap"

_REFUSAL = re.compile(rf"Name:'expects: {EXPECTATION} #\d+' Status Message: .{{,999}}?idx=(-?\d+)")
_STRING_BYTES = 128
_MORE_THAN_ANY_LIMIT = 1 << 60


def feed(names: Collection[str], allowance: int, inputs: Sequence[Array]) -> dict[str, Array]:
    """For those of the hidden inputs that a graph has. Its strings are `str`."""
    values = {ALLOWANCE: float(allowance), MEAN_LENGTH: 0.0, LONGEST: 0.0}
    for array in inputs if MEAN_LENGTH in names or LONGEST in names else ():
        if array.dtype.kind == "O" and array.size:
            lengths = [len(text.encode()) for text in array.flat]
            values[MEAN_LENGTH] = max(values[MEAN_LENGTH], sum(lengths) / len(lengths))
            values[LONGEST] = max(values[LONGEST], max(lengths))
    return {name: np.array(values[name], np.float32) for name in names}


def copied_bytes(inputs: Sequence[Array]) -> int:
    """What a run's two copies of their strings take. A character may have several bytes."""
    texts = (array for array in inputs if array.dtype.kind == "O")
    return sum(_STRING_BYTES * each.size + 4 * sum(map(len, each.flat)) for each in texts)


def refused_bytes(error: BaseException | None) -> int | None:
    """What an op needs, if this error of onnxruntime's is one that a larger allowance cures."""
    if (refusal := _REFUSAL.search(str(error))) is None:
        return None
    nbytes = int(refusal[1])  # One that has overflowed may be negative.
    return nbytes if 0 < nbytes < _MORE_THAN_ANY_LIMIT else _MORE_THAN_ANY_LIMIT
