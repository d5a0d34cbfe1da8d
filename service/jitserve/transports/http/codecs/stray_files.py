"""Tells a caller who sends an image to a function of numbers where it belongs."""

import functools
import re

from jitserve.transports.http.codecs.messages import Decoded, Decoder, Envelope
from jitserve.wire.signature import Signature
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.signature import describe_all

_LOOKED_AT = 2048
# How PNG, JPEG, PDF, GIF, WebP and TIFF begin: as a body, and in base64 as a string within one.
_RAW = re.compile(rb"\x89PNG|\xff\xd8\xff|%PDF-|GIF8|RIFF|II\*\0|MM\0\*")
_BASE64 = re.compile(rb'"(data:image|iVBORw0KGgo|\\?/9j\\?/|JVBERi0|R0lGOD|UklGR|SUkqA|TU0AK)')
_MEDIA_TYPES = (b"image/", b"application/pdf", b"multipart/form-data")


def explaining_files(decoder: Decoder) -> Decoder:
    """The body is looked at only once `decoder` has refused it."""

    @functools.wraps(decoder)
    def decode(envelope: Envelope) -> Decoded:
        try:
            return decoder(envelope)
        except InputError as error:
            signature = envelope.signatures.get(envelope.function)
            if signature and signature.takes_only_numbers and _holds_a_file(envelope):
                raise _refusal(signature, envelope) from error
            raise

    return decode


def _holds_a_file(envelope: Envelope) -> bool:
    start = bytes(envelope.body[:_LOOKED_AT])
    if start.lstrip().startswith(b"{"):
        return bool(_BASE64.search(start))
    return envelope.content_type.lower().startswith(_MEDIA_TYPES) or bool(_RAW.match(start))


def _refusal(signature: Signature, envelope: Envelope) -> InputError:
    advice = (
        "Send the numbers as JSON. A published model gains a function for images from its yml: "
        "`jitserve inspect` says why this one has none."
    )
    for other in envelope.signatures.values():
        if other.raw_parameter is not None:
            advice = f"Send it to this model's function '{other.name}', which reads files."
            break
    return InputError(
        f"function '{signature.name}' takes tensors ({describe_all(signature.parameters)}), "
        f"not an image or another file. {advice}"
    )
