"""How a process ended, in words."""

import signal


def describe_exit(code: int) -> str:
    """Takes a `returncode`, and gives the name of the signal, or the exit code."""
    if code >= 0:
        return f"exit code {code}"
    return signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
