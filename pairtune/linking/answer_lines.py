"""The lines of a file of answers: which two rows each is about now, and what it says of them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pairtune.data.formats.header import NoRows
from pairtune.data.names import name_key, names_id
from pairtune.data.record_table import RecordTable
from pairtune.data.records import Records
from pairtune.data.settings import Reading
from pairtune.data.table import shown
from pairtune.data.vocabulary import is_unsure, yes_or_no
from pairtune.linking.quoted import QuoteFinder, Quotes
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet
from pairtune.utils.wording import count

_LABEL_COLUMNS = ("label", "answer", "match", "ismatch", "same", "duplicate", "isduplicate")
_SIDE = re.compile(r"(.+)[\W_]([abAB])", re.DOTALL)


class AnswerColumns(NamedTuple):
    """The places of a file's columns."""

    ids: tuple[int, int]
    label: int | None
    fields: tuple[dict[str, int], dict[str, int]]
    """For each record of a pair, by the column's name less its _a or _b."""

    @staticmethod
    def of(names: Sequence[str]) -> "AnswerColumns | None":
        """None unless the file has two columns of ids."""
        keys = [name_key(name) for name in names]
        ids = [keys.index(key) for key in ("ida", "idb") if key in keys]
        if len(ids) < 2:
            ids = [at for at, name in enumerate(names) if names_id(name)]
        if len(ids) != 2:
            return None
        label = next((keys.index(key) for key in _LABEL_COLUMNS if key in keys), None)
        fields: tuple[dict[str, int], dict[str, int]] = ({}, {})
        for at, name in enumerate(names):
            if at not in ids and (parts := _SIDE.fullmatch(name)):
                fields[parts[2] in "bB"].setdefault(parts[1], at)
        return AnswerColumns((ids[0], ids[1]), label, fields)


class AnswerLine(NamedTuple):
    """One line of the file, as it applies to the tables now."""

    rows: tuple[int, int] | None
    """None if a record is gone, or if the line is no question."""
    is_match: bool | None
    where: str


class PairFinder:
    """Finds the pairs that answers are about, in two tables or in the same one twice."""

    def __init__(self, left: Records, right: Records) -> None:
        finder = QuoteFinder(left)
        self._finders = finder, finder if left is right else QuoteFinder(right)

    def read(
        self, layout: AnswerColumns, lines: Sequence[Sequence[str]], places: Sequence[str]
    ) -> list[AnswerLine]:
        """Read a file's lines. It is refused if none of its answers is about these tables."""
        left, right = self._finders
        sides = [
            Quotes(
                [line[id_at] for line in lines],
                {name: [line[at] for line in lines] for name, at in fields.items()},
            )
            for id_at, fields in zip(layout.ids, layout.fields, strict=True)
        ]
        if left is right:
            both = left.find(_one_after_the_other(*sides))
            rows = both[: len(lines)], both[len(lines) :]
        else:
            rows = left.find(sides[0]), right.find(sides[1])

        read = []
        for at, (line, where, a, b) in enumerate(zip(lines, places, *rows, strict=True)):
            is_match = None if layout.label is None else meaning(line[layout.label], where)
            for finder, quotes, row in zip(self._finders, sides, (a, b), strict=True):
                if row is None and is_match is not None and not quotes.has_cells(at):
                    raise no_such_id(finder.table, quotes.ids[at], where)
            # Two copies, of which one is gone, would both be found in the other.
            is_one_row = left is right and a == b and sides[0].ids[at] != sides[1].ids[at]
            pair = None if a is None or b is None or is_one_row else (a, b)
            read.append(AnswerLine(pair, is_match, where))

        answered = [at for at, line in enumerate(read) if line.is_match is not None]
        none_found = [all(side[at] is None for at in answered) for side in rows]
        if answered and (all if left is right else any)(none_found):
            tables = " and ".join(dict.fromkeys(each.table.source for each in self._finders))
            raise PairtuneError(
                f"{places[answered[0]]}: the records of this answer are not in {tables}, nor are "
                "those of any other. Give the table that the questions came from. If a column has "
                "been rewritten since, in it or in the answers, write its cells alike in both."
            )
        return read


def warn_of_lost(lines: Sequence[AnswerLine]) -> None:
    """Say which answers are left out."""
    lost = [line.where for line in lines if line.rows is None and line.is_match is not None]
    if lost:
        numbers = "".join(f", {where.rpartition(' ')[2]}" for where in lost[1:10])
        logger.warning(
            f"Left out {count(len(lost), 'answer')} about a record that is gone from its table, or "
            f"has changed: {lost[0]}{numbers}{' and more' if len(lost) > 10 else ''}."
        )


def meaning(label: str, where: str) -> bool | None:
    """Whether the label says that the pair matches; None if it gives no answer."""
    is_match = yes_or_no(label)
    if is_match is None and not is_unsure(label):
        raise PairtuneError(
            f"{where}: the label {shown(label)} is no answer. Write 1 or yes for the same thing, "
            "0 or no for different things, or leave it empty."
        )
    return is_match


def no_such_id(table: Records, row_id: str, where: str) -> PairtuneError:
    """The error for an answer that gives only an id, which no row has."""
    return PairtuneError(
        f"{where}: {table.source} has no row with the id {shown(row_id)}. Correct the id, or "
        "remove the answer."
    )


def protect_answers(path: Path, flag: str) -> None:
    """Refuse to replace a file of pairs in which someone has written an answer or a note."""
    if not (path.is_file() and path.stat().st_size):
        return
    is_for_questions = flag == "--questions"
    try:
        with quiet():
            # Of an earlier output, which may be huge, the header shows that it holds no answers.
            top = RecordTable(path, Reading(header="yes", max_rows=1))
            layout = AnswerColumns.of(top.names)
            is_pairs = {"ida", "idb"} <= set(map(name_key, top.names))
            if not (layout and is_pairs and (is_for_questions or layout.label is not None)):
                return
            file = RecordTable(path, Reading(header="yes"))
    except NoRows:
        return
    except PairtuneError as error:
        if not is_for_questions:
            return
        raise PairtuneError(f"{flag} {path} may hold answers, so it is kept. {error}") from None
    ours = {*layout.ids, *layout.fields[0].values(), *layout.fields[1].values()}
    for at, (name, cells) in enumerate(zip(file.names, file.cells, strict=True)):
        is_written_by_us = at in ours or name == "score" or _SIDE.fullmatch(name)
        if not is_written_by_us and any(cells):
            line = file.lines[[bool(cell) for cell in cells].index(True)]
            raise PairtuneError(
                f"{flag} {path} holds answers, as under {shown(name)} on {file.unit} {line}, and "
                f"those are never replaced. Pass it as --labels, and give {flag} a new name."
            )


def _one_after_the_other(first: Quotes, second: Quotes) -> Quotes:
    """Both sides of one table's pairs, in the columns that both have."""
    cells = {
        name: cells + second.cells[name]
        for name, cells in first.cells.items()
        if name in second.cells
    }
    return Quotes(first.ids + second.ids, cells)
