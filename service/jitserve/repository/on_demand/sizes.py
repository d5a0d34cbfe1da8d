"""What a version counts for under `--model-memory`."""

import contextlib

from jitserve.repository.loads import Load
from jitserve.repository.scanning.scan import ScannedVersion
from jitserve_engines.errors import LoadError
from jitserve_engines.formats import find_layer

# What sessions, and a process for Python, take beside the weights. A small budget is not meant
# for those, so each is at most a share of it.
_SESSION_BYTES, _SESSION_SHARE = 1 << 20, 64
_PROCESS_BYTES, _PROCESS_SHARE = 32 << 20, 8


def layer_bytes(scanned: ScannedVersion) -> int:
    """The size of its files. It blocks. What is wrong with the files, a load will say."""
    with contextlib.suppress(LoadError, OSError):
        if scanned.has_layer:
            paths = find_layer(scanned.path, scanned.settings.prefix).paths
            return sum(path.stat().st_size for path in paths)
    return 0


def least_weight(scanned: ScannedVersion, budget: int) -> int:
    if scanned.code is None:
        return min(_SESSION_BYTES, budget // _SESSION_SHARE)
    return min(_PROCESS_BYTES, budget // _PROCESS_SHARE)


def weight_of(load: Load, budget: int) -> int:
    """A layer's parameters may be larger in memory than in their files."""
    outline = load.result.outline if load.result else None
    least = least_weight(load.scanned, budget)
    return max(least, load.file_bytes, outline.parameter_bytes if outline else 0)
