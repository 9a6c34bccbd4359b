"""What the layouts for ranking share: a query and its candidates give a pair for each."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pairtune.data.columns import Columns
from pairtune.data.layouts.base import Layout, columns_of, reshaped_body, sample_rows
from pairtune.data.names import name_words
from pairtune.data.table import Row, as_list, cell_text
from pairtune.utils.errors import PairtuneError

Candidates = Callable[[int, list[Any]], Iterable[tuple[Any, Any]]]
"""Given a row's line and cells: each of its candidates, with its label."""


def is_read_as_it_is(columns: Columns) -> bool:
    """Whether a flag or the schema names one of the table's own columns as the second text."""
    options, stored = columns.options, columns.known.text_b
    trained_on = [name for name in (stored.names if stored else ()) if name in columns.titles]
    return bool(options.single_text or options.text_b_column or trained_on)


def texts_in(cell: Any) -> list[Any]:
    """The texts in a cell of candidates, which may hold one, a list, or none."""
    items = as_list(cell)
    items = [cell] if items is None else items
    return [item.get("text", item) if isinstance(item, dict) else item for item in items]


def positives_and_negatives(
    columns: Columns, name: str, right: list[int], wrong: list[int]
) -> Layout | None:
    """The layout in which the texts of the columns `right` are labelled 1, and of `wrong` 0."""
    holds, words = columns.holds, set(map(name_words, columns.titles))
    has_own_labels = columns.options.label_column or {"label", "text b"} & words
    are_scores = any(holds[at].numeric or holds[at].label_words for at in right + wrong)
    if has_own_labels or are_scores or is_read_as_it_is(columns):
        return None

    def candidates(line: int, cells: list[Any]) -> Iterator[tuple[Any, str]]:
        for at in right + wrong:
            yield from ((text, "1" if at in right else "0") for text in texts_in(cells[at]))

    layout = candidates_layout(columns, name, right + wrong, candidates)
    if layout:
        negatives = f" and with {columns.listed(wrong)} (label 0)" if wrong else ""
        layout.columns.notes.append(
            f"Each query is paired with {columns.listed(right)} (label 1){negatives}. To read the "
            "columns as they are: --text_b_column"
        )
    return layout


def candidates_layout(
    columns: Columns, name: str, taken: list[int], candidates: Candidates
) -> Layout | None:
    """A row for each candidate, in which `text_b` and `label` replace the `taken` columns."""
    holds = columns.holds
    kept = [at for at in range(columns.width) if at not in taken]
    if not any(holds[at].values and not holds[at].numeric for at in kept):
        return None

    def convert(rows: Iterable[Row]) -> Iterator[Row]:
        for line, cells in rows:
            query = [cells[at] for at in kept]
            for text, label in candidates(line, cells):
                if cell_text(text):
                    yield line, [*query, text, label]

    names = [*(columns.titles[at] for at in kept), "text_b", "label"]
    body = reshaped_body(columns, names, convert(sample_rows(columns)))
    if not body.sample:
        raise PairtuneError(f"{columns.source} has no positives and no negatives. Fill them in.")
    paired = columns_of(body, columns)
    paired.give("text_b", [len(kept)], "name")
    paired.give("label", [len(kept) + 1], "name")
    return Layout(paired, name, convert, ranking=True, keeps_rows=False)
