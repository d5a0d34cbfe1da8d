"""The text in a file that a person saved."""

import json


def decode_text(data: bytes) -> str:
    """UTF-8, UTF-16 (as PowerShell writes) or UTF-32, without its BOM. Raises `ValueError`."""
    return data.decode(json.detect_encoding(data))
