"""Tells which release of Paddle wrote a legacy program."""

from jitserve_engines.formats import schema
from jitserve_engines.formats.releases import Release

_UNSTATED = 0  # As in builds from source.
_FIRST_OF_3 = 3_000_000


def release_of(data: bytes) -> Release:
    """The file states it as a number, such as 2006002."""
    stamp = schema.parse("ProgramStamp", data)
    number = stamp.version.number
    if number in (_UNSTATED, _FIRST_OF_3):
        # The betas that still saved in this format call themselves 3.0.0 too. They predate
        # `round`'s `decimals`, whose arrival the list of changed ops records.
        is_later = any(op.name == "round" for op in stamp.changed.ops)
        return (3, 0, 0) if is_later else (2, 6, 2)
    return number // 10**6, number // 1000 % 1000, number % 1000
