"""What a table for ranking may have beside its texts: a search's scores, and grades in words."""

from collections.abc import Sequence

from pairtune.data.columns import Columns
from pairtune.data.labels import label_key
from pairtune.data.numbers import loose_number
from pairtune.data.table import Row, cell_text, shown
from pairtune.utils.errors import PairtuneError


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
