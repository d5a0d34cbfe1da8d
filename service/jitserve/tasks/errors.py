"""Why a task is not served."""

from jitserve_engines.errors import LoadError


class TaskError(LoadError):
    """A task cannot be followed exactly. Unlike other load errors, it leaves the layer serving."""
