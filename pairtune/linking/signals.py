"""`Signals`: the cheap evidence on whether two records match, as numbers for a linear model."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from pairtune.linking.candidates import nearest_pairs, ranks
from pairtune.linking.columns import ColumnPair, useful_columns
from pairtune.linking.comparisons import (
    Agreement,
    CodeComparison,
    ColumnComparison,
    plain_words,
)
from pairtune.linking.tables import DistinctRecords, Tables
from pairtune.retrieval.embeddings import EmbeddingIndex
from pairtune.retrieval.index import Index
from pairtune.retrieval.trigrams import TextIndex
from pairtune.utils.blocks import in_blocks
from pairtune.utils.console import Progress

GENERAL = {
    "bias": "always 1",
    "trigrams": "the whole records' cosine over trigrams",
    "words": "the same over words",
    "meaning": "how far the embeddings' cosine is above that of a usual paraphrase",
    "agreement": "the columns' mean similarity, weighted by their distinctness",
    "evidence": "how many rare values agree",
    "ample_evidence": "the same, past what a family or a firm's branches would share",
    "disagreement": "how many distinctive columns differ",
    "rival_words": "how unlike the most unlike column of rare words is",
    "rival_values": "a column of short whole numbers that differ",
    "shared_code": "a rare code that both have",
    "rival_codes": "a rare code in each that the other lacks",
    "rival_numbers": "a short number in each text that the other lacks",
    "least_lead": "the pair's lead on each record's next best; the smaller of the two",
    "most_lead": "the larger of the two",
    "gap": "the widest fall in similarity among a record's neighbours, at or below this pair",
    "crowding": "how near the records' other neighbours are",
}
"""The signals that any table has. Three for each pair of columns follow them."""
_PER_COLUMN = ("cosine", "edit", "equal")
_NEIGHBOURS = 10
_FROM_THE_RIGHT = 3
"""The candidates of each record of the second table."""
_USUAL_PARAPHRASE = 0.88
_BLOCK_PAIRS = 20_000


def signal_names(columns: int) -> list[str]:
    """The names of what `Signals.of` gives, where this many pairs of columns are compared."""
    return [*GENERAL, *(f"{name}_{at + 1}" for at in range(columns) for name in _PER_COLUMN)]


class Signals:
    """Finds the candidates of some tables, and measures any pair of their records."""

    def __init__(
        self,
        tables: Tables,
        columns: Sequence[ColumnPair],
        count: int,
        vectors: tuple[np.ndarray, np.ndarray] | None = None,
        may_differ: Collection[int] = (),
    ) -> None:
        """`count` is each record's candidates. `vectors` are the two tables' embeddings.

        `may_differ` has the places of the columns in which a difference says nothing.
        """
        self.tables, self._vectors = tables, vectors
        # Both tables' records lie in one list, where the second's start at this place.
        self._offset = 0 if tables.single else len(tables.left)
        # Where every column may differ, nothing would be left to go by.
        muted = may_differ if len(may_differ) < len(columns) else ()
        self.columns = [
            ColumnComparison(column, column.cells(tables), may_differ=at in muted)
            for at, column in enumerate(columns)
        ]

        counted = [comparison for comparison in self.columns if not comparison.may_differ]
        words = [comparison.words() for comparison in counted]
        prose = [each for each, c in zip(words, counted, strict=True) if not c.holds_numbers]
        unpaired = self._unpaired_words(columns)
        texts = _joined([*words, unpaired])
        self._codes = CodeComparison(_joined([*prose, unpaired]), texts)
        left = texts[: len(tables.left)]
        right = left if tables.single else texts[len(left) :]
        self._trigrams = TextIndex.of_trigrams(left, right)
        self._words = TextIndex.of_words(left, right)
        self.candidates = self._search(count)
        """(pairs, 2), sorted."""

    def of(self, pairs: np.ndarray, differing: ColumnComparison | None = None) -> np.ndarray:
        """(pairs, signals). With `differing`, as they would be if that column did not agree."""
        width = len(GENERAL) + len(_PER_COLUMN) * len(self.columns)
        signals = np.empty((len(pairs), width), np.float16)
        with Progress("Comparing", len(pairs), unit="pair") as progress:
            for rows in in_blocks(len(pairs), _BLOCK_PAIRS):
                block = slice(rows.start, rows.stop)
                signals[block] = self._measure(pairs[block], differing)
                progress.advance(len(rows))
        return signals

    def agreement(self, column: ColumnComparison, pairs: np.ndarray) -> Agreement:
        """How the pairs agree in one column."""
        return column.compare(pairs[:, 0], pairs[:, 1] + self._offset)

    def _measure(self, pairs: np.ndarray, differing: ColumnComparison | None) -> np.ndarray:
        """The signals of one block of pairs."""
        left, right = pairs[:, 0], pairs[:, 1] + self._offset
        agreements = [column.compare(left, right) for column in self.columns]
        if differing:
            at = self.columns.index(differing)
            agreements[at] = agreements[at].as_if_different()
        trigrams = self._trigrams.scores(pairs[:, 0], pairs[:, 1])
        words = self._words.scores(pairs[:, 0], pairs[:, 1])
        codes = self._codes.compare(left, right)
        general = {
            "bias": np.ones(len(pairs)),
            "trigrams": trigrams,
            "words": words,
            "meaning": self._meaning(pairs),
            **self._over_all_columns(agreements),
            **dict(zip(("shared_code", "rival_codes", "rival_numbers"), codes, strict=True)),
            **self._among_neighbours(left, right, (trigrams + words) / 2),
        }
        signals = [general[name] for name in GENERAL]
        for each in agreements:
            # They are centred, so that a missing value, which is 0, says nothing.
            own = (each.cosine - 0.5, each.edit - 0.6, (each.edit == 1) * each.rarity)
            signals += [np.where(each.present, signal, 0) for signal in own]
        return np.column_stack(signals)

    def _meaning(self, pairs: np.ndarray) -> np.ndarray:
        if self._vectors is None:
            return np.zeros(len(pairs))
        left, right = self._vectors
        cosines = np.einsum("ij,ij->i", left[pairs[:, 0]], right[pairs[:, 1]], dtype=np.float32)
        return 5 * (cosines - _USUAL_PARAPHRASE)

    def _over_all_columns(self, agreements: list[Agreement]) -> dict[str, np.ndarray]:
        """Sums grow by their logarithm, since columns such as city and postcode say one thing."""
        every = Agreement(*(np.column_stack(parts) for parts in zip(*agreements, strict=True)))
        weights = every.present * np.array([column.distinctness for column in self.columns])
        for_match = np.clip(2 * every.similarity - 1, 0, 1) * every.rarity * every.present
        against = np.clip(1 - 2 * every.similarity, 0, 1) * weights
        is_text = np.array([not column.holds_numbers for column in self.columns])
        return {
            "agreement": ((every.similarity * weights).sum(1) + 0.25) / (weights.sum(1) + 0.5),
            "evidence": np.log1p(for_match.sum(axis=1)),
            "ample_evidence": np.clip(for_match.sum(axis=1) - 3, 0, 3),
            "disagreement": np.log1p(against.sum(axis=1)),
            "rival_words": (against * weights * is_text).max(axis=1),
            "rival_values": (every.conflict * weights).max(axis=1),
        }

    def _among_neighbours(
        self, left: np.ndarray, right: np.ndarray, similarity: np.ndarray
    ) -> dict[str, np.ndarray]:
        """How each pair stands among its two records' nearest neighbours."""
        leads, gaps, crowding = [], [], []
        for records in (left, right):
            nearest = self._neighbours[records]
            not_nearer = nearest <= similarity[:, None] + 1e-5
            leads.append(similarity - np.where(not_nearer[:, 0], nearest[:, 1], nearest[:, 0]))
            gaps.append((-np.diff(nearest) * not_nearer[:, :-1]).max(axis=1))
            crowding.append(nearest[:, -3])
        return {
            "least_lead": np.tanh(5 * np.minimum(*leads)),
            "most_lead": np.tanh(5 * np.maximum(*leads)),
            "gap": np.tanh(5 * np.maximum(*gaps)),
            "crowding": np.mean(crowding, axis=0),
        }

    def _search(self, count: int) -> np.ndarray:
        """The candidates. It also notes how similar each record's nearest neighbours are."""
        tables, depth = self.tables, max(count, _NEIGHBOURS)
        sizes = len(tables.left), len(tables.right)
        spelling = TextIndex.of_both(self._trigrams, self._words)
        forth = nearest_pairs(self._indexes(spelling, False), *sizes, depth, tables.single)
        searched, candidates = [forth], [forth[ranks(forth) < count]]
        if not tables.single:
            spelling = spelling.reversed()
            back = nearest_pairs(self._indexes(spelling, True), *sizes[::-1], _NEIGHBOURS, False)
            searched.append(back[:, ::-1])
            candidates.append(back[ranks(back) < min(count, _FROM_THE_RIGHT), ::-1])
        del spelling  # It is a copy of both indexes.

        self._neighbours = np.zeros((self._offset + sizes[1], _NEIGHBOURS), np.float32)
        for side, pairs in enumerate(searched):
            places = pairs + [0, self._offset]
            cosines = self._trigrams.scores(*pairs.T) + self._words.scores(*pairs.T)
            rank = ranks(pairs[:, side : side + 1])
            kept = rank < _NEIGHBOURS
            self._neighbours[places[kept, side], rank[kept]] = cosines[kept] / 2
        self._neighbours = -np.sort(-self._neighbours)
        return tables.distinct(np.concatenate(candidates))

    def _indexes(self, spelling: Index, reverse: bool) -> list[Index]:
        """For looking the first table's records up in the second, or the other way round."""
        indexes = [spelling]
        if self._vectors is not None:
            indexes.append(EmbeddingIndex(*(self._vectors[::-1] if reverse else self._vectors)))
        return indexes

    def _unpaired_words(self, columns: Sequence[ColumnPair]) -> list[str]:
        """Each record's other columns, less the words that the other table never uses.

        So a surname counts towards a full name, while a column of notes does not dilute it.
        """
        left, right = self.tables.left, self.tables.right
        if self.tables.single:
            return [""] * len(left)

        def kept(table: DistinctRecords, paired: set[str], other: DistinctRecords) -> list[str]:
            names = [name for name in useful_columns(table) if name not in paired]
            if not names:
                return [""] * len(table)
            known = {word for words in _words_of(other, useful_columns(other)) for word in words}
            return [" ".join(w for w in words if w in known) for words in _words_of(table, names)]

        return kept(left, {c.a for c in columns}, right) + kept(right, {c.b for c in columns}, left)


def _words_of(table: DistinctRecords, names: list[str]) -> Iterator[list[str]]:
    """Each record's words in these columns."""
    for text in _joined([table.column(name) for name in names]):
        yield plain_words(text).split()


def _joined(columns: list[list[str]]) -> list[str]:
    """Each record's cells as one text: the shortest first, whatever the order of the columns."""
    records = zip(*columns, strict=True)
    return [" ".join(sorted(sorted(filter(None, cells)), key=len)) for cells in records]
