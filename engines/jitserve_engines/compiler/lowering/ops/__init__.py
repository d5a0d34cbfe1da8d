"""One module for each family of ops."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping

from jitserve_engines.compiler.lowering.registry import RULES, Rule


@functools.cache
def all_rules() -> Mapping[str, Rule]:
    """Imports every module here, so a new family needs no registering."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return RULES
