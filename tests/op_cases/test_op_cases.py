"""Every stored op case gives Paddle's answer, and every lowered op has a case."""

import collections
import math

import numpy as np
import pytest

from jitserve_engines.compiler.lowering.ops import all_rules
from jitserve_engines.errors import InputError, UnsupportedError
from jitserve_engines.formats import find_layer
from jitserve_engines.formats.programs import read_program
from jitserve_engines.loading import load
from tests.layers import assert_matches, cases, manifest, numbered
from tests.op_cases.store import STORED, read_archive, unpack

CASES = {
    f"{path.name.removesuffix('.tar.xz')}/{name}": files
    for path in sorted(STORED.glob("*.tar.xz"))
    for name, files in read_archive(path).items()
}


def quick_cases():
    """The smallest third of each family, in one dialect, since both share their lowerings."""
    families = collections.defaultdict(list)
    for name in CASES:
        if ".paddle2/" not in name or name.replace(".paddle2/", ".paddle3/") not in CASES:
            families[name.partition("/")[0]].append(name)
    for names in families.values():
        yield from sorted(names, key=program_bytes)[: math.ceil(len(names) / 3)]


def program_bytes(name):
    return sum(len(data) for file, data in CASES[name].items() if not file.endswith(".npz"))


QUICK = set(quick_cases())


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in CASES]
)
def test_case_matches_paddle(name, tmp_path):
    folder = unpack(CASES[name], tmp_path)
    expected = manifest(folder)
    if expected["refused"]:
        with pytest.raises(UnsupportedError, match=expected["refused"]):
            load(folder)
        return
    layer = load(folder)
    for _, inputs, outputs in cases(folder):
        assert_matches(layer.forward(*inputs), outputs, expected["rtol"], expected["atol"])
    for path in folder.glob("bad*.npz"):
        with np.load(path) as arrays, pytest.raises(InputError):
            layer.forward(*numbered(arrays, "in"))


def op_names(block):
    for op in block.ops:
        yield op.name
        for inner in op.blocks:
            yield from op_names(inner)


def test_every_lowered_op_has_a_case(tmp_path):
    covered = set()
    for n, files in enumerate(CASES.values()):
        (folder := tmp_path / str(n)).mkdir()
        unpack({name: data for name, data in files.items() if not name.endswith(".npz")}, folder)
        if not manifest(folder)["refused"]:
            covered.update(op_names(read_program(find_layer(folder).programs["forward"]).body))
    assert sorted(all_rules().keys() - covered) == []
