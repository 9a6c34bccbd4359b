"""The ranking data of sentence-transformers, as its `mine_hard_negatives` writes it.

A tuple is a query, its positive and then `negative`, or `negative_1` and so on. The library goes
by the order of the columns, so the positive may have any name. A labelled list is a query, a list
of texts, and a list of as many `labels` or `scores`.
"""

import re
from typing import Any

from pairtune.data import names
from pairtune.data.columns import Columns
from pairtune.data.layouts.base import Layout
from pairtune.data.layouts.candidates import (
    candidates_layout,
    is_read_as_it_is,
    positives_and_negatives,
    texts_in,
)
from pairtune.data.profile import mostly
from pairtune.data.sole import label_candidates
from pairtune.data.table import cell_text, parsed
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import count

_POSITIVE = re.compile(
    r"(pos|positives?|chosen|relevant)( ?\d+| (text|passage|ctx|doc|document)s?)?|sent1"
)
_NEGATIVE = re.compile(
    r"(hard )?(negs?|negatives?|rejected)( (text|passage|ctx|doc|document|answer)s?)?( ?\d+)?"
    # With no number, `wrong` beside `correct` may be a sentence and its correction.
    r"|(wrong|incorrect|distractor)( answer)? ?\d+"
)
_RIGHT_ANSWERS = (*names.SECOND, "right", "correct", "rightanswer", "correctanswer")


def recognise(columns: Columns) -> Layout | None:
    """The table's layout, if it has tuples or labelled lists."""
    return _tuples(columns) or _labelled_lists(columns)


def _tuples(columns: Columns) -> Layout | None:
    words = list(map(names.name_words, columns.titles))
    right = [at for at, name in enumerate(words) if _POSITIVE.fullmatch(name)]
    wrong = [at for at, name in enumerate(words) if _NEGATIVE.fullmatch(name)]
    if wrong and not right:
        right = _unnamed_positive(columns, wrong)
    # Without negatives, only a list needs unfolding. Parts of speech are lists under `pos` too.
    if not right or not (wrong or all(columns.holds[at].sentence_lists for at in right)):
        return None
    return positives_and_negatives(columns, "sentence-transformers' tuples", right, wrong)


def _unnamed_positive(columns: Columns, wrong: list[int]) -> list[int]:
    """The one text or answer beside a named query, or else the last text before the negatives."""
    texts = [
        at
        for at, holds in enumerate(columns.holds)
        if at not in wrong and (columns.could_be_text(at) or holds.listed_texts) and not holds.codes
    ]
    others = [at for at in texts if columns.keys[at] not in ("query", "question", "anchor")]
    named = [at for at in others if columns.keys[at] in _RIGHT_ANSWERS]
    if len(others) == len(texts) - 1 and len(named or others) == 1:
        return named or others
    before = [at for at in texts if at < wrong[0]]
    return before[-1:] if len(before) > 1 else []


def _labelled_lists(columns: Columns) -> Layout | None:
    options = columns.options
    is_other_task = columns.request.kind.per_word or columns.known.per_word
    if is_other_task or not columns.names or is_read_as_it_is(columns):
        return None
    labels = [at for at, title in enumerate(columns.titles) if names.names_label(title)]
    labels = labels or _unnamed_grades(columns)
    if options.label_column:
        labels = columns.find(options.label_column, "--label_column")
    found = [
        (texts, at)
        for at in labels
        for texts in range(columns.width)
        if _are_labels_of(columns, at, texts)
    ]
    if not found or len({texts for texts, _ in found}) > 1:
        return None
    if len(found) > 1 and not any(names.names_label(columns.titles[at]) for _, at in found):
        columns.ask_for_label([at for _, at in found])
        raise PairtuneError(columns.questions[-1])
    # A person's labels come before a model's scores.
    texts, label = min(found, key=lambda both: "label" not in columns.keys[both[1]])

    def candidates(line: int, cells: list[Any]) -> list[tuple[Any, Any]]:
        listed, grades = texts_in(cells[texts]), _numbers(cells[label])
        if len(listed) != len(grades):
            raise PairtuneError(
                f"{columns.table.where(line)}: it has {count(len(listed), 'text')} and "
                f"{count(len(grades), 'label')}. Give each text one number."
            )
        return list(zip(listed, grades, strict=True))

    name = "sentence-transformers' labelled lists"
    return candidates_layout(columns, name, [texts, label], candidates)


def _unnamed_grades(columns: Columns) -> list[int]:
    """The lists of numbers that are not named as ids or the like, unless a row has one label."""
    if columns.known.text_a and not columns.known.layout:
        return []
    free, titles = columns.candidates(), columns.titles
    lists = [at for at in free if any(map(_numbers, columns.holds[at].cells[:100]))]
    if not lists or label_candidates(columns, [at for at in free if at not in lists]):
        return []
    return [
        at
        for at in lists
        if not (names.names_id(titles[at]) or names.names_bookkeeping(titles[at]))
    ]


def _numbers(cell: Any) -> list[str]:
    """The numbers in a list of them; [] for any other cell."""
    items = parsed(cell)
    if not isinstance(items, list) or not all(isinstance(item, int | float) for item in items):
        return []
    return [cell_text(item + 0) for item in items]


def _are_labels_of(columns: Columns, at: int, texts: int) -> bool:
    """Whether one column has a number for each text in the lists of another."""
    holds, title = columns.holds[texts], columns.titles[texts]
    if at == texts or not any(map(_numbers, columns.holds[at].cells[:100])):
        return False
    are_candidates = holds.sentence_lists or (holds.listed_texts and names.names_candidates(title))
    if not are_candidates or names.WORDS.fullmatch(columns.keys[texts]):
        return False
    rows = zip(holds.cells[:100], columns.holds[at].cells, strict=False)
    return mostly([len(texts_in(listed)) == len(_numbers(grades)) for listed, grades in rows], 0.9)
