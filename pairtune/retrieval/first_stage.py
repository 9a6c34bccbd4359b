"""Running a `FirstStage`."""

from collections.abc import Sequence

from pairtune.data.run_file import RunFile
from pairtune.data.search import Corpus, FirstStage
from pairtune.data.table import shown
from pairtune.retrieval.bm25 import Bm25Index
from pairtune.retrieval.index import Results, search
from pairtune.utils.errors import PairtuneError


def retrieve(stage: FirstStage, ids: Sequence[str], queries: Sequence[str]) -> list[Results]:
    """Each query's results: none if it shares no word with the corpus, or the run file lacks it."""
    if stage.run:
        return [_listed(stage.run, key, stage.corpus, stage.candidates) for key in ids]
    return search(Bm25Index(queries, stage.corpus.texts), range(len(queries)), stage.candidates)


def _listed(run: RunFile, query_id: str, corpus: Corpus, count: int) -> Results:
    results = []
    for hit in run.hits.get(query_id, [])[:count]:
        if hit.doc_id not in corpus.places:
            raise PairtuneError(
                f"{run.source}, line {hit.line}: {corpus.source} has no passage with the "
                f"id {shown(hit.doc_id)}. Give the corpus that was searched, with --corpus."
            )
        results.append((corpus.places[hit.doc_id], hit.score))
    return results
