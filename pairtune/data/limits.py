"""Bounds on what is read. Each is far above real use, and stops a wrong file early."""

from pairtune.utils.errors import PairtuneError

MAX_CELL_CHARS = 10_000_000
"""Also bounds a row of a text file."""
MAX_COLUMNS = 5_000
MAX_JSON_DEPTH = 100
MAX_JSON_OBJECT_CHARS = 200_000_000
"""For a file that is one JSON object, which cannot be read a row at a time."""
MAX_CLASSES = 1_000
MAX_WORDS = 100_000
"""In one sentence of a CoNLL file."""
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 256 * 2**20
"""A compressed file may always expand to this, and beyond it by MAX_EXPANSION times its size."""


def check_expansion(source: str, packed_bytes: int, unpacked_bytes: int) -> None:
    """Refuse a compressed file that has expanded beyond its limit."""
    limit = max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed_bytes)
    if unpacked_bytes > limit:
        raise PairtuneError(
            f"{source} expands to more than {limit // 2**20:,} MiB, the limit for a compressed "
            "file of its size. If it really holds that much data, save it as a plain CSV file."
        )


def check_columns(where: str, count: int) -> None:
    """Refuse a table with too many columns."""
    if count > MAX_COLUMNS:
        raise PairtuneError(
            f"{where}: there are {count:,} columns, and the limit is {MAX_COLUMNS:,}. Keep only "
            "the columns that you need, with one pair in each row."
        )


def too_long(where: str, what: str) -> PairtuneError:
    """The error for a cell or a line past the limit."""
    return PairtuneError(
        f"{where}: {what} is longer than the limit of {MAX_CELL_CHARS:,} characters. Split it "
        "into several rows."
    )
