"""Telling the formats apart, and refusing what is not a table."""

import os
import re
from pathlib import Path

from pairtune.data import hub
from pairtune.data.formats.conll import conll_table
from pairtune.data.formats.csv import delimited_table
from pairtune.data.formats.frames import arrow_table, dataset_table, frame_table
from pairtune.data.formats.json import json_table
from pairtune.data.formats.sheets import sheet_table
from pairtune.data.formats.text import File
from pairtune.data.ledger import Ledger
from pairtune.data.schema import Schema
from pairtune.data.settings import Reading
from pairtune.data.table import Source, Table
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand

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
    source: Source,
    name: str | None,
    options: Reading,
    hints: Schema,
    ledger: Ledger,
    *,
    may_be_a_list: bool = False,
) -> Table:
    """Open a file, a Hub file or a frame, whatever its format.

    `name` is what messages call the source: by default, its path or its type. `hints` is the
    schema of another file of the same data. `may_be_a_list` says that one column would do.
    """
    if hub.is_hub(source):
        source, name = hub.fetch_file(str(source), ledger.notes)
    if isinstance(source, str | os.PathLike):
        name = name or str(source)
        path = _existing(expand(source), name)
        ledger.use_file(path)
        is_list = may_be_a_list or options.single_text
        return _open_file(File(path, name, options, hints, ledger, is_list))
    # By what it can do, so that neither pandas nor datasets is imported to find out.
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return frame_table(source, name or "the DataFrame")
    if hasattr(source, "features") and hasattr(source, "with_format"):
        return dataset_table(source, name or "the Dataset")
    raise PairtuneError(
        f"Cannot read pairs from a {type(source).__name__}. Give a file's path, a pandas "
        "DataFrame or a datasets Dataset."
    )


def _open_file(file: File) -> Table:
    """The content decides the format. Each reader gives None for a file of another one."""
    if table := sheet_table(file) or arrow_table(file):
        return table
    _refuse_others(file)
    return json_table(file) or conll_table(file) or delimited_table(file)


def _existing(path: Path, name: str) -> Path:
    """The path, if it is a file; otherwise an error that says what it is."""
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return path
    if os.path.isdir(path):  # noqa: PTH112
        raise PairtuneError(f"{name} is a folder, and one file is needed here.")
    if os.path.exists(path):  # noqa: PTH110
        raise PairtuneError(f"{name} is a pipe or a device. Save its content to a file first.")
    fix = "Download it first." if re.match("https?:", name) else f"Looked from {Path.cwd()}."
    raise PairtuneError(f"{name} does not exist: no such file or folder. {fix}")


def _refuse_others(file: File) -> None:
    """Stop at the files that people take for their data, and say what each is."""
    for magic, what in _NOT_TABLES.items():
        if re.match(magic, file.magic, re.DOTALL):
            raise PairtuneError(f"{file.source} is {what}.")
    if file.options.separator is not None:
        return
    for words, what in _NOT_DATA.items():
        if re.match(words, file.head.lstrip()[:4000], re.DOTALL | re.IGNORECASE):
            raise PairtuneError(f"{file.source} is {what}.")
