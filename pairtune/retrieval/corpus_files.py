"""Reading a `Corpus` from a table of passages, or of queries."""

import re
from collections.abc import Collection
from pathlib import PurePath
from typing import Any

from pairtune.data.ledger import Ledger
from pairtune.data.lookup import Lookup, text_fields
from pairtune.data.names import name_key
from pairtune.data.record_table import RecordTable, id_flag
from pairtune.data.schema import Role
from pairtune.data.search import Corpus
from pairtune.data.settings import Reading
from pairtune.data.table import Source
from pairtune.data.vocabulary import text_key

_NAMES_OF_A_LIST = ("query", "queries", "question", "questions", "text", "passage", "passages")
_NUMBERED = re.compile(r"[^\W\d]+ \d+")
"""An id such as FAQ 7."""


def corpus_of(lookup: Lookup) -> Corpus:
    """The table in which a file of judgements looks up its ids."""
    return Corpus(lookup.table.source, list(lookup.by_id), list(lookup.by_id.values()))


def read_corpus(
    source: Source,
    options: Reading,
    ledger: Ledger,
    *,
    side: int = 1,
    trained_on: Role | None = None,
    known_texts: Collection[str] = (),
) -> Corpus:
    """A table of passages or, for side 0, of queries.

    A text is made of the columns that the flag names, or else those of `trained_on`, or else
    those that give most of the `known_texts`, or else all of them.
    """
    flag = ("text_a_column", "text_b_column")[side]
    wanted = getattr(options, flag)
    # --header is about the file of queries or judgements, and not about the passages.
    table = _open(source, options.encoding, "auto" if side else options.header, wanted)
    id_at = _id_column(table, id_flag(options, side))
    if wanted and not known_texts:
        fields = table.flagged(wanted, f"--{flag}")
    else:
        fields = table.recalled_fields(trained_on, f"--{flag}") or text_fields(table, id_at)
    if known_texts and len(fields) > 1:
        keys = set(map(text_key, known_texts))
        readings = [fields, *([at] for at in fields)]
        fields = max(readings, key=lambda each: len(keys & {*map(text_key, table.texts(each))}))
    ids = [] if id_at is None else [id_at]
    ledger.notes.append(
        f"Read {table.source} as a table: {table.columns.listed(fields, ' + ')}, "
        f"by {table.columns.listed(ids) or 'row number'}"
    )
    table.enter(ledger, {*ids, *fields}, f"not among the chosen fields; to read it: --{flag}")
    return corpus_of(Lookup(table, id_at, fields, as_written=False))


def _open(source: Source, encoding: str | None, header: Any, flagged: str | None) -> RecordTable:
    """The table. In a .txt file of one text a line, the first is a text like any other."""
    table = RecordTable(source, Reading(encoding=encoding, header=header))
    is_a_list = len(table.titles) == 1 and ".txt" in PurePath(table.file_name.lower()).suffixes
    if not (is_a_list and table.columns.names and header == "auto"):
        return table
    if name_key(table.titles[0]) in (*_NAMES_OF_A_LIST, name_key(flagged or "")):
        return table
    return RecordTable(source, Reading(encoding=encoding, header="no"))


def _id_column(table: RecordTable, wanted: str | None) -> int | None:
    """The column that --id_column names, or else the likeliest. None is the rows' numbers."""
    if wanted:
        return None if wanted.casefold() == "none" else table.flagged(wanted, "--id_column")[0]
    first = [0] if len(table.titles) > 1 and table.is_unique(0) else []
    if first and not table.columns.names and not table.columns.holds[0].prose:
        return 0
    numbered = [at for at in first if all(map(_NUMBERED.fullmatch, table.cells[at]))]
    return next(iter([*table.id_candidates, *numbered]), None)
