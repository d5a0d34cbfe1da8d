from pathlib import Path
from types import SimpleNamespace

import pytest

from jitserve.core.catalog import Catalog
from jitserve.core.routing import Routing
from jitserve.core.served import ServedVersion
from jitserve.core.snapshot import ModelStatus, Snapshot
from jitserve.core.target import Target
from jitserve.functions.leases import Leases
from jitserve.scheduling.shared import Peers

MODELS = {"m": ["forward", "a.b"], "m.x": ["forward", "f"]}


@pytest.mark.parametrize(
    ("name", "model", "function"),
    [
        ("m", "m", "forward"),
        ("m.a.b", "m", "a.b"),
        ("m.x", "m.x", "forward"),
        ("m.x.f", "m.x", "f"),
    ],
)
def test_a_dotted_name_means_the_same_to_callers_and_to_functions(name, model, function):
    catalog = Catalog()
    for load, (each, names) in enumerate(MODELS.items()):
        version = ServedVersion(each, "1", Path(), Peers().table())
        version.functions = {name: SimpleNamespace(name=name) for name in names}
        catalog.add(load, version)
    statuses = (ModelStatus(m, {1: n}, routing=Routing({1: 100})) for n, m in enumerate(MODELS))
    catalog.apply(Snapshot({each.name: each for each in statuses}))
    outer = catalog.resolve(Target(name, is_dotted=True))
    assert (outer[0].model, outer[1].name) == (model, function)
    assert Leases(catalog, version).find(name) == outer
