"""The `jitserve` command. Each subcommand has a module, which imports its heavy parts late."""

import os
import sys


def main() -> None:
    # numpy's own pool would follow the host's cores, and only engines compute here.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from jitserve.cli.commands import app
    from jitserve.logs import printable
    from jitserve_engines.errors import Error

    try:
        app(prog_name="jitserve")
    except Error as error:
        sys.exit(f"error: {printable(str(error))}")
