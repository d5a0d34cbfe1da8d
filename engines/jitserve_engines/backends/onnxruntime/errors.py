"""Turns onnxruntime's failures into our errors."""

import re
from collections.abc import Sequence

from jitserve_engines.backends.failures import describe, plain, start_of
from jitserve_engines.errors import (
    Error,
    InputError,
    LoadError,
    TooLargeError,
    UnsupportedError,
)
from jitserve_engines.runtime import heap
from jitserve_engines.tensors.signature import Array, TensorSpec

_NODE = re.compile(r"while running (\S+) node\. Name:'(.*?)' Status Message: ", re.DOTALL)
_GUARD = re.compile(r"expects: (.*) #\d+", re.DOTALL)
_NAMED = re.compile(r"named: (.*?) #\d+", re.DOTALL)
_NO_MEMORY = re.compile(
    r"[Ff]ailed to allocate|bad_alloc|bad_array_new_length|Integer overflow|[Ss]ize overflow"
    r"|out of memory|ALLOC(?:ATION)?_FAILED|Available memory of|length_error|max_size\(\)"
    r"|CUBLAS failure 3\b|would require more than \d+ bytes"
)
_UNSUPPORTED = re.compile(r"NOT_IMPLEMENTED|is not a registered function/op|No Op registered")


def load_error(function: str, error: Exception) -> LoadError:
    reason = plain(str(error))
    if _UNSUPPORTED.search(str(error)):
        return UnsupportedError({function: [reason]})
    return LoadError(f"onnxruntime refuses function '{function}': {reason}.")


def run_error(error: Exception, specs: Sequence[TensorSpec], inputs: Sequence[Array]) -> Error:
    """A graph that loaded fails on the CPU only on its inputs or on memory."""
    message = start_of(error)
    if isinstance(error, MemoryError) or _NO_MEMORY.search(message) or heap.refused_bytes(error):
        return _too_large(specs, inputs)
    nodes = list(_NODE.finditer(message))
    if not nodes:
        return _refusal("the function", "", plain(message), specs, inputs)
    innermost = nodes[-1]
    return _refusal(innermost[1], innermost[2], plain(message[innermost.end() :]), specs, inputs)


def _refusal(
    op: str, node_name: str, reason: str, specs: Sequence[TensorSpec], inputs: Sequence[Array]
) -> InputError:
    if guard := _GUARD.match(node_name):
        return InputError(f"expected {guard[1].rstrip('.')}. {describe(specs, inputs)}")
    if named := _NAMED.match(node_name):
        op = f"op '{named[1]}' ({op})"
    because = f": {reason}" if reason else ""
    return InputError(f"{op} cannot take these inputs{because}. {describe(specs, inputs)}")


def _too_large(specs: Sequence[TensorSpec], inputs: Sequence[Array]) -> TooLargeError:
    return TooLargeError(
        f"the call needs more memory than there is. {describe(specs, inputs)} Send less at once."
    )
