def cut_template(body: bytes, count: int, /) -> tuple[bytes, tuple[int, ...], str | None] | None:
    """The template, where its first `count` lists of data start, and an id that is before them.

    The template has the byte 0 for each list, and 1 for the id. A nested list is cut short.
    """
