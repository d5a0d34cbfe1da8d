"""Invented inputs stay small, since a time limit cannot stop an op that has begun."""

import numpy as np
import pytest

from jitserve_engines.compiler.equivalence.trials import openings, variations
from jitserve_engines.tensors.inventing import candidates
from jitserve_engines.tensors.signature import TensorSpec


def tried_shapes(shape):
    specs = [TensorSpec("x", np.dtype("float32"), shape)]
    trials = [t for each in openings(specs) for t in (each[0], *variations(specs, *each, True))]
    return {x.shape for (x,) in candidates(specs)} | {trial.specs[0].shape for trial in trials}


@pytest.mark.parametrize("shape", [(-1, -1, -1, -1), (-1, 64, -1, -1), (-1, 1, -1, -1, -1)])
def test_a_side_of_224_is_not_tried_on_many_channels_or_a_volume(shape):
    assert 64 <= max(max(each[1:]) for each in tried_shapes(shape)) < 224


def test_an_image_still_gets_it():
    assert {(1, 3, 224, 224), (2, 3, 224, 224)} <= tried_shapes((-1, 3, -1, -1))
