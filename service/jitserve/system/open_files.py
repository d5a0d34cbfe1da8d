"""Raises the limit on open files, which starts at 1,024 on Linux and at 256 on macOS."""

import sys

_WANTED = 65536


def allow_many_connections() -> None:
    """macOS calls its hard limit infinite, but refuses a soft one beyond what it really allows."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED if hard == resource.RLIM_INFINITY else min(hard, _WANTED)
    while 0 <= soft < wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
        except (OSError, ValueError):
            wanted //= 2
