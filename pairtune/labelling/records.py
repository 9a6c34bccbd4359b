"""The `RecordAsker`: it asks whether two records are the same thing."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import numpy as np
import xxhash

from pairtune.data.records import Records
from pairtune.labelling.answer_file import Line
from pairtune.labelling.asker import AnswersByKey, Entry, Field, Fit
from pairtune.linking import answers as linking
from pairtune.linking.answer_lines import AnswerColumns, AnswerLine, PairFinder, warn_of_lost
from pairtune.linking.clusters import Clusters
from pairtune.linking.matcher import Matcher
from pairtune.linking.questions import QuestionTable, choose_questions
from pairtune.linking.references import contents_of
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import count

_QUEUE = 400


class RecordAsker:
    """An `Asker` for one table or two. A key is the numbers of two rows, as in "12 40"."""

    title, unit = "Are these the same thing?", "links"
    classes = {"1": "Yes, the same", "0": "No, different"}
    key_columns = ["id_a", "id_b"]

    def __init__(self, matcher: Matcher, command: str) -> None:
        """`command` is the `match` or `dedupe` that reads these tables, less its --labels."""
        if not len(matcher.candidates):
            raise PairtuneError("There is no pair of records to ask about. Check the tables.")
        self._matcher, self._command = matcher, command
        self._left, self._right = matcher.tables.left, matcher.tables.right
        self._table = QuestionTable(matcher.tables, matcher.columns)
        self._finder = PairFinder(self._left.rows, self._right.rows)
        self._has_read = False
        self.subject = " ".join(_digest(each.rows) for each in (self._left, self._right))
        self.columns = self._table.header
        self.sides: tuple[str, ...] = (self._left.rows.source, self._right.rows.source)
        if matcher.tables.single:
            self.sides = ("One row", "Another row")

    def read(self, lines: Sequence[Line]) -> list[Entry]:
        if not lines:
            return []
        layout = AnswerColumns.of(list(lines[0].cells))
        assert layout, "The file has the key columns."
        cells = [list(line.cells.values()) for line in lines]
        found = self._finder.read(layout, cells, [line.where for line in lines])
        if not self._has_read:
            warn_of_lost(found)
        self._has_read = True
        return [self._entry(line, each) for line, each in zip(lines, found, strict=True)]

    def _entry(self, line: Line, found: AnswerLine) -> Entry:
        """The line's ids and cells are brought up to date, so that all lines quote one table."""
        if found.rows is None:
            return Entry(None, None, line.cells)
        label = None if found.is_match is None else str(int(found.is_match))
        fresh = zip(self.columns, self._table.row(*found.rows), strict=True)
        cells = line.cells | {name: cell for name, cell in fresh if cell is not None}
        return Entry(self._key(*found.rows), label, cells)

    def row(self, key: str) -> list[str]:
        return [cell or "" for cell in self._table.row(*_rows(key))]

    def fields(self, key: str) -> list[Field]:
        (a, b), left, right = _rows(key), self._left.rows, self._right.rows
        couples = [(column.a, column.b) for column in self._matcher.columns]
        paired_a, paired_b = {name for name, _ in couples}, {name for _, name in couples}
        for name in dict.fromkeys([*left.fields, *right.fields]):
            own_a = name if name in left.fields and name not in paired_a else ""
            own_b = name if name in right.fields and name not in paired_b else ""
            if own_a or own_b:
                couples.append((own_a, own_b))
        fields = []
        for name_a, name_b in couples:
            texts = name_a and left.fields[name_a][a], name_b and right.fields[name_b][b]
            if any(texts):
                name = " / ".join(dict.fromkeys(filter(None, (name_a, name_b))))
                fields.append(Field(name, texts))
        return fields

    def check(self, answers: AnswersByKey) -> None:
        if answers:
            self._by_row(answers).check()

    def fit(self, answers: AnswersByKey) -> Fit:
        matcher, by_row = self._matcher, self._by_row(answers)
        matcher.learn(by_row)
        links = matcher.clusters() if matcher.tables.single else matcher.matches()
        linked = links.are_linked(matcher.candidates)
        if isinstance(links, Clusters):
            clusters, rows = len(np.unique(links.home)), int(self._left.copies.sum())
            summary = f"{count(rows - clusters, 'row')} of {rows:,} would be duplicates."
        else:
            summary = f"There would be {len(links):,} matches."
        if found := matcher.estimate(links):
            summary += "".join(
                f" {name.capitalize()} is between {ends[0]:.0%} and {ends[1]:.0%}."
                for name in ("precision", "recall")
                if (ends := found.get(f"{name}_interval"))
            )
        asked = choose_questions(
            matcher.scores, matcher.labelled, matcher.draw, _QUEUE, len(answers)
        )
        first_a, first_b = self._left.first_rows, self._right.first_rows
        rows_asked = [(first_a[a], first_b[b]) for a, b in asked.tolist()]
        settled = _settled(by_row) if matcher.tables.single else set()
        queue = [self._key(a, b) for a, b in rows_asked if (a, b) not in settled]
        return Fit(queue, linked, int(linked.sum()), summary)

    def next_commands(self, path: str) -> list[str]:
        output = "clusters.csv" if self._matcher.tables.single else "matches.csv"
        return [f"{self._command} --labels {shlex.quote(path)} --output {output}"]

    def _key(self, a: int, b: int) -> str:
        return f"{b} {a}" if self._matcher.tables.single and b < a else f"{a} {b}"

    def _by_row(self, answers: AnswersByKey) -> linking.Answers:
        pairs = [
            linking.Answer(*_rows(key), answer.label == "1", answer.where)
            for key, answer in answers.items()
        ]
        return linking.Answers(self._left.rows, self._right.rows, pairs)


def _digest(table: Records) -> str:
    """A hash that changes with any of a table's cells, and with the order of its rows."""
    return xxhash.xxh3_64_hexdigest(contents_of([table.ids, *table.fields.values()]).tobytes())


def _rows(key: str) -> tuple[int, int]:
    a, _, b = key.partition(" ")
    if not (a.isdecimal() and b.isdecimal()):
        raise LookupError(key)
    return int(a), int(b)


def _settled(answers: linking.Answers) -> set[tuple[int, int]]:
    """The pairs of rows whose answer follows from others: A is B, and B is or is not C."""
    group_of, members = answers.groups()[0], defaultdict(list)
    for row, group in group_of.items():
        members[group].append(row)
    settled: set[tuple[int, int]] = set()
    for one, other in {(group_of[each.a], group_of[each.b]) for each in answers.pairs}:
        settled.update(product(members[one], members[other]), product(members[other], members[one]))
    return settled
