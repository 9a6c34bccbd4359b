"""A table with a word and its tag in each row."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

from pairtune.data import names as known
from pairtune.data.columns import Columns
from pairtune.data.layouts import word_lists
from pairtune.data.layouts.base import Layout, columns_of, reshaped_body, sample_rows
from pairtune.data.names import name_words
from pairtune.data.profile import Profile, mostly
from pairtune.data.table import Row, cell_text
from pairtune.data.tags import are_span_tags

_SENTENCE = re.compile(r"\b(sent|sentence|satz|utterance|utt|seq|sequence|line|tweet)(id)?\b")
_DOCUMENT = re.compile(r"\b(doc|document|file|article|paragraph)(id)?\b")


def recognise(columns: Columns) -> Layout | None:
    """The table's layout, if it has a word in each row.

    It is reshaped to a row for each sentence, whose cells are lists with an item for each word.
    """
    request, holds, body = columns.request, columns.holds, columns.body
    if not word_lists.may_be_tagged(columns):
        return None
    if any(each.nested for each in holds) or columns.options.text_b_column:
        return None
    tags = [at for at in range(body.width) if are_span_tags(holds[at].values)]
    is_wanted = request.kind.per_word or request.schema.per_word
    if not is_wanted and not tags and not _has_tagging_names(columns):
        return None
    marker = _sentence_column(columns, tags)
    words = _word_column(columns, [*tags, marker])
    if words is None:
        return None
    starts = _sentence_starts(columns, marker)
    lines = [line for line, _ in body.sample]
    if marker is None and lines[-1] - lines[0] < len(lines):
        return None

    def convert(rows: Iterable[Row]) -> Iterator[Row]:
        for _, group in groupby(starts(rows), key=lambda numbered: numbered[0]):
            sentence = [row for _, row in group]
            for line, _ in sentence[1:]:
                body.ledger.use(line)
            cells: list[Any] = [
                [cell_text(word[at]) for _, word in sentence] for at in range(body.width)
            ]
            if marker is not None:
                cells[marker] = sentence[0][1][marker]
            yield sentence[0][0], cells

    names = body.names or [f"column_{at + 1}" for at in range(body.width)]
    sentences = reshaped_body(columns, names, convert(sample_rows(columns)))
    sentences.consumed = set() if marker is None else {marker}
    tagged = columns_of(sentences, columns)
    if not word_lists.TagFinder(tagged, words).give_roles():
        return None
    parted_by = tagged.listed(sorted(tagged.consumed)) or "empty rows"
    tagged.notes.append(f"Each row is a word. The sentences are told apart by {parted_by}.")
    return Layout(tagged, convert=convert, per_word=True, keeps_rows=False)


def _has_tagging_names(columns: Columns) -> bool:
    """Whether the names say sentence, word and tag, as they do where tags are parts of speech."""
    has_sentence = any(_SENTENCE.search(name_words(title)) for title in columns.titles)
    has_word = any(key in ("word", "words", "token", "tokens", "form") for key in columns.keys)
    has_tag = any(re.fullmatch(r"u?pos|.*tags?", key) for key in columns.keys)
    return has_sentence and has_word and has_tag


def _sentence_column(columns: Columns, tags: list[int]) -> int | None:
    """The column that says which sentence a word is in: by its id, or by counting the words."""
    named, counters, others = (list[tuple[int, int]]() for _ in range(3))
    for at in range(columns.width):
        holds, is_named = columns.holds[at], _SENTENCE.search(name_words(columns.titles[at]))
        runs = [value for value, _ in groupby(filter(None, holds.texts))]
        # An id comes back in the next document at the soonest, while tags come back all the time.
        are_ids = len(set(runs)) == len(runs) or bool(is_named and holds.numeric)
        if at in tags or not runs or not holds.texts[0]:
            continue
        if are_ids and 1.5 * len(runs) <= len(holds.texts) and (len(runs) > 1 or is_named):
            (named if is_named else others).append((len(runs), at))
        elif _counts_words(holds):
            counters.append((0, at))
    # Of a document's id and a sentence's, the sentence's changes more often.
    return max(named or counters or others, default=(0, None))[1]


def _counts_words(holds: Profile) -> bool:
    """Whether the numbers go up by one, and start again and again from 0 or 1."""
    numbers = holds.numbers if holds.numeric else []
    if not numbers or numbers[0] not in (0, 1) or numbers.count(numbers[0]) < 2:
        return False
    steps = zip(numbers, numbers[1:], strict=False)
    return max(numbers) > 2 and all(now in (before + 1, numbers[0]) for before, now in steps)


def _word_column(columns: Columns, taken: list[int | None]) -> int | None:
    """The column of single words: the flag's, training's, the one so named, or the most varied."""
    recorded = columns.known.text_a.names if columns.known.text_a else []
    told = [columns.options.text_a_column, *recorded]
    told_columns = [at for name in told if name for at in columns.find(name, "--text_a_column")]

    def holds_words(at: int) -> bool:
        holds = columns.holds[at]
        return not holds.numeric and mostly([" " not in value for value in holds.values], 0.8)

    found = [at for at in range(columns.width) if at not in taken and holds_words(at)]
    named = [
        at for at in found if known.WORDS.fullmatch(columns.keys[at]) or columns.keys[at] == "form"
    ]
    found = [at for at in found if at in told_columns[:1]] or named or found
    return max(found, key=lambda at: len(set(columns.holds[at].values)), default=None)


def _sentence_starts(
    columns: Columns, marker: int | None
) -> Callable[[Iterable[Row]], Iterator[tuple[int, Row]]]:
    """A function that gives each row the line on which its sentence starts."""
    counts_words = marker is not None and _counts_words(columns.holds[marker])
    first_count = columns.holds[marker].texts[0] if marker is not None else ""
    documents = [
        at for at, title in enumerate(columns.titles) if _DOCUMENT.search(name_words(title))
    ]

    def numbered(rows: Iterable[Row]) -> Iterator[tuple[int, Row]]:
        start, last_line, current = 0, -1, dict[int, str]()
        for line, cells in rows:
            if marker is None:
                is_new = line > last_line + 1  # An empty row parts the sentences.
            elif counts_words:
                is_new = cell_text(cells[marker]) == first_count
            else:
                # An id may be written only beside the first word of its sentence.
                ids = {at: text for at in (marker, *documents) if (text := cell_text(cells[at]))}
                is_new = not ids.items() <= current.items()
                current |= ids
            start, last_line = line if is_new else start, line
            yield start, (line, cells)

    return numbered
