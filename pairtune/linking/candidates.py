"""The few pairs that are worth a model's time: those near in spelling or in meaning."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pairtune.config import Running, Scoring
from pairtune.data.language import detect_language
from pairtune.data.nearest import TextIndex, best_of_each, in_blocks
from pairtune.data.pairs import Pairs
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.sequences import Limits
from pairtune.inference.predictor import Predictor
from pairtune.models.model import Model
from pairtune.models.spec import Spec
from pairtune.runs.checkpoint import Checkpoint
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet

_TOKENS = 48
"""A record's start says what it is about. Its details are left to the trigrams."""
_MOST_EXACT = 5000


def choose_embedder(
    name: str | None, predictor: Predictor | None, texts: Sequence[str], running: Running
) -> Predictor | None:

    if name is not None and name.lower() == "none":
        return None
    if name is None and predictor and predictor.spec.encoder == "bi":
        return predictor
    from pairtune.training.start import sentence_encoder

    chosen = name or sentence_encoder(detect_language(Pairs.of(list(texts), None)))
    try:
        embedder = _open_embedder(chosen, running)
    except PairtuneError as error:
        if name:
            raise
        logger.warning(f"Candidates are found by spelling alone, which misses paraphrases. {error}")
        return None
    logger.info(f"Candidates are found by spelling, and by {chosen}. To change that: --embedder")
    return embedder


def _open_embedder(name: str, running: Running) -> Predictor:
    """Any transformers encoder as a mean-pooled bi-encoder, whose head is of no use."""
    with quiet():
        model = Model(Checkpoint.find(name).model)
        model.set_head(Spec(task="regression", labels=(), max_length=_TOKENS, encoder="bi"))
        return Predictor.of([model], replace(Scoring(**vars(running)), packed=True))


def embed(texts: Sequence[str], embedder: Predictor) -> np.ndarray:
    """Unit vectors, in 16 bits."""
    limits, parts = Limits(min(_TOKENS, embedder.spec.max_length)), []
    with Progress("Embedding", len(texts), unit="record") as progress:
        for rows in in_blocks(len(texts)):
            block = Pairs.of(list(texts[rows.start : rows.stop]), None)
            with quiet():
                vectors = embedder.backends[0].vectors(encode(block, embedder.tokenizer, limits))
            parts.append((vectors / np.linalg.norm(vectors, axis=1)[:, None]).astype(np.float16))
            progress.advance(len(rows))
    return np.concatenate(parts)


def find_candidates(
    queries: Sequence[str], pool: Sequence[str], count: int, embedder: Predictor | None
) -> np.ndarray:
    """(pairs, 2): a query's number and a text's of the pool, `count` at most for each query.

    If the two are the same list, no text is its own candidate.
    """
    own, found = queries is pool, [np.empty((0, 2), np.int64)]
    if not (queries and pool) or len(pool) - own <= count:
        every = np.indices((len(queries), len(pool))).reshape(2, -1).T
        return every[every[:, 0] != every[:, 1]] if own else every
    searches: list[TextIndex | _Meanings] = [TextIndex.of_trigrams(queries, pool)]
    if embedder:
        searches.append(_Meanings(queries, pool, embedder))
    with Progress("Finding candidates", len(queries), unit="record") as progress:
        for rows in in_blocks(len(queries)):
            near = np.unique(np.hstack([s.nearest(rows, count + own) for s in searches]), axis=1)
            asked, given = near[:, near[0] != near[1]] if own else near
            merits = np.sum([search.scores(asked, given) for search in searches], axis=0)
            found.append(np.column_stack([asked, given])[best_of_each(asked, merits, count)])
            progress.advance(len(rows))
    return np.concatenate(found)


class _Meanings:
    """Does for embeddings what `TextIndex` does, through an HNSW graph if the pool is large."""

    def __init__(self, queries: Sequence[str], pool: Sequence[str], embedder: Predictor) -> None:
        from usearch.index import Index

        self._pool = embed(pool, embedder)
        self._queries = self._pool if queries is pool else embed(queries, embedder)
        self._index = Index(ndim=self._pool.shape[1], metric="cos", dtype="i8")
        with Progress("Indexing", len(pool), unit="record") as progress:
            for rows in in_blocks(len(pool)):
                # With more threads, the graph would differ from one run to the next.
                self._index.add(np.array(rows), self._pool[rows].astype(np.float32), threads=1)
                progress.advance(len(rows))

    def nearest(self, rows: range, count: int) -> tuple[np.ndarray, np.ndarray]:
        # One query alone would get an answer of another shape.
        asked = np.array([*rows, rows[0]])
        vectors, exact = self._queries[asked].astype(np.float32), len(self._pool) <= _MOST_EXACT
        found: Any = self._index.search(vectors, count, exact=exact)
        real = np.arange(count) < found.counts[:, None]
        return np.repeat(asked, real.sum(axis=1)), found.keys[real].astype(np.int64)

    def scores(self, asked: np.ndarray, given: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", self._queries[asked], self._pool[given], dtype=np.float32)
