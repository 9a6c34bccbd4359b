"""BM25, the usual word search, through the bm25s library."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pairtune.data.language import detect_language
from pairtune.data.pairs import Pairs

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+"


class Bm25:
    """An index of passages. English words are stemmed, and its commonest are left out."""

    def __init__(self, passages: list[str]) -> None:
        self._library, self._size = import_bm25s(), len(passages)
        self._words: dict[str, Any] = {"stopwords": None, "token_pattern": _WORD}
        if detect_language(Pairs.of(passages, None)) == "english":
            from Stemmer import Stemmer

            self._words = {"stopwords": "en", "stemmer": Stemmer("english")}
        words = self._library.tokenize(passages, show_progress=False, **self._words)
        self._index = self._library.BM25()
        self._has_words = any(words.vocab)
        if self._has_words:
            self._index.index(words, show_progress=False)

    def search(self, queries: Sequence[str], count: int) -> Iterator[list[tuple[int, float]]]:
        """For each query, the places and scores of its `count` best passages, from the best."""
        tokenize, count = self._library.tokenize, min(count, self._size)
        for words in tokenize(list(queries), return_ids=False, show_progress=False, **self._words):
            known = self._index.get_tokens_ids(list(filter(None, words))) if self._has_words else []
            scores = self._index.get_scores(known) if known else np.zeros(self._size)
            # Ties go to the earlier passage, so that no version of numpy changes a run's rows.
            close = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
            best = close[np.argsort(-scores[close], kind="stable")[:count]]
            yield list(zip(best.tolist(), scores[best].tolist(), strict=True))


def import_bm25s() -> Any:
    """On import it starts JAX if it can, as on Colab, and JAX takes most of the GPU's memory."""
    hides_jax = "jax" not in sys.modules
    if hides_jax:
        sys.modules["jax"] = None  # type: ignore[assignment]
    try:
        import bm25s
    finally:
        if hides_jax:
            del sys.modules["jax"]
    return bm25s
