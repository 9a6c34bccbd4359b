"""What the exports of labelling tools share: items, people's answers, and the vote among them.

A tool's layout turns each row into an `Item`. This module makes a plain table of the items, with a
column for each field and for each question.
"""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pairtune.data.columns import Columns
from pairtune.data.formats.header import padded
from pairtune.data.label_sets import as_label
from pairtune.data.layouts.base import Layout, columns_of, reshaped_body, sample_rows
from pairtune.data.layouts.spans import Bounds, Span, as_spans, word_bounds, word_tags
from pairtune.data.names import name_key, names_bookkeeping
from pairtune.data.profile import Profile, mostly
from pairtune.data.schema import TEXTS
from pairtune.data.table import ABSENT, Row, cell_text, is_nested, parsed
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import count

Answer = frozenset
"""What one person gave for one question: a set of labels, or a set of spans."""


@dataclass
class Item:
    """One thing that people were shown, and what they answered."""

    fields: dict[str, Any]
    answers: list[dict[str, Answer]] = field(default_factory=list)
    """For each person who did not skip it, their answer to each question."""
    key: Hashable = None
    """Where a tool writes a row for each person: equal in all the rows of one item."""
    words: list[Bounds] | None = None
    """The tool's own words, if it has cut the text."""


@dataclass(frozen=True)
class Export:
    """How one tool's export is read."""

    name: str
    """As in "a Label Studio export"."""
    item: Callable[[dict[str, Any]], Item]
    """Reads a row, which is given as its cells by name."""
    aside: Callable[[str], bool] = lambda name: False
    """Whether a field is the tool's own, such as a status or a model's suggestion."""
    paths: Sequence[str] = ()
    """Other ways to name a field or a question, such as "data.{}"."""
    span_field: str | None = None
    """The field in which spans are marked, if it is always the same."""


def as_answer(value: Any) -> Answer | None:
    """A label, a list of labels or a list of spans as an answer; None for anything else."""
    if spans := as_spans(value):
        return Answer(spans)
    labels = value if isinstance(value, list) else [value]
    if any(map(is_nested, labels)):
        return None
    return Answer(filter(None, map(cell_text, labels))) or None


def answered(values: Mapping[str, Any]) -> dict[str, Answer]:
    """One person's answers, from their raw value for each question."""
    return {name: answer for name, value in values.items() if (answer := as_answer(value))}


def has_objects(columns: Columns, name: str) -> bool:
    """Whether the table has a column of this name, with an object in each row."""
    cells = columns.holds[columns.titles.index(name)].cells if name in columns.titles else []
    return mostly([isinstance(parsed(cell), dict) for cell in cells], 1)


def records(columns: Columns) -> list[dict[str, Any]]:
    """The rows that show what an export holds, each as its cells by name.

    To find labels that is all of them, since the first thousand may be yet to be labelled.
    """
    return [_record(columns, cells) for _, cells in _rows(columns)]


def _rows(columns: Columns) -> list[Row]:
    if not columns.request.needs_labels:
        return sample_rows(columns)
    return [(line, padded(cells, columns.width)) for line, cells in columns.body.all_rows()]


def _record(columns: Columns, cells: list[Any]) -> dict[str, Any]:
    named = zip(columns.titles, cells, strict=True)
    return {name: cell for name, cell in named if cell is not ABSENT}


def export_layout(columns: Columns, export: Export) -> Layout:
    """The export as a plain table, whose label is the answer that most people gave."""
    return _ExportTable(columns, export).layout()


class _ExportTable:
    """An export's items as rows: first the fields, and then the questions."""

    def __init__(self, raw: Columns, export: Export) -> None:
        self.raw, self.export, self.options = raw, export, raw.options
        self._parsed = deque((line, self._item(line, cells)) for line, cells in _rows(raw))
        """The items that were read to find the layout, until their rows are converted."""
        self.items = list(self._merged(self._parsed))
        self.fields = list(dict.fromkeys(name for _, item in self.items for name in item.fields))
        self.answers: dict[str, list[Answer]] = {}
        for _, item in self.items:
            for person in item.answers:
                for question, answer in person.items():
                    self.answers.setdefault(question, []).append(answer)
        self.questions = list(self.answers)
        self.rivals = self._label_questions()
        self.label = self.rivals[0] if len(self.rivals) == 1 else None
        self.words_field = self._words_field()

    def _items(self, rows: Iterable[Row]) -> Iterator[tuple[int, Item]]:
        """Each row's item. The rows come in the file's order, but some may have been skipped."""
        known = self._parsed
        for line, cells in rows:
            while known and known[0][0] < line:
                known.popleft()
            is_known = known and known[0][0] == line
            yield known.popleft() if is_known else (line, self._item(line, cells))

    def _merged(self, items: Iterable[tuple[int, Item]]) -> Iterator[tuple[int, Item]]:
        """Each item with its first line. To predict, every row stays an item of its own."""
        if not self.raw.request.needs_labels:
            yield from items
            return
        merged: dict[Hashable, tuple[int, Item]] = {}
        for number, (line, item) in enumerate(items):  # In JSON, two may share a line.
            key = number if item.key is None else (item.key,)
            start, first = merged.setdefault(key, (line, item))
            if first is not item:
                merged[key] = start, replace(first, answers=first.answers + item.answers)
                self.raw.body.ledger.use(line)
        yield from merged.values()

    def _item(self, line: int, cells: list[Any]) -> Item:
        try:
            return self.export.item(_record(self.raw, cells))
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise PairtuneError(
                f"{self.raw.table.where(line)}: the file is {self.export.name}, but this record is "
                "not as the tool writes them. Export it again, or remove the record."
            ) from error

    def _spellings(self, name: str) -> list[str]:
        return [name, *(path.format(name) for path in self.export.paths)]

    def _called(self, wanted: str | None, names: Sequence[str]) -> list[str]:
        """Those of the fields or questions that go by this name."""
        key = name_key(wanted or "")
        return [name for name in names if key in map(name_key, self._spellings(name))]

    def _label_questions(self) -> list[str]:
        """The question that a flag or the schema names, or else all that could give the label."""
        if flag := self.options.label_column:
            at = int(flag) - 1 - len(self.fields) if flag.isdecimal() else -1
            return self.questions[at : at + 1] if at >= 0 else self._called(flag, self.questions)
        stored = self.raw.known.label.names if self.raw.known.label else []
        if len(stored) == 1 and (found := self._called(stored[0], self.questions)):
            return found
        return [name for name in self.questions if _are_labels(self.answers[name])]

    def _words_field(self) -> str | None:
        """The field whose words get a tag each, if the label is spans or the model tags."""
        known, answers = self.raw.known, self.answers.get(self.label or "", [])
        last = known.text_b or known.text_a
        told = [self.options.text_b_column, *(last.names if last and known.per_word else ())]
        named = [name for wanted in told if wanted for name in self._called(wanted, self.fields)]
        if not any(isinstance(each, Span) for answer in answers for each in answer):
            return named[0] if known.per_word and named and not answers else None
        marked = [
            (span, item.fields)
            for _, item in self.items
            for person in item.answers
            for span in person.get(self.label or "", ())
        ][:200]
        texts = [name for name in self.fields if not self.export.aside(name)]
        fitting = [
            name
            for name in texts
            if mostly([span.fits(_text(fields.get(name))) for span, fields in marked], 0.8)
        ]
        flagged = (
            self._called(self.options.text_a_column, texts) if self.options.single_text else []
        )
        found = named or flagged or self._called(self.export.span_field, texts) or fitting
        if len(found) != 1:
            raise PairtuneError(
                f"{self.raw.source}: the labels are spans, and nothing says which text they mark. "
                f"Name it with --text_b_column: one of {', '.join(found or texts)}."
            )
        return found[0]

    def layout(self) -> Layout:
        """The table, with the roles that the tool's structure settles."""
        titles = [f"{name} (field)" if name in self.answers else name for name in self.fields]
        body = reshaped_body(self.raw, titles + self.questions, map(self._row, self.items))
        for at, name in enumerate(self.fields + self.questions):
            body.aliases |= dict.fromkeys(self._spellings(name)[1:], at)
        columns = columns_of(body, self.raw)
        for at, name in enumerate(self.fields):
            if self.export.aside(name):
                columns.reasons[at] = "the tool's own, and no person's answer"
        for at in range(len(self.fields), body.width):
            columns.reasons[at] = "another question; to learn it: --label_column"
        self._give_label(columns)
        self._give_texts(columns)
        return Layout(
            columns,
            self.export.name,
            convert=lambda rows: map(self._row, self._merged(self._items(rows))),
            per_word=self.words_field is not None,
        )

    def _give_label(self, columns: Columns) -> None:
        places = [len(self.fields) + self.questions.index(name) for name in self.rivals]
        if self.label:
            columns.give("label", places, "name")
            self._note_agreement(columns)
        elif not self.options.label_column:
            columns.give("label", [], "name")
            if places and columns.request.needs_labels:
                columns.ask_for_label(places)

    def _give_texts(self, columns: Columns) -> None:
        """Give the words their role, and read a lone text as one, whatever it is called."""
        texts = [at for at in columns.candidates() if columns.could_be_text(at)]
        texts = [at for at in texts if not names_bookkeeping(columns.titles[at])]
        if self.words_field is not None:
            words = self.fields.index(self.words_field)
            flag, known = self.options.text_a_column, columns.known
            wanted = flag or (
                known.text_a.names[0] if known.text_a and known.text_a.names else None
            )
            prose = [at for at in texts if columns.holds[at].prose]
            first = columns.find(wanted, "--text_a_column") if wanted else prose
            if flag and not first:
                raise columns.no_such_column(flag, "--text_a_column")
            is_pair = len(first) == 1 and first != [words] and not self.options.single_text
            columns.give("text_a", first if is_pair else [words], "name")
            columns.give("text_b", [words] if is_pair else [], "name")
        elif len(texts) == 1 and not columns.has_told_texts:
            for role, places in zip(TEXTS, (texts, []), strict=True):
                columns.give(role, places, "name")

    def _votes(self, item: Item, question: str) -> list[Answer]:
        """Each person's answer. One who marked no span has answered too."""
        if question == self.label and self.words_field is not None:
            marks = (person.get(question, ()) for person in item.answers)
            return [Answer(span._replace(text=None) for span in spans) for spans in marks]
        return [person[question] for person in item.answers if question in person]

    def _row(self, numbered: tuple[int, Item]) -> Row:
        line, item = numbered
        cells = {name: item.fields.get(name, ABSENT) for name in self.fields}
        answers = {name: _majority(self._votes(item, name)) for name in self.questions}
        labels: dict[str, Any] = {name: _as_cell(answer) for name, answer in answers.items()}
        if self.words_field is not None:
            text = _text(cells[self.words_field])
            words = item.words or word_bounds(text)
            cells[self.words_field] = [text[start:end] for start, end in words]
            if self.label and (spans := answers[self.label]) is not None:
                if any(not 0 <= span.start < min(span.end, len(text)) for span in spans):
                    raise PairtuneError(
                        f"{self.raw.table.where(line)}: a span lies outside its text, which has "
                        f"{count(len(text), 'character')}. Export it again, unedited."
                    )
                labels[self.label] = word_tags(words, sorted(spans))
        return line, [*cells.values(), *labels.values()]

    def _note_agreement(self, columns: Columns) -> None:
        """Say how often people agreed, since no model will agree with them much more often."""
        every = (self._votes(item, self.label or "") for _, item in self.items)
        several = [votes for votes in every if len(votes) > 1]
        if not several or not columns.request.needs_labels:
            return
        couples = sum(len(votes) * (len(votes) - 1) for votes in several)
        alike = sum(same * (same - 1) for votes in several for same in Counter(votes).values())
        ties = sum(_majority(votes) is None for votes in several)
        columns.notes.append(
            f"{columns.source}: several people answered {count(len(several), 'row')}, and any two "
            f"agreed {alike / couples:.0%} of the time, which bounds what a model can reach. The "
            f"majority is the label; {count(ties, 'tie')} left without one."
        )


def _text(cell: Any) -> str:
    """A text as it was shown, since offsets count the spaces at its start too."""
    return cell if isinstance(cell, str) else cell_text(cell)


def _are_labels(answers: list[Answer]) -> bool:
    """Whether these are labels or spans, and neither free text nor an order of all the options."""
    labels = [[each] for answer in answers[:1000] for each in answer if isinstance(each, str)]
    holds = Profile(labels, 0)
    is_free_text = holds.prose and len(holds.keys) > len(labels) / 2
    is_an_order = len(answers) > 1 and len(answers[0]) > 1 and len(set(answers)) == 1
    return not (is_free_text or (labels and is_an_order))


def _majority(votes: list[Answer]) -> Answer | None:
    """The answer that most people gave; None for a tie, or if nobody answered."""
    top = Counter(votes).most_common(2)
    is_tie = len(top) == 2 and top[0][1] == top[1][1]
    return top[0][0] if top and not is_tie else None


def _as_cell(answer: Answer | None) -> str:
    if answer is None:
        return ""
    labels = sorted(each.label if isinstance(each, Span) else each for each in answer)
    return labels[0] if len(labels) == 1 else as_label(labels)
