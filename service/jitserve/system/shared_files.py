"""Memory that several processes can map."""

import os
import tempfile
from typing import IO


def shared_file() -> IO[bytes]:
    """It has no name, and goes when the last process has closed it."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("jitserve"), "r+b")
    return tempfile.TemporaryFile()
