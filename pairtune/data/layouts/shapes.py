"""Tables that are not one pair to a row: triples, nested fields, and a word in each row."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pairtune.data import names as known
from pairtune.data.columns import Columns, Request
from pairtune.data.formats.header import Body, padded
from pairtune.data.names import name_key, name_words
from pairtune.data.profile import Profile, mostly, profiles
from pairtune.data.table import ABSENT, Row, as_list, cell_text, is_nested
from pairtune.data.tags import are_span_tags

_POSITIVE = re.compile(r"(pos|positives?|chosen)( \d+| (text|passage|ctx|doc|document)s?)?|sent1")
_NEGATIVE = re.compile(
    r"(hard )?(negs?|negatives?|rejected)( ?\d+| (text|passage|ctx|doc|document)s?)?"
)
_SENTENCE = re.compile(r"\b(sent|sentence|satz|utterance|utt|seq|sequence|line|tweet)(id)?\b")
_DOCUMENT = re.compile(r"\b(doc|document|file|article|paragraph)(id)?\b")
_DEEPEST, _MOST_FIELDS = 5, 1000

Convert = Callable[[Iterable[Row]], Iterator[Row]]


@dataclass(frozen=True)
class Reshaped:
    """A table in the shape from which its columns are chosen."""

    body: Body
    """With the new shape's names and sample. It has no rows of its own."""
    convert: Convert
    """Turns the file's rows into rows of the new shape."""
    shown_width: int
    """How many of the new columns are given back to the user."""


def _reshape(body: Body, names: list[str], convert: Convert, shown_width: int) -> Reshaped:
    sample = list(convert((line, padded(cells, body.width)) for line, cells in body.sample))
    return Reshaped(Body(names, len(names), sample, iter(()), body.ledger), convert, shown_width)


def triples(body: Body, request: Request) -> Reshaped | None:
    """A row for each positive and each negative of a query, if the table has columns of both."""
    names, options = body.names or [], request.options
    words = [name_words(name) for name in names]
    right = [at for at, name in enumerate(words) if _POSITIVE.fullmatch(name)]
    wrong = [at for at, name in enumerate(words) if _NEGATIVE.fullmatch(name)]
    if not (right and wrong):
        return None
    trained_on = request.schema.text_b.names if request.schema.text_b else []
    is_flagged = options.single_text or options.text_b_column or options.label_column
    if is_flagged or {"label", "text b"} & set(words) or set(trained_on) & set(names):
        return None
    holds = profiles([cells for _, cells in body.sample], body.width)
    kept = [at for at in range(body.width) if at not in right + wrong]
    are_scores = any(holds[at].numeric or holds[at].label_words for at in right + wrong)
    if are_scores or not any(holds[at].values and not holds[at].numeric for at in kept):
        return None

    def convert(rows: Iterable[Row]) -> Iterator[Row]:
        for line, cells in rows:
            query = [cells[at] for at in kept]
            for at in right + wrong:
                for text in _candidates(cells[at]):
                    yield line, [*query, text, "1" if at in right else "0"]

    new_names = [*(names[at] for at in kept), "text_b", "label"]
    return _reshape(body, new_names, convert, len(new_names))


def _candidates(cell: Any) -> list[Any]:
    """The texts in a cell of positives or negatives, which may hold one, a list, or none."""
    items = as_list(cell)
    items = [cell] if items is None else items
    items = [item.get("text", item) if isinstance(item, dict) else item for item in items]
    return [item for item in items if cell_text(item)]


def nested(body: Body, request: Request) -> Reshaped | None:
    """The table with one more column for each nested field, such as labels.label or texts.0."""
    found: dict[tuple, None] = {}
    for _, cells in body.sample:
        for at, cell in enumerate(cells[: body.width]):
            if isinstance(cell, dict | list):
                found |= dict.fromkeys(_paths(cell, (at,)))
    own = body.names or []
    fields = {path: ".".join(map(str, [own[path[0]], *path[1:]])) for path in found if own}
    # The first items of a list that is longer elsewhere are not all of it, so no guess takes them.
    told = " ".join([*map(str, request.options.given().values()), *request.schema.names()])
    paths = [
        path
        for path, name in fields.items()
        if len(path) > 1 and (path[:-1] not in found or isinstance(path[-1], str) or name in told)
    ][:_MOST_FIELDS]
    if not paths:
        return None
    names = own + [fields[path] for path in paths]

    def convert(rows: Iterable[Row]) -> Iterator[Row]:
        return ((line, cells + [_field(cells, path) for path in paths]) for line, cells in rows)

    shape = _reshape(body, names, convert, body.width)
    # A field answers to its own name too, where no other column has that name.
    short = [name_key(name) for name in own + [str(path[-1]) for path in paths]]
    shape.body.keys = [
        key if short.count(key) == 1 else name_key(name)
        for key, name in zip(short, names, strict=True)
    ]
    shape.body.consumed = {path[0] for path in paths if path[:1] not in found}
    return shape


def _paths(cell: Any, path: tuple) -> Iterator[tuple]:
    """The ways down to the fields of a cell. A list of one or two texts or records has fields."""
    is_pair = isinstance(cell, list) and len(cell) <= 2 and not {int, float} & set(map(type, cell))
    if len(path) < _DEEPEST and isinstance(cell, dict):
        for key, inner in cell.items():
            yield from _paths(inner, (*path, key))
    elif len(path) < _DEEPEST and is_pair:
        for at, inner in enumerate(cell):
            yield from _paths(inner, (*path, at))
    elif len(path) > 1 or is_nested(cell):
        yield path


def _field(cell: Any, path: tuple) -> Any:
    for key in path:
        try:
            cell = cell[key] if is_nested(cell) else ABSENT
        except (LookupError, TypeError):
            return ABSENT
    return cell


def word_rows(body: Body, columns: Columns) -> tuple[Reshaped, int] | None:
    """A row for each sentence, if the table has a word in each row; and the words' column.

    Each cell of a sentence is then a list, with an item for each of its words.
    """
    request, holds = columns.request, columns.holds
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
    shape = _reshape(body, names, convert, body.width)
    shape.body.consumed = set() if marker is None else {marker}
    return shape, words


def _has_tagging_names(columns: Columns) -> bool:
    """Whether the names say sentence, word and tag, as they do where tags are parts of speech."""
    has_sentence = any(_SENTENCE.search(name_words(title)) for title in columns.titles)
    has_word = any(key in ("word", "words", "token", "tokens", "form") for key in columns.keys)
    has_tag = any(re.fullmatch(r"u?pos|.*tags?", key) for key in columns.keys)
    return has_sentence and has_word and has_tag


def _sentence_column(columns: Columns, tags: list[int]) -> int | None:
    """The column that says which sentence a word is in: by its id, or by counting the words."""
    found = []
    for at in range(columns.width):
        holds, is_named = columns.holds[at], _SENTENCE.search(name_words(columns.titles[at]))
        runs = [value for value, _ in groupby(filter(None, holds.texts))]
        # An id comes back in the next document at the soonest, while tags come back all the time.
        are_ids = len(set(runs)) == len(runs) or bool(is_named and holds.numeric)
        if at in tags or not runs or not holds.texts[0]:
            continue
        if are_ids and 1.5 * len(runs) <= len(holds.texts) and (len(runs) > 1 or is_named):
            found.append((2 if is_named else 0, len(runs), at))
        elif _counts_words(holds):
            found.append((1, 0, at))
    return max(found)[2] if found else None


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

    def merit(at: int) -> tuple[bool, bool, int]:
        is_named = bool(known.WORDS.fullmatch(columns.keys[at])) or columns.keys[at] == "form"
        return at in told_columns[:1], is_named, len(set(columns.holds[at].values))

    def holds_words(at: int) -> bool:
        holds = columns.holds[at]
        return not holds.numeric and mostly([" " not in value for value in holds.values], 0.8)

    found = [at for at in range(columns.width) if at not in taken and holds_words(at)]
    return max(found, key=merit, default=None)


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
