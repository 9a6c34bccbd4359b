"""Pairs that are given as ids, whose texts are in other tables: DeepMatcher's, BEIR's or TREC's.

A column could hold ids if a table has its values. Small whole numbers are in almost any id column,
so that is not enough: what names say rules readings out, and if two remain the user is asked.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

from pairtune.data import folder, names
from pairtune.data.columns import Columns
from pairtune.data.labels import GUESSED
from pairtune.data.layouts.base import Layout
from pairtune.data.lookup import GIVES_THE_ANSWER, Lookup, Neighbour, Neighbours, text_fields
from pairtune.data.record_table import RecordTable
from pairtune.data.schema import TEXTS
from pairtune.utils.errors import PairtuneError

_MOST_COLUMNS = 30
_NO_IDS = re.compile(
    rf"{GIVES_THE_ANSWER.pattern}|(.* )?(year|count|len|length|rank|position|price|age|fold)"
)
"""Names of numbers that point to no record, though a table's ids may well include them."""


@dataclass(frozen=True)
class IdLink:
    """One text's column of ids, and the table's column in which they are looked up."""

    side: int
    column: int
    neighbour: Neighbour
    id_at: int | None
    """None for the table's row numbers."""
    is_found: bool
    """Whether the table has nearly all of the ids."""


_Links = tuple[IdLink, ...]
"""One reading of the table: a link for each text that is not in the table itself."""


def recognise(columns: Columns, neighbours: Neighbours) -> Layout | None:
    """The table's layout, if it has ids whose texts are in other tables."""
    return _Linker(columns, neighbours).layout()


def are_judgements(layout: Layout) -> bool:
    """Whether the rows say which documents answer which queries, as BEIR's qrels do."""
    columns, lookups = layout.columns, layout.lookups
    if not lookups or columns.request.kind != GUESSED or not columns.roles["text_b"]:
        return False
    first, second = (lookups[role].table if role in lookups else None for role in TEXTS)
    label = columns.at("label")
    grades = [0.0] if label is None else columns.holds[label].numbers
    if first is second or not grades or not all(grade.is_integer() for grade in grades):
        return False
    query = columns.roles["text_a"][0]
    has_query_ids = columns.keys[query] in names.QUERY_IDS and names.names_search(
        columns.titles[query]
    )
    if has_query_ids or (first and folder.holds_queries(first.file_name)):
        return True
    return bool(first and second) and columns.holds[query].repeats and len(set(grades)) > 2


def _is_trec(columns: Columns) -> bool:
    """Whether the rows are TREC's judgements: a query's id, a constant, a document's, a grade."""
    if columns.names or columns.width != 4:
        return False
    return columns.holds[1].keys in ({"0"}, {"q0"}) and columns.holds[3].numeric


class _Linker:
    """Finds the columns of ids in a table of pairs, and the tables that they point into."""

    def __init__(self, columns: Columns, neighbours: Neighbours) -> None:
        self.columns, self.options, self.neighbours = columns, columns.options, neighbours
        self.stored = [getattr(columns.known, role) for role in TEXTS]
        self.is_same_data = columns.request.schema_of != "model"
        had_ids = self.is_same_data and any(role and role.key for role in self.stored)
        self.is_told = had_ids or any(neighbours.flagged)
        self.prose = [
            at
            for at, holds in enumerate(columns.holds)
            if (columns.could_be_text(at) and holds.prose) or columns.is_text_in_parts(at)
            if not names.names_bookkeeping(columns.titles[at])
        ]

    def layout(self) -> Layout | None:
        """The one reading that remains, or None if there is none."""
        if not self.is_told and self._has_its_own_texts():
            return None
        choices = product(self._links(0), self._links(1))
        readings = list(filter(self._is_whole, (tuple(filter(None, both)) for both in choices)))
        if not readings:
            self._refuse_idle_table()
            return None
        links, *rivals = self._narrowed(readings)
        if rivals:
            raise self._rival_readings([links, *rivals])

        columns = self.columns
        lookups = {TEXTS[link.side]: self._lookup(link) for link in links}
        for link in links:
            columns.give(TEXTS[link.side], [link.column], "name" if columns.names else "content")
        if _is_trec(columns) and not self.options.label_column:
            columns.give("label", [3], "name")
        return Layout(columns, lookups=lookups)

    def _has_its_own_texts(self) -> bool:
        """Whether the table plainly needs no other, which spares opening any."""
        if self.is_same_data and self.stored[0]:
            return True
        has_one_text = any(self.columns.keys[at] in names.SINGLE for at in self.prose)
        is_single = has_one_text or self.options.single_text or self.options.pair_separator
        return len(self.prose) >= (1 if is_single else 2)

    # The links that could be

    def _links(self, side: int) -> list[IdLink | None]:
        """Every link that this side could have, and None if its text could be in the table."""
        if side == 1 and self.options.single_text:
            return [None]
        links: list[IdLink | None] = []
        if candidates := self._id_candidates(side):
            for neighbour in self.neighbours.of_side(side):
                links += self._links_into(neighbour, side, candidates)
        return links if self.neighbours.flagged[side] else [*links, None]

    def _id_candidates(self, side: int) -> list[int]:
        """The column that a flag, the schema or TREC's format names; else all that could be ids."""
        columns, stored = self.columns, self.stored[side]
        flag = getattr(self.options, f"{TEXTS[side]}_column")
        if named := columns.find(flag, f"--{TEXTS[side]}_column") if flag else []:
            is_text = columns.holds[named[0]].prose and not self.neighbours.flagged[side]
            return [] if is_text else named[:1]
        if stored and stored.key:
            if stored.key.name and (named := columns.named(stored.key.name)):
                return named[:1]
            if not (stored.key.name or columns.names) and columns.known.width == columns.width:
                return [stored.key.position - 1]
        if _is_trec(columns):
            return [2 * side]
        return list(filter(self._could_hold_ids, range(columns.width)))[:_MOST_COLUMNS]

    def _could_hold_ids(self, at: int) -> bool:
        holds = self.columns.holds[at]
        is_other = self._is_label(at) or holds.prose
        return bool(holds.values) and (names.names_id(self.columns.titles[at]) or not is_other)

    def _is_label(self, at: int) -> bool:
        columns, flag = self.columns, self.options.label_column
        if flag and at in columns.find(flag, "--label_column"):
            return True
        # Beside a label, "target" is the counterpart of "source".
        is_a_side = columns.keys[at] == "target" and sum(map(names.names_label, columns.titles)) > 1
        return names.names_label(columns.titles[at]) and not is_a_side

    def _links_into(
        self, neighbour: Neighbour, side: int, candidates: list[int]
    ) -> Iterator[IdLink]:
        """A link for each candidate that could point into this table."""
        table = self.neighbours.table(neighbour)
        known_ids = {at: set(table.ids(at)) for at in self.neighbours.id_columns(neighbour, side)}
        for column in candidates if known_ids else ():
            holds, title = self.columns.holds[column], self.columns.titles[column]
            values = set(holds.texts) - {""}
            shares = {at: _share_found(values, ids) for at, ids in known_ids.items()}
            id_at = self._id_column(shares, table, side, title)
            link = IdLink(side, column, neighbour, id_at, is_found=shares[id_at] >= 0.9)

            is_its_table = self._table_is_named(link)
            if holds.numeric and _NO_IDS.fullmatch(names.name_words(title)) and not is_its_table:
                continue
            # Words that a glossary has are still words.
            are_ids = holds.codes or holds.numeric or id_at in table.id_candidates
            has_them = link.is_found and (are_ids or names.names_id(title))
            # Where the names leave no doubt, an id that is missing is an error to report.
            should_have_them = self._column_is_named(link) or (are_ids and shares[id_at] >= 0.5)
            if neighbour.is_flagged or has_them or (is_its_table and should_have_them):
                yield link

    def _id_column(
        self, shares: dict[int | None, float], table: RecordTable, side: int, title: str
    ) -> int | None:
        """The column that has most of the ids. Of equals: training's, a namesake, the first."""
        stored, marked = self.stored[side], names.side_of(title)
        best = [at for at in shares if shares[at] == max(shares.values())]
        for name in (stored and stored.table_id, title, marked and marked.field):
            for at in table.columns.named(name) if name else ():
                if at in best:
                    return at
        return best[0]

    def _is_whole(self, links: _Links) -> bool:
        """Whether these links, with the table's own texts, make up what a row needs."""
        columns, holds = self.columns, self.columns.holds
        linked = {link.column for link in links}
        if not links or len(linked) < len(links):
            return False
        own = [at for at in range(columns.width) if at not in linked and columns.could_be_text(at)]
        own = [at for at in own if not (holds[at].codes or self._is_label(at))]
        varied = [at for at in own if not holds[at].classes or columns.keys[at] in names.HALVES]
        if not self.is_told and sum(not columns.is_aside(at) for at in varied) > 1:
            return False
        if len(links) == 2:
            # Beside a text of the table's own, numbers need more than to be in some id column.
            return not self.prose or all(map(self._is_beyond_chance, links))
        (link,) = links
        is_named = self._column_is_named(link) or link.neighbour.is_flagged
        if self.options.single_text:
            return is_named or not holds[link.column].numeric
        is_row_id = columns.keys[link.column] in names.ROW_IDS
        return bool(own) and (is_named or not (holds[link.column].numeric or is_row_id))

    def _is_beyond_chance(self, link: IdLink) -> bool:
        has_name = self._column_is_named(link) and (
            self._table_is_named(link) or self._is_marked(link)
        )
        return has_name or link.neighbour.is_flagged or not self.columns.holds[link.column].numeric

    # What speaks for a link

    def _narrowed(self, readings: list[_Links]) -> list[_Links]:
        """The readings that each sign in turn leaves, from the surest sign down."""
        signs: list[Callable[[IdLink], bool]] = [
            self._column_is_named,
            self._holds_more_than_answers,
            self._has_found_codes,
            self._is_marked,
            self._table_is_named,
            lambda link: link.is_found,
            self._holds_more_than_grades,
            self._is_stored_table,
        ]
        for sign in signs:
            most = max(sum(map(sign, links)) for links in readings)
            readings = [links for links in readings if sum(map(sign, links)) == most]
        # test_stances.csv goes with test_bodies.csv, and not with old_test_bodies.csv.
        nearest = min(map(self._name_difference, readings))
        readings = [links for links in readings if self._name_difference(links) == nearest]
        return list(filter(_is_in_order, readings)) or readings

    def _column_is_named(self, link: IdLink) -> bool:
        """Whether the column is named like the ids of something else than the row."""
        at = link.column
        return (
            names.names_id(self.columns.titles[at]) and self.columns.keys[at] not in names.ROW_IDS
        )

    def _holds_more_than_answers(self, link: IdLink) -> bool:
        """Whether the column has more than 0 and 1, and does not just number the rows."""
        holds = self.columns.holds[link.column]
        is_index = link.column == 0 and holds.counts_rows and self.columns.width > 3
        return self._column_is_named(link) or not (holds.keys <= {"0", "1"} or is_index)

    def _holds_more_than_grades(self, link: IdLink) -> bool:
        return self._column_is_named(link) or not self.columns.holds[link.column].usual_labels

    def _has_found_codes(self, link: IdLink) -> bool:
        """Whether the table has ids such as a17, which no chance would give it."""
        return link.is_found and not self.columns.holds[link.column].numeric

    def _is_marked(self, link: IdLink) -> bool:
        """Whether the column's name says this side, as left_id, id2 and query_id do."""
        if marked := names.side_of(self.columns.titles[link.column]):
            return marked.side == link.side
        return link.side == 0 and self.columns.keys[link.column] in names.QUERY_IDS

    def _table_is_named(self, link: IdLink) -> bool:
        """Whether the file's name says this side, or what the column does: bodies for body_id."""
        stem = re.sub(r"\bid\b|[\d ]", "", names.name_words(self.columns.titles[link.column]))
        is_namesake = len(stem) > 2 and stem.rstrip("y") in names.name_key(link.neighbour.name)
        return is_namesake or link.neighbour.side == link.side

    def _is_stored_table(self, link: IdLink) -> bool:
        stored = self.stored[link.side]
        return bool(stored and stored.table == link.neighbour.name)

    def _name_difference(self, links: _Links) -> int:
        own = self.neighbours.path.name if self.neighbours.path else ""
        return max(len(folder.name_difference(own, link.neighbour.name)) for link in links)

    # The result

    def _lookup(self, link: IdLink) -> Lookup:
        """A link's texts: from the columns that a flag names, or training read, or else all."""
        table, flag = self.neighbours.table(link.neighbour), f"--{TEXTS[link.side]}_column"
        wanted, stored = getattr(self.options, flag[2:]), self.stored[link.side]
        if wanted and not self.columns.find(wanted, flag):
            fields = table.flagged(wanted, flag)
        else:
            is_record = stored and (stored.key or len(stored.columns) > 1)
            fields = table.recalled_fields(stored, flag) if is_record else []
        fields = fields or text_fields(table, link.id_at)
        return Lookup(table, link.id_at, fields, self.columns.known.cells_as_written)

    def _refuse_idle_table(self) -> None:
        columns = self.columns
        for role, table in zip(TEXTS, self.neighbours.flagged, strict=True):
            if table:
                raise PairtuneError(
                    f"{columns.source}: nothing says which column holds the ids of {table}. It "
                    f"has {columns.listed(range(columns.width))}. Name it with --{role}_column."
                )

    def _rival_readings(self, readings: list[_Links]) -> PairtuneError:
        choices = [
            " ".join(
                f"--{TEXTS[link.side]}_column {self.columns.as_flag(link.column)} "
                f"--table_{'ab'[link.side]} {link.neighbour.source}"
                for link in links
            )
            for links in readings[:4]
        ]
        return PairtuneError(
            f"{self.columns.source} holds ids that can be looked up in more than one way. Choose "
            f"with {', or '.join(choices)}."
        )


def _is_in_order(links: _Links) -> bool:
    """Whether the first text's ids come first. A lone column of ids is the second text."""
    return links[0].column < links[1].column if len(links) == 2 else links[0].side == 1


def _share_found(values: set[str], ids: set[str]) -> float:
    found = sum(value in ids or value.removesuffix(".0") in ids for value in values)
    return found / max(len(values), 1)
