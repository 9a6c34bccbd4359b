"""What a table for ranking may have beside its texts: a search's scores, and grades in words."""

import re
from collections.abc import Sequence

from pairtune.data.columns import Columns
from pairtune.data.labels import GUESSED, label_key
from pairtune.data.numbers import loose_number
from pairtune.data.table import Row, cell_text, shown
from pairtune.utils.errors import PairtuneError

_SEARCH_SCORE = re.compile(r"bm25(score)?|(retrieval|retriever|search|firststage|es)score")


def score_column(columns: Columns, ranking: bool) -> int | None:
    """The column of the search's scores. A plain `score` is that only if `ranking` is settled."""
    wanted = columns.options.score_column
    if wanted == "none" or not columns.request.needs_labels:
        return None
    if wanted:
        found = columns.find(wanted, "--score_column")
        if not found:
            raise columns.no_such_column(wanted, "--score_column")
        return found[0]
    if not (ranking or _has_lists(columns)):
        return None
    for at in columns.free():
        key = columns.keys[at]
        if columns.holds[at].numeric and (
            _SEARCH_SCORE.fullmatch(key) or ranking and key == "score"
        ):
            columns.notes.append(
                f"{columns.listed([at])} is read as your search's score, to compare the model "
                "with. To change that: --score_column"
            )
            return at
    return None


def read_scores(columns: Columns, rows: list[Row], at: int) -> list[float]:
    """The search's score for each row."""
    scores = []
    for line, cells in rows:
        text = cell_text(cells[at]) if at < len(cells) else ""
        score = loose_number(text)
        if score is None:
            raise PairtuneError(
                f"{columns.table.where(line)}: the search's score {shown(text)} is not a number. "
                "Mend it, or pass --score_column none."
            )
        scores.append(score)
    return scores


def as_numbers(
    columns: Columns, rows: list[Row], labels: Sequence[str | None], grades: str
) -> list[str | None]:
    """Each label as its place in `grades`, which --grades lists from wrong to best."""
    numbers = {label_key(word.strip()): str(at) for at, word in enumerate(grades.split(","))}
    if len(numbers) < 2:
        raise PairtuneError(f"--grades is {grades!r}. List two or more, as in no,partly,fully.")
    for (line, _), label in zip(rows, labels, strict=True):
        if label and label_key(label) not in numbers and columns.request.needs_labels:
            raise PairtuneError(
                f"{columns.table.where(line)}: the label {shown(label)} is not in --grades "
                f"{grades}. Mend it, or add it there."
            )
    return [label and numbers.get(label_key(label)) for label in labels]


def _has_lists(columns: Columns) -> bool:
    """Whether the first texts repeat, in a table whose task is still open."""
    first = columns.holds[columns.roles["text_a"][0]]
    is_open = columns.request.kind == GUESSED and not columns.known.text_a
    return is_open and bool(columns.roles["text_b"]) and len(first.keys) <= len(first.values) / 2
