"""Run files: a search's results, as TREC's QUERY Q0 DOCUMENT RANK SCORE NAME or as a table."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pairtune.data.formats.open import open_table
from pairtune.data.formats.text import File
from pairtune.data.ledger import Ledger
from pairtune.data.names import QUERY_IDS
from pairtune.data.numbers import loose_number
from pairtune.data.schema import Schema
from pairtune.data.settings import Reading
from pairtune.data.table import cell_text, shown
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand, replacing

RUN_ENDINGS = (".trec", ".run")
_FORM = "Each line must be QUERY_ID Q0 DOC_ID RANK SCORE NAME, or QUERY_ID DOC_ID SCORE."
_TABLE_ENDINGS = (".csv", ".tsv", ".xlsx", ".jsonl", ".json", ".parquet")
_NAMES = {
    "query": (f"({'|'.join(QUERY_IDS)})$", "(query|question|topic)$"),
    "doc": ("(doc|document|passage|corpus|p|d)(id|no)$", "(doc|document|passage)$"),
    "score": ("score$", ".*(score|similarity|bm25)"),
    "rank": ("rank$",),
}
"""What a header may call each column, the likelier first."""


class Hit(NamedTuple):
    """One result of a search."""

    doc_id: str
    score: float
    """Lowered by the least amount where it ties with the one before, so that no two are equal."""
    line: int
    written_score: float
    written_rank: float
    """Each is 0 if the file has no such column."""


@dataclass(frozen=True, eq=False)
class RunFile:
    """The results of the user's own search."""

    source: str
    hits: dict[str, list[Hit]]
    """For each query's id, from the highest score down."""
    is_by_rank: bool
    """Whether the file has no scores, so that its ranks stand in for them."""

    @staticmethod
    def read(source: str, ledger: Ledger) -> "RunFile":
        """The order is trec_eval's. Only if there are no scores, or all are 0, do ranks give it."""
        if not expand(source).is_file():
            raise PairtuneError(f"There is no run file {source}. Check the path.")
        found: dict[str, dict[str, Hit]] = {}
        header = None
        for line, cells in _rows(source, ledger):
            is_above_the_results = not found and header is None
            if not any(cells) or (is_above_the_results and sum(map(bool, cells)) == 1):
                continue  # An empty row, or a title.
            if is_above_the_results and all(_number(cell) is None for cell in cells):
                header = _columns_named(cells)
                continue
            columns = header or _columns_by_place(cells)
            cell = {role: "".join(cells[at : at + 1]) for role, at in columns.items()}
            score, rank = _number(cell.get("score", "0")), _number(cell.get("rank", "0"))
            if score is None or rank is None or not (cell["query"] and cell["doc"]):
                raise PairtuneError(f"{source}, line {line}: {shown(' '.join(cells))}. {_FORM}")
            hit = Hit(cell["doc"], score, line, score, rank)
            found.setdefault(cell["query"], {}).setdefault(hit.doc_id, hit)
        if not found:
            raise PairtuneError(f"{source} has no results. {_FORM}")
        by_query = [list(each.values()) for each in found.values()]
        are_ranks = "score" not in (header or ()) and all(map(_count_from_one, by_query))
        is_by_rank = are_ranks or not any(hit.score for hits in by_query for hit in hits)
        if is_by_rank:
            by_query = list(map(_scored_by_rank, by_query))
        return RunFile(source, dict(zip(found, map(_in_order, by_query), strict=True)), is_by_rank)


def trec_order(scores: Sequence[float] | np.ndarray, doc_ids: Sequence[str]) -> list[int]:
    """Places from the best, as trec_eval sorts: by score in 32 bits, then by the higher id."""
    keys = list(zip(np.asarray(scores, np.float32).tolist(), doc_ids, strict=True))
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=True)


def require_trec_ids(ids: Iterable[str]) -> None:
    """Refuse an id that a TREC run cannot hold."""
    for key in ids:
        if key.split() != [key]:
            raise PairtuneError(
                f"A TREC run cannot hold the id {shown(key)}, since spaces part its columns. "
                "Write a .csv instead, or pass --id_column."
            )


def write_run(path: Path, results: Iterable[Sequence[Any]]) -> int:
    """Write each query's id, document's id, rank and score. Returns the number of lines."""
    lines = 0
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        for query, document, rank, score in results:
            file.write(f"{query} Q0 {document} {rank} {score:.9g} pairtune\n")
            lines += 1
    return lines


def _rows(source: str, ledger: Ledger) -> Iterator[tuple[int, list[str]]]:
    """Each line's cells. TREC's are parted by any white space; other files are tables."""
    path = expand(source)
    if path.suffix.lower() not in _TABLE_ENDINGS:
        file = File(path, source, Reading(), Schema(), ledger, may_be_a_list=False)
        first = file.head.strip().partition("\n")[0]
        if len(first.split()) > 2 and not first.startswith(('"', "{")):
            ledger.use_file(path)
            with closing(file.lines()) as lines:
                yield from enumerate(map(_cells, lines), 1)
            return
    table = open_table(source, source, Reading(), Schema(), ledger, may_be_a_list=True)
    if table.names:
        yield 0, table.names
    with closing(table.rows) as rows:
        for line, row in rows:
            cells = list(map(cell_text, row))
            yield line, cells[0].split() if len(cells) == 1 and "Q0" in cells[0] else cells


def _cells(line: str) -> list[str]:
    """Where tabs part all the columns, an id may hold a space."""
    cells = [cell.strip() for cell in line.strip().split("\t")]
    return cells if len(cells) in (3, 6) and all(cells) and " Q0 " not in line else line.split()


def _columns_named(header: list[str]) -> dict[str, int]:
    """The place of each role that a header names. Empty unless it names enough of them."""
    names, columns = [re.sub(r"[\W_]", "", name.casefold()) for name in header], {}
    for role, patterns in _NAMES.items():
        places = [at for each in patterns for at, name in enumerate(names) if re.match(each, name)]
        if places:
            columns[role] = places[0]
    return columns if columns.keys() > {"query", "doc"} else {}


def _columns_by_place(cells: list[str]) -> dict[str, int]:
    if any(cells[3:]):
        return {"query": 0, "doc": 2, "rank": 3, "score": 4}
    return {"query": 0, "doc": 1, "score": 2}


def _number(cell: str) -> float | None:
    number = loose_number(cell)
    return number if number is not None and math.isfinite(number) else None


def _count_from_one(hits: list[Hit]) -> bool:
    """Whether a third column is 1, 2, 3 and so on, as the ranks in MS MARCO's runs are."""
    return all(hit.score == at and not hit.written_rank for at, hit in enumerate(hits, 1))


def _scored_by_rank(hits: list[Hit]) -> list[Hit]:
    return [
        hit._replace(score=-(hit.score or hit.written_rank or at)) for at, hit in enumerate(hits)
    ]


def _in_order(hits: list[Hit]) -> list[Hit]:
    """From the best, with falling scores: our own metrics would otherwise share a tie's places."""
    ordered: list[Hit] = []
    for at in trec_order([hit.score for hit in hits], [hit.doc_id for hit in hits]):
        hit = hits[at]
        if ordered and np.float32(hit.score) >= (before := np.float32(ordered[-1].score)):
            hit = hit._replace(score=float(np.nextafter(before, np.float32(-np.inf))))
        ordered.append(hit)
    return ordered
