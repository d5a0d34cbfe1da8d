"""A file is computed as by the release that it states. `op_cases` has those that can be run."""

import numpy as np
import pytest

from jitserve_engines.formats import schema
from jitserve_engines.formats.legacy.release import release_of
from jitserve_engines.loading import load
from tests.op_cases.store import STORED, read_archive, unpack
from tests.published import published


def stating(data, number):
    """Of a field that a message holds twice, protobuf reads the later."""
    stamp = schema.parse("ProgramStamp", b"")
    stamp.version.number = number
    return data + stamp.SerializeToString()


def stored(archive, case):
    return read_archive(STORED / f"{archive}.tar.xz")[case]


@pytest.mark.parametrize(
    ("name", "release"), [("ppocrv4_rec", (2, 4, 2)), ("slanet_plus", (2, 6, 2))]
)
def test_published_files_tell_their_release(name, release):
    """SLANet was saved by a beta of 3.0."""
    assert release_of((published(name) / "inference.pdmodel").read_bytes()) == release


@pytest.mark.parametrize(("writer", "release"), [("2", (2, 6, 2)), ("3.0-pdmodel", (3, 0, 0))])
def test_a_build_from_source_is_told_by_its_ops(writer, release):
    data = stored(f"releases.paddle{writer}", "empty_mean")["model.pdmodel"]
    assert release_of(stating(data, 0)) == release


@pytest.mark.parametrize(
    ("number", "quotients", "remainders"),
    [
        (1_008_005, [-3, -3, 3], [-1, 1, 1]),
        (2_004_002, [-3, -3, 3], [1, -1, 1]),
        (2_006_002, [-4, -4, 3], [1, -1, 1]),
    ],
)
def test_old_releases_divide_toward_zero(number, quotients, remainders, tmp_path):
    files = stored("releases.paddle2", "negative_quotients")
    files["model.pdmodel"] = stating(files["model.pdmodel"], number)
    outputs = load(unpack(files, tmp_path)).forward(np.int64([-7, 7, 7]), np.int64([2, -2, 2]))
    assert [output.tolist() for output in outputs] == [quotients, remainders]
