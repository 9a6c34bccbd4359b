"""Run files: a search's results in TREC's form, as lines of QUERY Q0 DOCUMENT RANK SCORE NAME."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pairtune.data.ledger import Ledger
from pairtune.data.read.settings import Reading
from pairtune.data.read.table import shown
from pairtune.data.read.text import File
from pairtune.data.schema import Schema
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand, replacing

RUN_ENDINGS = (".trec", ".run")
_FORM = "Each line must be QUERY_ID Q0 DOC_ID RANK SCORE NAME, or QUERY_ID DOC_ID SCORE."


class Hit(NamedTuple):
    """One result of a search."""

    doc_id: str
    score: float
    line: int


@dataclass(frozen=True, eq=False)
class RunFile:
    """The results of the user's own search."""

    source: str
    hits: dict[str, list[Hit]]
    """For each query's id, from the highest score down."""

    @staticmethod
    def read(source: str, ledger: Ledger) -> "RunFile":
        """As in trec_eval, the scores give the order. Where they say nothing, the ranks do."""
        if not expand(source).is_file():
            raise PairtuneError(f"There is no run file {source}. Check the path.")
        ledger.use_file(expand(source))
        file = File(expand(source), source, Reading(), Schema(), ledger, may_be_a_list=False)
        found: dict[str, dict[str, tuple[Hit, float]]] = {}
        third = ""
        with closing(file.lines()) as lines:
            for number, line in enumerate(lines, 1):
                cells = line.split() if len(line.split()) > 2 else line.replace(",", " ").split()
                if len(cells) == 3:
                    cells = [cells[0], "Q0", cells[1], "0", cells[2]]
                numbers = [_number(cell) for cell in cells[3:5]]
                if not cells or (not found and not third and numbers[1:] == [None]):
                    third = cells[4].casefold() if cells else third  # A header.
                    continue
                if len(numbers) < 2 or numbers[0] is None or numbers[1] is None:
                    raise PairtuneError(f"{source}, line {number}: {shown(line.strip())}. {_FORM}")
                hit = Hit(cells[2], numbers[1], number)
                found.setdefault(cells[0], {}).setdefault(hit.doc_id, (hit, numbers[0]))
        if not found:
            raise PairtuneError(f"{source} has no results. {_FORM}")
        by_query = [list(each.values()) for each in found.values()]
        are_ranks = third == "rank" or all(map(_count_from_one, by_query))
        ordered = [_in_order(each, are_ranks) for each in by_query]
        return RunFile(source, dict(zip(found, ordered, strict=True)))


def write_run(path: Path, results: Iterable[Sequence[Any]]) -> int:
    """Write each query's id, document's id, rank and score. Returns the number of lines."""
    lines = 0
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        for query, document, rank, score in results:
            for key in (query, document):
                if key.split() != [key]:
                    raise PairtuneError(
                        f"A TREC run cannot hold the id {shown(key)}, since spaces part its "
                        "columns. Write a .csv instead, or pass --id_column."
                    )
            file.write(f"{query} Q0 {document} {rank} {score:.8g} pairtune\n")
            lines += 1
    return lines


def _number(cell: str) -> float | None:
    try:
        return float(cell) if math.isfinite(float(cell)) else None
    except ValueError:
        return None


def _count_from_one(hits: list[tuple[Hit, float]]) -> bool:
    """Whether a third column is 1, 2, 3 and so on, as the ranks in MS MARCO's runs are."""
    return all(hit.score == at and not rank for at, (hit, rank) in enumerate(hits, 1))


def _in_order(hits: list[tuple[Hit, float]], are_ranks: bool) -> list[Hit]:
    if are_ranks:
        scored = [hit._replace(score=-hit.score) for hit, _ in hits]
    elif len({hit.score for hit, _ in hits}) == 1:
        scored = [hit._replace(score=-(rank or at)) for at, (hit, rank) in enumerate(hits)]
    else:
        scored = [hit for hit, _ in hits]
    return sorted(scored, key=lambda hit: -hit.score)
