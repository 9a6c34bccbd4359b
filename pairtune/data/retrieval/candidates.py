"""From judgements to what a reranker meets: each query beside its first stage's results."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pairtune.data.ledger import Ledger
from pairtune.data.mining import Barred, text_key
from pairtune.data.pairs import Pairs, Splits, join
from pairtune.data.retrieval.corpus import Corpus
from pairtune.data.retrieval.first_stage import FirstStage, Results
from pairtune.data.retrieval.judgements import Grades, leave_out
from pairtune.utils.errors import PairtuneError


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
    judged = {name: pairs.labelled() for name, pairs in splits.items() if any(pairs.labels)}
    every = join(list(judged.values()))
    grades, ledger = Grades.of([every]), Ledger()
    barred = Barred(every, grades.relevant)
    listed: dict[str, Any] = {}
    for name, pairs in judged.items():
        own_stage = stage
        if name == "train" and not stage.corpus.source:  # No passage of dev or test is trained on.
            own_stage = replace(stage, corpus=Corpus.of_texts("", pairs.text_b or ()))
        listed[name] = _Lister(pairs, own_stage, grades, barred, name == "train").lists(ledger)
    source = stage.corpus.source or "the data's own"
    note = (
        f"First stage: {stage.name} gives each query {min(stage.candidates, len(stage.corpus))} "
        f"candidates, out of {len(stage.corpus):,} passages ({source}). Those that are not judged "
        "count as wrong. To change that: --candidates, --run_file, --corpus"
    )
    return replace(
        splits,
        notes=[*splits.notes, note],
        warnings=[*splits.warnings, *ledger.warnings],
        unused=[*splits.unused, *ledger.unused()],
        first_stage=replace(stage),  # A copy has no index, which is of no more use.
        **listed,
    )


class _Lister:
    """Makes the lists of one split."""

    def __init__(
        self, pairs: Pairs, stage: FirstStage, grades: Grades, barred: Barred, trains: bool
    ) -> None:
        self.pairs, self.stage, self.grades, self.barred = pairs, stage, grades, barred
        self.texts, self.ids = pairs.text_b or [], pairs.id_b or [""] * len(pairs)
        self.trains = trains

    def lists(self, ledger: Ledger) -> Pairs:
        """The rows of all queries, each from its best result to those that were missed."""
        pairs, by_query = self.pairs, defaultdict[int, list[int]](list)
        for row, query in enumerate(pairs.groups.tolist()):
            by_query[query].append(row)
        firsts = [rows[0] for rows in by_query.values()]
        ids = pairs.queries or pairs.text_a
        results = self.stage.search([ids[at] for at in firsts], [pairs.text_a[at] for at in firsts])
        unknown = np.array([at for at, found in zip(firsts, results, strict=True) if not found])
        if len(unknown) == len(firsts):
            raise PairtuneError(
                f"{self.stage.name} has no results for any query of {pairs.source}, such as "
                f"{ids[0]!r}. It must cover the queries of every split."
            )
        leave_out(pairs, unknown, f"with no results in {self.stage.name}", ledger)
        rows = [
            candidate
            for judgements, found in zip(by_query.values(), results, strict=True)
            if found
            for candidate in self._list(judgements, found)
        ]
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
        return any(self.barred.allowed(query, iter([text])))
