"""The `jitserve` command. Each subcommand has a module, which imports its heavy parts late."""

import os
import re
import sys

# How other servers are told their models.
_MODEL_FLAG = re.compile(r"--models?([-_](dir|id|name|(base[-_])?path|repository|store))?")


def main() -> None:
    # numpy's own pool would follow the host's cores, and only engines compute here.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from typer import TyperException

    from jitserve.cli.commands import app
    from jitserve.output.logs import printable
    from jitserve_engines.errors import Error

    try:
        sys.exit(app(sys.argv[1:] or ["--help"], "jitserve", standalone_mode=False))
    except TyperException as error:  # It would take five lines, with a frame.
        command = getattr(getattr(error, "ctx", None), "command_path", "jitserve")
        mistake = error.format_message().rstrip(".")
        if _MODEL_FLAG.fullmatch(flag := getattr(error, "option_name", "")):
            mistake = f"No such option: {flag}. A model is given as an argument, without a flag"
        mistake += "" if mistake.endswith("?") else "."
        print(f"error: {printable(mistake)} See `{command} --help`.", file=sys.stderr)
        sys.exit(error.exit_code)
    except Error as error:
        sys.exit(f"error: {printable(str(error))}")
