"""Notices a misspelt `JITSERVE_*` variable, which would otherwise change nothing in silence."""

import logging
import os
import re
from collections.abc import Iterable

from jitserve.output.logs import printable
from jitserve.settings import Settings
from jitserve_engines.advice import nearest

log = logging.getLogger(__name__)

_PREFIX = "JITSERVE_"
_WITHOUT_A_FLAG = ("CACHE_DIR", "CACHE_MB", "DEFAULT_PATH", "GPU_MEMORY_MB")
# Kubernetes sets these for each Service whose name begins with jitserve.
_SERVICE_LINK = re.compile(r"_SERVICE_(HOST|PORT)|_PORT_\d+_|_PORT=\w+://")


def warn_of_unknown_variables(also_known: Iterable[str] = ()) -> None:
    """It is no error, since a model's own Python may read one."""
    known = {name.upper() for name in (*Settings.model_fields, *_WITHOUT_A_FLAG)}
    known |= {name.removeprefix(_PREFIX) for name in also_known}
    if not (os.environ.get("JITSERVE_CACHE_MB") or "0").isdecimal():
        log.warning("JITSERVE_CACHE_MB is ignored: expected a whole number, without a unit.")
    for variable, value in sorted(os.environ.items()):
        name = variable.upper().removeprefix(_PREFIX)
        is_ours = name != variable.upper() and not _SERVICE_LINK.search(f"{variable}={value}")
        if not is_ours or name in known:
            continue
        if (meant := nearest(name, known)) is None:
            log.warning(
                "%s is no setting. `jitserve serve --help` lists them.", printable(variable)
            )
        elif _PREFIX + meant not in os.environ:
            log.warning("%s is no setting. Did you mean %s?", printable(variable), _PREFIX + meant)
