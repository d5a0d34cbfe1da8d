"""Attributes that onnxruntime takes at load, and that then crash a call or keep it from ending."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from jitserve_engines.graph.reading import attribute

_MOST = 2**24
# The lowest and the highest value. These names mean the same in every op that has them.
_LIMITS = {
    "block_size": (-1, _MOST),
    "group": (1, _MOST),
    "inputdimensions": (0, _MOST),
    "kernel_shape": (-_MOST, _MOST),
    "kv_num_heads": (0, _MOST),
    "max_skip_count": (0, _MOST),
    "num_heads": (0, _MOST),
    "sampling_ratio": (-_MOST, 2**8),
    "saturate": (0, 1),  # With another, Cast leaves its result unwritten.
}
_INTEGERS = (ir.AttributeType.INT, ir.AttributeType.INTS)


def problems_of(node: ir.Node) -> Iterator[str]:
    for name, found in node.attributes.data.items():
        if name in _LIMITS and found.type in _INTEGERS:
            (low, high), value = _LIMITS[name], np.array(found.value)
            if ((value < low) | (value > high)).any():
                yield f"{node.op_type} with a {name} of {value.tolist()}, outside {low} to {high}"
    if node.op_type == "TfIdfVectorizer" and _lacks_indexes(node):
        yield "TfIdfVectorizer with fewer ngram_indexes than n-grams"


def _lacks_indexes(node: ir.Node) -> bool:
    """The pool holds the n-grams of one word, then those of two, and so on."""
    pool = attribute(node, "pool_int64s") or attribute(node, "pool_strings", ())
    lengths = np.diff([*attribute(node, "ngram_counts", ()), len(pool)])
    pooled = sum(int(length) // words for words, length in enumerate(lengths, 1))
    return len(attribute(node, "ngram_indexes", ())) < pooled
