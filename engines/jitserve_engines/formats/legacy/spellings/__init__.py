"""The rename table: each module here has `SPELLINGS` for one op family. See `spelling.py`."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping

from jitserve_engines.formats.legacy.spelling import Spelling


@functools.cache
def all_spellings() -> Mapping[str, Spelling]:
    table: dict[str, Spelling] = {}
    for module in pkgutil.iter_modules(__path__):
        family = importlib.import_module(f"{__name__}.{module.name}").SPELLINGS
        if twice := table.keys() & family.keys():
            raise RuntimeError(f"spelled twice: {sorted(twice)}")
        table.update(family)
    return table
