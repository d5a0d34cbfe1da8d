"""`jitserve serve`."""

import inspect
import logging
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import SecretStr

from jitserve.cli.variables import warn_of_unknown_variables
from jitserve.output import logs
from jitserve.settings import MIB, Settings
from jitserve_engines.errors import Error

log = logging.getLogger(__name__)

# The groups of the help, each by its first setting.
_PANELS = {
    "allow_python": "Models",
    "host": "Serving",
    "timeout": "Limits",
    "max_memory": "Memory",
    "sequence_idle": "Sequences",
    "api_keys": "Security",
    "log_format": "Logs and traces",
}

Paths = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PATH]...",
        help="A prefix, a file, a model's folder, a folder of those, an archive, or a URL: "
        "http(s)://, hf://, s3:// or gs://. NAME=PATH names it. Without one, "
        "the bundled examples are served.",
    ),
]


def serve(paths: Paths = None, **flags: Any) -> None:
    """Serve models over HTTP and gRPC. Each option is also a JITSERVE_* variable."""
    settings = Settings.read(**flags)
    logs.configure(settings.log_format, settings.log_level)
    warn_of_unknown_variables()
    # Until the server takes over. A container's first process loses a signal that has no handler.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))

    from jitserve.server import launch
    from jitserve.server.process import leave

    try:
        launch.serve(paths or _default_paths() or [str(bundled_models())], settings)
    except Error as error:
        log.error("%s", error)
        leave(1)
    leave(0)


def _default_paths() -> list[str]:
    """The image's mount point, if it exists. The examples must not hide an empty or broken one."""
    path = os.environ.get("JITSERVE_DEFAULT_PATH", "")
    return [path] if os.path.lexists(path) else []


def bundled_models() -> Path:
    """Inside the package once it is installed, and at the top of a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "models" if (package / "models").is_dir() else package.parent.parent / "models"


def _flags() -> Iterator[inspect.Parameter]:
    """An option for each setting, but for keys, which every user could read in `ps`."""
    panel = None
    for name, field in Settings.model_fields.items():
        panel = _PANELS.get(name, panel)
        if field.annotation == SecretStr | None:
            continue
        kind = bool | None if field.annotation is bool else str | None
        option = typer.Option(
            help=field.description,
            show_default=_shown(field.default),
            metavar="VALUE",
            rich_help_panel=panel,
        )
        yield inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
        )


def _shown(default: Any) -> str | bool:
    if isinstance(default, int) and default >= MIB:
        return f"{default // MIB}MiB"
    return bool(default) and (",".join(default) if isinstance(default, list) else str(default))


_PATHS = inspect.signature(serve).parameters["paths"]
serve.__signature__ = inspect.Signature([_PATHS, *_flags()])  # type: ignore[attr-defined]
serve.__annotations__ = {}
