"""Reading --labels: answers about pairs of rows, or each row's true cluster."""

from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pairtune.data.names import name_key
from pairtune.data.record_table import RecordTable
from pairtune.data.records import Records
from pairtune.data.settings import Reading
from pairtune.data.table import cell_text, shown
from pairtune.linking.answer_lines import AnswerColumns, PairFinder, no_such_id, warn_of_lost
from pairtune.linking.labelled import LabelledPairs
from pairtune.linking.quoted import QuoteFinder
from pairtune.linking.tables import Tables
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet


class Answer(NamedTuple):
    """What the user said of a row of the first table and a row of the second."""

    a: int
    b: int
    is_match: bool
    where: str


@dataclass
class Answers:
    """All that --labels says, by row."""

    left: Records
    right: Records
    pairs: list[Answer] = field(default_factory=list)
    entities: tuple[dict[int, int], dict[int, int]] = field(default_factory=lambda: ({}, {}))
    """For each table, the true cluster of the rows that have one."""

    def read_file(self, path: str) -> None:
        """Add a file of id_a, id_b and label; or, for one table, of id and cluster."""
        with quiet():
            file = RecordTable(path, Reading(header="yes"))
        places = [f"{file.source}, {file.unit} {line}" for line in file.lines]
        keys = [name_key(name) for name in file.names]
        layout = AnswerColumns.of(file.names)
        if layout and layout.label is not None:
            lines = list(zip(*file.cells, strict=True))
            found = PairFinder(self.left, self.right).read(layout, lines, places)
            self.pairs += [
                Answer(*line.rows, line.is_match, line.where)
                for line in found
                if line.rows and line.is_match is not None
            ]
            warn_of_lost(found)
        elif len(keys) == 2 and self.left is self.right and keys != ["ida", "idb"]:
            own = name_key(self.left.id_column or "id")
            at = keys.index(own) if own in keys else 0
            self._add_clusters(file.cells[at], file.cells[1 - at], places)
        else:
            raise PairtuneError(
                f"{file.source}, {file.unit} 1: the columns are {', '.join(file.names[:8])}, but "
                "--labels needs id_a, id_b and label, as --questions writes them. Rename them."
            )

    def read_column(self, name: str) -> None:
        """Add a column of true cluster ids, which both tables have."""
        numbers: dict[str, int] = {}
        for table, entities in zip((self.left, self.right), self.entities, strict=True):
            keys = [name_key(each) for each in table.names]
            if name_key(name) not in keys:
                raise PairtuneError(
                    f"--labels {name} is no file, and no column of {table.source}, which has "
                    f"{', '.join(table.names)}. Check its spelling."
                )
            at = keys.index(name_key(name))
            for row, cells in enumerate(table.rows):
                cluster = cell_text(cells[at])
                if cluster:
                    entities[row] = numbers.setdefault(cluster, len(numbers))

    def check(self) -> None:
        """Refuse answers that contradict each other."""
        single = self.left is self.right
        first: dict[tuple[int, int], Answer] = {}
        for answer in self.pairs:
            earlier = first.setdefault((answer.a, answer.b), answer)
            if earlier.is_match != answer.is_match:
                raise self._contradiction(answer, [earlier.where])
            a, b = self.entities[0].get(answer.a), self.entities[1].get(answer.b)
            if a is not None and b is not None and (a == b) != answer.is_match:
                raise self._contradiction(answer, ["their cluster ids"])
        groups = self.groups()[0] if single else {}
        for answer in self.pairs:
            if single and not answer.is_match and groups[answer.a] == groups[answer.b]:
                raise self._contradiction(answer, self._chain(answer.a, answer.b))
        if not (self.pairs or self.entities[0]):
            logger.warning("--labels has no answers. In its label column, write 1 or 0.")

    def groups(self) -> tuple[dict[int, int], dict[int, int]]:
        """For each table, a number for each labelled row. Rows known to be one thing share it."""
        from scipy.cluster.hierarchy import DisjointSet

        lefts = sorted({*self.entities[0], *(answer.a for answer in self.pairs)})
        rights = sorted({*self.entities[1], *(answer.b for answer in self.pairs)})
        if self.left is not self.right:
            return (
                {row: self.entities[0].get(row, -1 - row) for row in lefts},
                {row: self.entities[1].get(row, -1 - row) for row in rights},
            )
        same = DisjointSet([*lefts, *rights])
        first_of_entity: dict[int, int] = {}
        for row, entity in self.entities[0].items():
            same.merge(row, first_of_entity.setdefault(entity, row))
        for answer in self.pairs:
            if answer.is_match:
                same.merge(answer.a, answer.b)
        groups = {row: same[row] for row in same}
        return groups, groups

    def after(self, earlier: list[Answer]) -> "Answers":
        """These answers together with earlier ones, which they overrule."""

        def pair(answer: Answer) -> tuple[int, ...]:
            return tuple(sorted(answer[:2]) if self.left is self.right else answer[:2])

        answered = set(map(pair, self.pairs))
        kept = [answer for answer in earlier if pair(answer) not in answered]
        return replace(self, pairs=kept + self.pairs)

    def labelled(self, tables: Tables, candidates: np.ndarray) -> LabelledPairs:
        """The answers by record. True clusters label each candidate whose records both have one."""
        left, right = tables.left.record_of, tables.right.record_of
        by_row = [(int(left[a]), int(right[b]), is_match) for a, b, is_match, _ in self.pairs]
        labels = [(a, b, is_match) for a, b, is_match in by_row if a >= 0 and b >= 0]
        if not self.entities[0]:
            return LabelledPairs.of(tables, labels)

        clusters = []
        for table, entities in zip((tables.left, tables.right), self.entities, strict=True):
            # The extra place takes the empty rows, whose record is -1.
            of_record = np.full(len(table) + 1, -1)
            of_record[table.record_of[list(entities)]] = list(entities.values())
            clusters.append(of_record[:-1])
        a, b = clusters[0][candidates[:, 0]], clusters[1][candidates[:, 1]]
        known = (a >= 0) & (b >= 0)
        labels += zip(*candidates[known].T.tolist(), (a == b)[known].tolist(), strict=True)
        if tables.single:
            return replace(LabelledPairs.of(tables, labels), entities=clusters[0])
        members = defaultdict(list)
        for record, cluster in enumerate(clusters[1].tolist()):
            members[cluster].append(record)
        for record in np.flatnonzero(clusters[0] >= 0).tolist():
            labels += [(record, other, True) for other in members[clusters[0][record]]]
        return LabelledPairs.of(tables, labels)

    def _add_clusters(self, ids: list[str], clusters: list[str], places: list[str]) -> None:
        """Add rows' true clusters. `places` has the line that gives each."""
        finder = QuoteFinder(self.left)
        numbers: dict[str, int] = {}
        first = 1 + max(self.entities[0].values(), default=-1)
        for row_id, cluster, where in zip(ids, clusters, places, strict=True):
            row = finder.row_with_id(row_id)
            if row is None:
                raise no_such_id(self.left, row_id, where)
            if not cluster:
                continue
            number = numbers.setdefault(cluster, first + len(numbers))
            if self.entities[0].setdefault(row, number) != number:
                raise PairtuneError(
                    f"{where}: the id {shown(self.left.ids[row])} is already in another cluster. "
                    "Remove one of the two."
                )
            self.entities[1][row] = number

    def _chain(self, start: int, end: int) -> list[str]:
        """The places of the answers that lead from one row to another through matches."""
        steps = defaultdict(list)
        for a, b, is_match, where in self.pairs:
            if is_match:
                steps[a].append((b, where))
                steps[b].append((a, where))
        paths: dict[int, list[str]] = {start: []}
        waiting = deque([start])
        while waiting:
            row = waiting.popleft()
            for other, where in steps[row]:
                if other not in paths:
                    paths[other] = [*paths[row], where]
                    waiting.append(other)
        return paths.get(end, ["their cluster ids"]) or ["their being one row"]

    def _contradiction(self, answer: Answer, others: list[str]) -> PairtuneError:
        a, b = shown(self.left.ids[answer.a]), shown(self.right.ids[answer.b])
        return PairtuneError(
            f"{answer.where}: {a} and {b} are marked as "
            f"{'the same' if answer.is_match else 'different'}, which contradicts "
            f"{' and '.join(others)}. Correct one of these answers, or empty its label."
        )
