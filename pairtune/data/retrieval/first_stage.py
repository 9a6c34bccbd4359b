"""The `FirstStage`: the search whose best results a reranker puts in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import xxhash

from pairtune.data.retrieval.bm25 import Bm25
from pairtune.data.retrieval.corpus import Corpus
from pairtune.data.retrieval.run_file import RunFile
from pairtune.data.table import shown
from pairtune.utils.errors import PairtuneError

USUAL_CANDIDATES = 20

Results = list[tuple[int, float]]
"""For one query, the places in the corpus of its candidates and their scores, from the best."""

_SEARCHED: dict[str, list[Results]] = {}
"""A command may read a run's data several times, and a large corpus takes minutes to index."""
_MOST_SEARCHES_KEPT = 6


@dataclass(frozen=True, eq=False)
class FirstStage:
    """BM25 over a corpus, or the user's own results."""

    corpus: Corpus
    candidates: int
    """How many results each query gets."""
    run: RunFile | None = None

    @property
    def name(self) -> str:
        return self.run.source if self.run else "BM25"

    def search(self, ids: Sequence[str], queries: Sequence[str]) -> list[Results]:
        """Each query's results. One that the run file lacks has none."""
        if self.run:
            return [self._listed(self.run, key) for key in ids]
        digest = xxhash.xxh3_128(f"{self.candidates} {len(queries)}".encode())
        for text in (*queries, *self.corpus.texts):
            digest.update(text.encode("utf-8", "surrogatepass") + b"\0")
        key = digest.hexdigest()
        if key not in _SEARCHED:
            if len(_SEARCHED) == _MOST_SEARCHES_KEPT:
                _SEARCHED.clear()
            _SEARCHED[key] = list(self._index.search(queries, self.candidates))
        return _SEARCHED[key]

    @cached_property
    def _index(self) -> Bm25:
        return Bm25(self.corpus.texts)

    def _listed(self, run: RunFile, query_id: str) -> Results:
        results = []
        for hit in run.hits.get(query_id, [])[: self.candidates]:
            if hit.doc_id not in self.corpus.places:
                raise PairtuneError(
                    f"{run.source}, line {hit.line}: {self.corpus.source} has no passage with the "
                    f"id {shown(hit.doc_id)}. Give the corpus that was searched, with --corpus."
                )
            results.append((self.corpus.places[hit.doc_id], hit.score))
        return results
