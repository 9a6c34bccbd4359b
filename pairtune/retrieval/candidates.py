"""From judgements to what a reranker meets: each query beside its first stage's results."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pairtune.data.ledger import Ledger
from pairtune.data.pairs import Pairs, Splits, join
from pairtune.data.search import Corpus, FirstStage
from pairtune.data.vocabulary import text_key
from pairtune.retrieval.first_stage import retrieve
from pairtune.retrieval.index import Results
from pairtune.retrieval.judgements import Grades, leave_out
from pairtune.retrieval.miner import Miner
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import excerpt

_Query = tuple[list[int], Results]
"""The rows that judge a query, and its results."""


class _Candidate(NamedTuple):
    """One row of a query's list."""

    judgement: int
    """The row that judges it, or else its query's first."""
    doc_id: str
    text: str
    label: str | None
    score: float


def with_candidates(splits: Splits, stage: FirstStage) -> Splits:
    """Each labelled split, with a row for each result and for each relevant passage that it missed.

    A result that nobody judged is labelled as wrong.
    """
    judged = splits.labelled()
    every = join(list(judged.values()))
    grades, ledger = Grades.of([every]), Ledger()
    miner, stages = Miner(every, grades.relevant), dict.fromkeys(judged, stage)
    if "train" in judged and not stage.corpus.source:  # No passage of dev or test is trained on.
        stages["train"] = replace(stage, corpus=Corpus.of_texts("", judged["train"].text_b or ()))
    results = _search_once(judged, stages)
    listed: dict[str, Any] = {
        name: _Lister(pairs, stages[name], grades, miner, name == "train").lists(
            results[name], ledger
        )
        for name, pairs in judged.items()
    }
    source = stage.corpus.source or "the data's own"
    most = min(stage.candidates, len(stage.corpus))
    note = (
        f"First stage: {stage.name} gives each query up to {most} candidates, out of "
        f"{len(stage.corpus):,} passages ({source}). Those that are not judged count as wrong. "
        "To change that: --candidates, --run_file, --corpus"
    )
    return replace(
        splits,
        notes=[*splits.notes, note],
        warnings=[*splits.warnings, *ledger.warnings],
        unused=[*splits.unused, *ledger.unused()],
        **listed,
    )


def _search_once(
    judged: dict[str, Pairs], stages: dict[str, FirstStage]
) -> dict[str, list[Results]]:
    """Each split's results, query by query. A large corpus takes minutes to index."""
    results: dict[str, list[Results]] = {}
    for stage in dict.fromkeys(stages.values()):
        asked = {
            name: pairs.take([rows[0] for rows in _rows_by_query(pairs)])
            for name, pairs in judged.items()
            if stages[name] is stage
        }
        ids = [key for queries in asked.values() for key in queries.queries or queries.text_a]
        found = iter(
            retrieve(stage, ids, [text for each in asked.values() for text in each.text_a])
        )
        results |= {name: list(islice(found, len(queries))) for name, queries in asked.items()}
    return results


def _rows_by_query(pairs: Pairs) -> list[list[int]]:
    by_query: dict[int, list[int]] = defaultdict(list)
    for row, query in enumerate(pairs.groups.tolist()):
        by_query[query].append(row)
    return list(by_query.values())


class _Lister:
    """Makes the lists of one split."""

    def __init__(
        self, pairs: Pairs, stage: FirstStage, grades: Grades, miner: Miner, trains: bool
    ) -> None:
        self.pairs, self.stage, self.grades, self.miner = pairs, stage, grades, miner
        self.texts, self.ids = pairs.text_b or [], pairs.id_b or [""] * len(pairs)
        self.trains = trains

    def lists(self, results: list[Results], ledger: Ledger) -> Pairs:
        """The rows of all queries, each from its best result to those that were missed."""
        pairs, queries = self.pairs, list(zip(_rows_by_query(self.pairs), results, strict=True))
        if self.stage.run:
            queries = self._covered_by_the_run(queries, ledger)
        elif self.trains or not any(results):
            queries = [(rows, self._filled_up(rows[0], found)) for rows, found in queries]
        if not any(results):
            ledger.warnings.append(
                f"No query of {pairs.source}, such as {excerpt(pairs.text_a[0], 60)!r}, shares a "
                "word with any passage, so BM25 misses every answer. Give the results of a better "
                "search with --run_file."
            )
        rows = [row for judgements, found in queries for row in self._list(judgements, found)]
        return replace(
            pairs.take([row.judgement for row in rows]),
            text_b=[row.text for row in rows],
            id_b=[row.doc_id for row in rows] if self.stage.corpus.source else None,
            labels=[row.label for row in rows],
            first_stage=[row.score for row in rows],
            row_keys=None,
            origin=(),
            places=None,
        )

    def _covered_by_the_run(self, queries: list[_Query], ledger: Ledger) -> list[_Query]:
        """A query that a run file lacks was not searched for, so it is left out and named."""
        pairs, lacking = self.pairs, np.array([rows[0] for rows, found in queries if not found])
        if len(lacking) == len(queries):
            raise PairtuneError(
                f"{self.stage.name} has no results for any query of {pairs.source}, such as "
                f"{(pairs.queries or pairs.text_a)[0]!r}. It must cover the queries of every split."
            )
        leave_out(pairs, lacking, f"with no results in {self.stage.name}", ledger)
        return [(rows, found) for rows, found in queries if found]

    def _filled_up(self, row: int, found: Results) -> Results:
        """The results, and then wrong passages up to the full number, for want of better ones."""
        places, stage = [place for place, _ in found], self.stage
        more = self.miner.fill_up(
            self.pairs.text_a[row], stage.corpus.texts, places, stage.candidates
        )
        return [*found, *((place, 0.0) for place in more)]

    def _list(self, judgements: list[int], results: Results) -> Iterator[_Candidate]:
        """One query's rows."""
        pairs, corpus, first = self.pairs, self.stage.corpus, judgements[0]
        ids = self.ids
        judged = {self._identity(ids[row], self.texts[row]): row for row in judgements}
        seen = set()
        for place, score in results:
            doc_id, text = corpus.ids[place], corpus.texts[place]
            identity = self._identity(doc_id, text)
            if identity in seen:
                continue
            seen.add(identity)
            if identity in judged:
                row = judged.pop(identity)
                yield _Candidate(row, doc_id, text, pairs.labels[row], score)
            elif self._may_be_wrong(pairs.text_a[first], text):
                yield _Candidate(first, doc_id, text, self.grades.wrong, score)
        for row in judged.values():
            if pairs.labels[row] in self.grades.relevant:
                yield _Candidate(row, ids[row], self.texts[row], pairs.labels[row], -math.inf)

    def _identity(self, doc_id: str, text: str) -> Hashable:
        """What a judgement knows a passage by."""
        return doc_id if self.pairs.id_b else text_key(text)

    def _may_be_wrong(self, query: str, text: str) -> bool:
        """A copy of a relevant passage is not learnt as wrong, though trec_eval scores it so."""
        if self.pairs.id_b and not self.trains:
            return text_key(text) != text_key(query)
        return self.miner.allows(query, text)
