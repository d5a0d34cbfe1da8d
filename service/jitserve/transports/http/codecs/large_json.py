"""Decodes a large body of numeric tensors within the worker, which saves copying it and its result.

Anything that would hold the interpreter for long is left to a decoding process.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from jitserve.transports.http.codecs.messages import Decoded, Decoder, Envelope
from jitserve.wire import compiled
from jitserve.wire.json_lifting import CODES, parse_lifting
from jitserve.wire.signature import Signature
from jitserve_engines.runtime import ledger

_CONVERTING_BYTES = 24  # For a number that is read widely, and then checked and narrowed.


def decode_numbers(decoder: Decoder, envelope: Envelope) -> Decoded | None:
    """For a thread. Raises what `decoder` raises, or `ShortageError`."""
    signature = envelope.signatures.get(envelope.function)
    if not (compiled.IS_BUILT and signature and signature.takes_only_numbers):
        return None
    text = memoryview(envelope.body)[: envelope.json_bytes]
    dtypes = {spec.dtype for spec in signature.inputs}
    dtype = dtypes.pop() if len(dtypes) == 1 and dtypes <= CODES.keys() else None
    commas = compiled.count_commas(text)
    nbytes = commas * (_CONVERTING_BYTES if dtype is None else dtype.itemsize)
    with ledger.reserve(nbytes, "decoding the body", wait=False):
        document = parse_lifting(text, commas, dtype)
        if document is None or not _has_whole_tensors(document, envelope, signature):
            return None
        return decoder(replace(envelope, document=document))


def _has_whole_tensors(document: dict[str, Any], envelope: Envelope, signature: Signature) -> bool:
    """For this signature. Instances that must be taken apart become Python's own numbers."""
    name = document.get("signature_name")
    if type(name) is str and envelope.signatures.get(name, signature) is not signature:
        return False
    return "instances" not in document or (
        type(document["instances"]) is np.ndarray and len(signature.parameters) == 1
    )
