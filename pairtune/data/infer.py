"""The one route from a table to its roles: pairs, triples, word labels, nested fields or ids."""

import re
from dataclasses import dataclass, field

from pairtune.data.columns import Columns, Request
from pairtune.data.formats.header import Body
from pairtune.data.guess import ColumnGuesser
from pairtune.data.labels import GUESSED
from pairtune.data.layouts import shapes
from pairtune.data.layouts.shapes import Reshaped
from pairtune.data.layouts.tagged import TagFinder
from pairtune.data.lookup import Link, Linker, Lookup, OpenTables
from pairtune.data.schema import TEXTS
from pairtune.data.table import Source, Table
from pairtune.utils.errors import PairtuneError

_QUERIES = re.compile("quer|topics", re.IGNORECASE)
_QUERY_IDS = ("queryid", "qid", "topicid", "queryno")


@dataclass(frozen=True)
class Layout:
    """How a table's rows become pairs."""

    columns: Columns
    shape: Reshaped | None = None
    """Set where the roles are those of a reshaped table."""
    lookups: dict[str, Lookup] = field(default_factory=dict)
    """For each text that is given as an id, the table that has it."""
    per_word: bool = False
    ranking: bool = False
    """Whether the table's shape says that its rows compete within a query."""
    keeps_rows: bool = True
    """Whether each row of the table gives one pair."""


class LayoutFinder:
    """Tries the layouts in turn, from the most telling to the plainest."""

    guesser = ColumnGuesser
    tag_finder = TagFinder
    linker = Linker

    def __init__(
        self, source: Source, table: Table, body: Body, request: Request, tables: OpenTables
    ) -> None:
        self.source, self.table, self.body = source, table, body
        self.request, self.tables = request, tables
        known = request.schema
        self.may_be_tagged = known.per_word or not known.text_a

    def find(self) -> Layout:
        """The first layout that the table has. The last one raises if it has none."""
        return self.triples() or self.word_rows() or self.word_lists() or self.pairs()

    def _columns(self, shape: Reshaped | None = None) -> Columns:
        return Columns(self.table, shape.body if shape else self.body, self.request)

    def triples(self) -> Layout | None:
        """A query with its positives and its negatives in each row."""
        shape = shapes.triples(self.body, self.request)
        if shape is None:
            return None
        if not shape.body.sample:
            raise PairtuneError(
                f"{self.table.source} has no positives and no negatives. Fill them in."
            )
        columns = self._columns(shape)
        columns.known = columns.known.but(ranking=True)
        columns.notes.append(
            "Each query is paired with its positives (label 1) and its negatives (label 0). To "
            "read the columns as they are: --text_b_column"
        )
        return Layout(self.guesser(columns).choose(), shape, ranking=True, keeps_rows=False)

    def word_rows(self) -> Layout | None:
        """A word and its tag in each row."""
        found = shapes.word_rows(self.body, self._columns()) if self.may_be_tagged else None
        if found is None:
            return None
        shape, words = found
        columns = self._columns(shape)
        if not self.tag_finder(columns, words).give_roles():
            return None
        marker = columns.listed(sorted(columns.consumed)) or "empty rows"
        columns.notes.append(f"Each row is a word. The sentences are told apart by {marker}.")
        return Layout(self.guesser(columns).choose(), shape, per_word=True, keeps_rows=False)

    def word_lists(self) -> Layout | None:
        """A list of words and a list of tags in each row."""
        if not self.may_be_tagged:
            return None
        columns = self._columns()
        if not self.tag_finder(columns, self.table.words_column).give_roles():
            return None
        return Layout(self.guesser(columns).choose(), per_word=True)

    def pairs(self) -> Layout:
        """Two texts in each row, or ids that stand for them."""
        options, known = self.request.options, self.request.schema
        had_ids = any(role.key for role in known.roles().values())
        expects_ids = had_ids and self.request.schema_of != "model"
        if (options.table_a or options.table_b or expects_ids) and (linked := self.linked()):
            return linked
        try:
            plain = self.texts()
        except PairtuneError:
            if linked := self.linked():
                return linked
            raise
        return self.linked_in_place_of(plain) or plain

    def texts(self) -> Layout:
        """The texts are in the table: in its own columns, or else in nested fields."""
        plain, refusal = None, None
        try:
            plain = self._guessed(None)
        except PairtuneError as error:
            refusal = error
        wants_fields = any("." in name for name in self.request.schema.names())
        if plain and plain.columns.roles["label"] and _is_flat(plain.columns) and not wants_fields:
            return plain
        if shape := shapes.nested(self.body, self.request):
            try:
                flat = self._guessed(shape)
                if not plain or wants_fields or not flat.columns.is_guessed:
                    return flat
            except PairtuneError as error:
                refusal = error
        if plain is None:
            assert refusal is not None
            raise refusal
        return plain

    def _guessed(self, shape: Reshaped | None) -> Layout:
        guesser = self.guesser(self._columns(shape))
        return Layout(guesser.choose(), shape, ranking=guesser.implies_ranking())

    def linked(self) -> Layout | None:
        """The table has ids, whose texts are in other tables."""
        linker = self.linker(self._columns(), self.source, self.tables)
        links = linker.find()
        return self._looked_up(linker, links) if links else None

    def linked_in_place_of(self, plain: Layout) -> Layout | None:
        """Ids such as a17 pass for texts of one word, until a table is found that has them."""
        columns, holds = plain.columns, plain.columns.holds
        texts = columns.text_columns()
        is_settled = self.request.schema_of != "model" and self.request.schema.text_a
        doubtful = {at for at in texts if not (holds[at].prose or holds[at].nested)}
        is_a_record = len(texts) > 2
        if is_settled or plain.shape or not doubtful or (is_a_record and doubtful != set(texts)):
            return None
        linker = self.linker(self._columns(), self.source, self.tables)
        links = linker.find()
        linked = {link.column for link in links.values()}
        # Repeated words beside two columns of ids, such as the tables' names, are no texts.
        rest_are_asides = len(links) == 2 and all(holds[at].classes for at in set(texts) - linked)
        has_signs = all(link.is_named for link in links.values())
        has_signs = has_signs and (columns.is_guessed or linked <= doubtful)
        if not (linked >= doubtful or (rest_are_asides and has_signs)):
            return None
        return self._looked_up(linker, links) if self._are_ids(linker, links) else None

    def _are_ids(self, linker: Linker, links: dict[str, Link]) -> bool:
        """Words that a glossary has are still words. An id has a digit, or a table's id column."""
        for role, link in links.items():
            holds, table = linker.columns.holds[link.column], linker.lookup(role, link).table
            if not (holds.codes or holds.numeric or link.id_at in table.id_candidates):
                return False
        return True

    def _looked_up(self, linker: Linker, links: dict[str, Link]) -> Layout:
        columns = linker.columns
        lookups = {role: linker.lookup(role, link) for role, link in links.items()}
        for role, link in links.items():
            columns.give(role, [link.column], "name" if columns.names else "content")
        if _is_trec(columns):
            columns.give("label", [3], "name")
        guesser = self.guesser(columns)
        guesser.choose()
        ranking = guesser.implies_ranking() or self.are_judgements(columns, lookups)
        return Layout(columns, lookups=lookups, ranking=ranking)

    def are_judgements(self, columns: Columns, lookups: dict[str, Lookup]) -> bool:
        """Whether the rows say which documents answer which queries, as BEIR's qrels do."""
        if self.request.kind != GUESSED or not columns.roles["text_b"]:
            return False
        first, second = (lookups[role].table if role in lookups else None for role in TEXTS)
        label = columns.at("label")
        grades = [0.0] if label is None else columns.holds[label].numbers
        if first is second or not grades or not all(grade.is_integer() for grade in grades):
            return False
        query = columns.roles["text_a"][0]
        if columns.keys[query] in _QUERY_IDS or (first and _QUERIES.search(first.file_name)):
            return True
        repeats = len(columns.holds[query].keys) <= len(columns.holds[query].values) / 2
        return bool(first and second) and repeats and len(set(grades)) > 2


def _is_trec(columns: Columns) -> bool:
    """Whether the rows are TREC's judgements: a query's id, a constant, a document's, a grade."""
    has_the_shape = not columns.names and columns.width == 4 and columns.text_columns() == [0, 2]
    return has_the_shape and len(columns.holds[1].keys) == 1 and not columns.options.label_column


def _is_flat(columns: Columns) -> bool:
    """Whether no role has a column whose fields may be what is meant."""
    for role, places in columns.roles.items():
        for holds in (columns.holds[at] for at in places):
            if holds.nested and not (role in TEXTS and holds.listed_texts):
                return False
    return True
