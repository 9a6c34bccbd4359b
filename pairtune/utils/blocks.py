"""Going through many rows a block at a time, which bounds the memory in use."""

BLOCK_ROWS = 2000


def in_blocks(count: int, size: int = BLOCK_ROWS) -> list[range]:
    """The numbers below `count`, a block at a time."""
    return [range(start, min(start + size, count)) for start in range(0, count, size)]
