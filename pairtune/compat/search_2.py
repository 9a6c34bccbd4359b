"""A reranker's lists as the runs of format 2 made them. Nothing here may change a row."""

import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from pairtune.compat.mining_2 import Barred, distinct, text_key
from pairtune.data.pairs import Pairs, Splits, join
from pairtune.retrieval.judgements import Grades

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+"
_ENGLISH_WORDS = re.compile(
    r"\b(the|and|that|with|what|how|why|which|who|you|this|from|have|does|can|were|not)\b", re.I
)

_Results = list[tuple[str, str, float]]
"""A query's results from the best, each as its id, its text and its score."""


def with_candidates(splits: Splits, count: int) -> Splits:
    """Each labelled split, with a row for each result and each relevant passage that it missed."""
    stage = splits.first_stage
    assert stage
    splits = _without_leaked_queries(splits)
    judged = {name: pairs.labelled() for name, pairs in splits.items() if any(pairs.labels)}
    every = join(list(judged.values()))
    grades = Grades.of([every])
    barred, listed = Barred(every, grades.relevant), dict[str, Any]()
    for name, pairs in judged.items():
        judgements: dict[int, list[int]] = defaultdict(list)
        for row, query in enumerate(pairs.groups.tolist()):
            judgements[query].append(row)
        queries = pairs.take([rows[0] for rows in judgements.values()])
        if stage.run:
            results = _listed_in_run_file(stage, queries.queries or queries.text_a, count)
        else:
            ids, texts = _corpus(splits, name)
            found = _bm25(tuple(texts), tuple(queries.text_a), count)
            results = [[(ids[at], texts[at], score) for at, score in each] for each in found]
        rows = [
            candidate
            for own_rows, each in zip(judgements.values(), results, strict=True)
            if each
            for candidate in _list(pairs, own_rows, each, grades, barred, name == "train")
        ]
        places, doc_ids, text_b, labels, scores = ([row[at] for row in rows] for at in range(5))
        listed[name] = replace(
            pairs.take(places),
            id_b=doc_ids if stage.corpus.source else None,
            text_b=text_b,
            labels=labels,
            first_stage=scores,
            row_keys=None,
            origin=(),
            places=None,
        )
    return replace(splits, **listed)


def _without_leaked_queries(splits: Splits) -> Splits:
    """A training query was left out if dev's or test's file had it, even with other accents."""
    from_train = [name for name, _ in splits.items() if name == "train" or name in splits.held_out]
    others = [pairs for name, pairs in splits.items() if name not in from_train]
    taken = {text_key(query) for pairs in others for query in pairs.text_a}
    kept: dict[str, Any] = {}
    for name in from_train:
        pairs = getattr(splits, name)
        is_own = [text_key(query) not in taken for query in pairs.text_a]
        kept[name] = pairs if all(is_own) else pairs.take(np.flatnonzero(is_own))
    return replace(splits, **kept)


def _corpus(splits: Splits, name: str) -> tuple[list[str], list[str]]:
    """The ids and texts that were searched. With no file of them, train searched only its own."""
    assert splits.first_stage
    corpus, pairs = splits.first_stage.corpus, getattr(splits, name)
    if corpus.source:
        # A judged passage was added to the corpus only if that lacked it even without accents.
        own = sum(not re.fullmatch(r"added-\d+", key) for key in corpus.ids)
        known = set(map(text_key, corpus.texts[:own])) if own < len(corpus) else set()
        added = [text for text in distinct(corpus.texts[own:]) if text_key(text) not in known]
        return corpus.ids[: own + len(added)], corpus.texts[:own] + added
    texts = distinct(pairs.labelled().text_b if name == "train" else corpus.texts)
    return [""] * len(texts), texts


def _listed_in_run_file(stage: Any, query_ids: Sequence[str], count: int) -> list[_Results]:
    """Ties stayed in the order of the file's lines. Where all of a query's tied, ranks decided."""
    texts, results = dict(zip(stage.corpus.ids, stage.corpus.texts, strict=True)), []
    for query in query_ids:
        hits = sorted(stage.run.hits.get(query, []), key=lambda hit: hit.line)
        scores = [hit.written_score for hit in hits]
        if stage.run.is_by_rank or len(set(scores)) == 1:
            ranks = scores if stage.run.is_by_rank else [0] * len(hits)
            scores = [-(ranks[at] or hit.written_rank or at) for at, hit in enumerate(hits)]
        best = sorted(zip(hits, scores, strict=True), key=lambda each: -each[1])[:count]
        results.append([(hit.doc_id, texts.get(hit.doc_id, ""), score) for hit, score in best])
    return results


def _list(
    pairs: Pairs, rows: list[int], results: _Results, grades: Grades, barred: Barred, trains: bool
) -> Iterator[tuple[Any, ...]]:
    """One query's candidates: each one's row of `pairs`, id, text, label and score."""
    texts, ids, query = pairs.text_b or [], pairs.id_b or [""] * len(pairs), pairs.text_a[rows[0]]

    def identity(doc_id: str, text: str) -> object:
        return doc_id if pairs.id_b else text_key(text)

    def may_be_wrong(text: str) -> bool:
        if pairs.id_b and not trains:
            return text_key(text) != text_key(query)
        return barred.allows(query, text)

    judged, seen = {identity(ids[row], texts[row]): row for row in rows}, set()
    for doc_id, text, score in results:
        key = identity(doc_id, text)
        if key in judged:
            row = judged.pop(key)
            yield row, doc_id, text, pairs.labels[row], score
        elif key not in seen and may_be_wrong(text):
            yield rows[0], doc_id, text, grades.wrong, score
        seen.add(key)
    for row in judged.values():
        if pairs.labels[row] in grades.relevant:
            yield row, ids[row], texts[row], pairs.labels[row], -math.inf


# A command may read a run's three splits several times, and a large corpus takes minutes to index.
@lru_cache(maxsize=3)
def _bm25(
    passages: tuple[str, ...], queries: tuple[str, ...], count: int
) -> list[list[tuple[int, float]]]:
    """For each query, the places and scores of its best passages. Ties went to the earlier one."""
    from Stemmer import Stemmer

    bm25s, count = _import_bm25s(), min(count, len(passages))
    how: dict[str, Any] = {"stopwords": None, "token_pattern": _WORD}
    if _is_english(passages):
        how = {"stopwords": "en", "stemmer": Stemmer("english")}
    words, index = bm25s.tokenize(list(passages), show_progress=False, **how), bm25s.BM25()
    if has_words := any(words.vocab):
        index.index(words, show_progress=False)
    results = []
    for asked in bm25s.tokenize(list(queries), return_ids=False, show_progress=False, **how):
        known = index.get_tokens_ids(list(filter(None, asked))) if has_words else []
        scores = index.get_scores(known) if known else np.zeros(len(passages))
        close = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
        best = close[np.argsort(-scores[close], kind="stable")[:count]]
        results.append(list(zip(best.tolist(), scores[best].tolist(), strict=True)))
    return results


def _import_bm25s() -> Any:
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


def _is_english(passages: Sequence[str]) -> bool:
    """Whether 85% of a sample is plainly English, or at least not plainly anything else."""
    sample = dict.fromkeys(passages[:: max(1, len(passages) // 500)])
    texts = [text[:300].encode(errors="replace").decode() for text in sample]
    plain = [text for text in texts if text.isascii() and _ENGLISH_WORDS.search(text)]
    if len(plain) >= 0.85 * len(texts):
        return True
    import py3langid

    sizes: Counter[bool] = Counter()
    for text in texts:
        likelihoods, size = dict(py3langid.rank(text)), len(text.encode())
        sizes[max(likelihoods.values()) - likelihoods["en"] < 6.0 + 0.4 * size] += size
    return sizes[True] >= 0.85 * sizes.total()
