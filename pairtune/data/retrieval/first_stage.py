"""The `FirstStage`: the search whose best results a reranker puts in order."""

from collections.abc import Sequence
from dataclasses import dataclass

from pairtune.data.retrieval.bm25 import Bm25Index
from pairtune.data.retrieval.corpus import Corpus
from pairtune.data.retrieval.index import Results, search
from pairtune.data.retrieval.run_file import RunFile
from pairtune.data.table import shown
from pairtune.utils.errors import PairtuneError

USUAL_CANDIDATES = 20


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
        """Each query's results: none if it shares no word with the corpus, or the run lacks it."""
        if self.run:
            return [self._listed(self.run, key) for key in ids]
        return search(Bm25Index(queries, self.corpus.texts), range(len(queries)), self.candidates)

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
