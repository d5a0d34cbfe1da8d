def add_each(numbers: memoryview[float], /, *amounts: float) -> None:
    """The first amount to the first number, and so on."""

def observe(numbers: memoryview[float], bounds: tuple[float, ...], value: float, /) -> None:
    """`numbers` are a histogram's buckets, and then its sum."""
