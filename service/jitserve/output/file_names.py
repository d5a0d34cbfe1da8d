"""A file's name need not be UTF-8, but JSON and metrics must be."""


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
