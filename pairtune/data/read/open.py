"""Telling the formats apart, and refusing what is not a table."""

import os
import re
from pathlib import Path
from typing import Any

from pairtune.data.read.conll import conll_table
from pairtune.data.read.csv import delimited_table
from pairtune.data.read.frames import arrow_table, dataset_table, frame_table
from pairtune.data.read.json import json_table
from pairtune.data.read.settings import Reading
from pairtune.data.read.sheets import sheet_table
from pairtune.data.read.table import Habits, Table
from pairtune.data.read.text import File
from pairtune.utils.errors import PairtuneError

_NOT_TABLES = {
    rb"\xd0\xcf\x11\xe0": "an old Excel file (xls), or has a password. Save it as xlsx or CSV",
    rb"%PDF-": "a PDF. Give the table that it was made from",
    rb"SQLite format 3": "an SQLite database. Export the table as CSV",
    rb"\x80[\x02-\x05]": "a pickle, which could run code. Save the table as CSV or Parquet",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|\x1f\x8b|.{257}ustar[\0 ]": "an archive. Unpack it",
}
_NOT_DATA = {
    r"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    r"(<!--.*?-->\s*)?<(!doctype html|html[\s>]|head>|table[\s>].*</t[dh]>)": (
        "an HTML page, not data. Download the file itself: its raw link, after signing in"
    ),
    r"<\?xml": "XML. Save it as CSV, JSON lines or xlsx",
    r"\{\\rtf": "rich text (RTF). Save it as plain text",
}


def open_table(
    source: Any, name: str | None, options: Reading, sibling: Habits, notes: list[str]
) -> Table:
    """`name` is what messages call the source. By default that is its path or its type."""
    if isinstance(source, str | os.PathLike):
        name = name or str(source)
        file = File(_existing(Path(source), name), name, options, sibling, notes)
        return next(table for read in _FORMATS if (table := read(file)))
    # By what it can do, so that neither pandas nor datasets is imported to find out.
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return frame_table(source, name or "the DataFrame")
    if hasattr(source, "features") and hasattr(source, "with_format"):
        return dataset_table(source, name or "the Dataset")
    raise PairtuneError(
        f"Cannot read pairs from a {type(source).__name__}. Give a file's path, a pandas "
        "DataFrame or a datasets Dataset."
    )


def _existing(path: Path, name: str) -> Path:
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on "~$book.xlsx")
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return path
    if os.path.isdir(path):  # noqa: PTH112
        raise PairtuneError(f"{name} is a folder, and one file is needed here.")
    if os.path.exists(path):  # noqa: PTH110
        raise PairtuneError(f"{name} is a pipe or a device. Save its content to a file first.")
    fix = "Download it first." if re.match("https?:", name) else f"Looked from {Path.cwd()}."
    raise PairtuneError(f"{name} does not exist: no such file or folder. {fix}")


def _refuse_others(file: File) -> None:
    for magic, what in _NOT_TABLES.items():
        if re.match(magic, file.magic, re.DOTALL):
            raise PairtuneError(f"{file.source} is {what}.")
    for words, what in _NOT_DATA.items() if file.options.separator is None else ():
        if re.match(words, file.head.lstrip()[:4000], re.DOTALL | re.IGNORECASE):
            raise PairtuneError(f"{file.source} is {what}.")


_FORMATS = (sheet_table, arrow_table, _refuse_others, json_table, conll_table, delimited_table)
"""Tried in turn. Each gives None for a file of another format."""
