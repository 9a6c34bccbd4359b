"""The search for candidates, where it is exact and where it is approximate."""

import numpy as np
from made_up_records import organisations

from pairtune.linking.candidates import nearest_pairs
from pairtune.retrieval import embeddings, trigrams
from pairtune.retrieval.trigrams import TextIndex


def test_trigrams_find_a_text_despite_a_typo_when_only_the_rarest_are_read(monkeypatch):
    monkeypatch.setattr(trigrams, "_POSTINGS", 60)
    table, _ = organisations(500, copies=[1])
    names = (table["name"] + " " + table["city"]).tolist()
    typed = [name[:3] + name[4:].upper() for name in names]
    pairs = nearest_pairs([TextIndex.of_trigrams(typed, names)], 500, 500, 3, single=False)
    assert (pairs[:, 0] == pairs[:, 1]).sum() == 500
    assert len(pairs) <= 1500


def test_the_graph_of_embeddings_finds_what_an_exact_search_finds(monkeypatch):
    monkeypatch.setattr(embeddings, "_MOST_EXACT", 100)
    random = np.random.default_rng(0)
    vectors = np.repeat(random.normal(size=(200, 32)), 3, axis=0) + random.normal(0, 0.2, (600, 32))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float16)
    index = embeddings.EmbeddingIndex(vectors, vectors)
    texts = [f"text {at}" for at in range(600)]
    indexes = [index, TextIndex.of_trigrams([""] * 600, texts)]
    pairs = nearest_pairs(indexes, 600, 600, 2, single=True)
    assert len(pairs) == 1200
    assert (pairs[:, 0] != pairs[:, 1]).all()
    assert (pairs[:, 0] // 3 == pairs[:, 1] // 3).mean() > 0.99


def test_a_rare_word_finds_a_text_among_so_many_that_every_trigram_is_common(monkeypatch):
    monkeypatch.setattr(trigrams, "_JOINT_POSTINGS", 20)
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcd"), 9)) for _ in range(1500)]
    pool = [f"{first} {second}" for first, second in zip(words[:500], words[500:], strict=False)]
    queries = [f"{first} {other}" for first, other in zip(words[:500], words[1000:], strict=True)]
    index = TextIndex.of_both(
        TextIndex.of_trigrams(queries, pool), TextIndex.of_words(queries, pool)
    )
    pairs = nearest_pairs([index], 500, 500, 3, single=False)
    assert (pairs[:, 0] == pairs[:, 1]).sum() > 490
