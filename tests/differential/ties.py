"""Judges outputs that are positions of equal entries, whose order Paddle leaves open.

A layer with such an output also returns the tensor that it points into. `ties.json` lists the
places of the two among the outputs, and the axis.
"""

import json

import numpy as np


def write_ties(folder, ties):
    (folder / "ties.json").write_text(json.dumps(ties))


def without_ties(outputs, folder):
    """The outputs in a form that all valid answers share: positions become what they point at."""
    path, outputs = folder / "ties.json", list(outputs)
    for at, source, axis in json.loads(path.read_text()) if path.exists() else ():
        positions, entries = outputs[at], outputs[source]
        outputs.append(np.zeros_like(positions))  # So that their type and shape are still compared.
        if positions.ndim < entries.ndim:  # Paddle 2 does not save the `keepdim` of kthvalue.
            positions = np.expand_dims(positions, axis)
        assert ((positions >= 0) & (positions < entries.shape[axis])).all(), "a position is outside"
        assert np.diff(np.sort(positions, axis), axis=axis).all(), "a position is given twice"
        outputs[at] = np.take_along_axis(entries, positions, axis)
    return outputs
