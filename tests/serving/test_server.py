"""The routes, and the answers that they give."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from servers import KEY, serving
from tiny import made_up_rows

import pairtune

pytest.importorskip("uvicorn")
KEPT = Path(__file__).parents[1] / "format_1_later"
QUERY = "red green"
TEXTS = ["ship bus", "apple pear plum", "blue black", "lemon truck"]
PAIRS = [row[:2] for row in made_up_rows(6, seed=7)]


@pytest.fixture(scope="module")
def server(trained_run):
    with serving(trained_run, calibrated=True, max_texts=8, max_body_mb=0.2) as running:
        yield running


@pytest.fixture(scope="module")
def model(trained_run):
    return pairtune.load(trained_run, calibrated=True, device="cpu")


@pytest.fixture(scope="module")
def ranked(model):
    return [
        (each["corpus_id"], pytest.approx(each["score"], abs=1e-5))
        for each in model.rank(QUERY, TEXTS)
    ]


def test_scores_equal_predicts(server, model):
    status, answers = server.ask("/predict", {"inputs": PAIRS})
    assert status == 200
    assert [each[0]["label"] for each in answers] == model.predict(PAIRS)
    for answer, chances in zip(answers, model.predict_proba(PAIRS), strict=True):
        assert {each["label"]: each["score"] for each in answer} == pytest.approx(
            dict(zip(model.labels, chances, strict=True)), abs=1e-5
        )
    assert server.ask("/predict", {"inputs": PAIRS[0]})[1][0]["label"] == answers[0][0]["label"]
    assert server.ask("/info")[1]["model_type"]["classifier"]["id2label"] == {"0": "no", "1": "yes"}


def test_coheres_own_clients_rerank(server, ranked):
    cohere = pytest.importorskip("cohere")
    old, new = (kind(KEY, base_url=server.url) for kind in (cohere.Client, cohere.ClientV2))
    documents = [{"text": text} for text in TEXTS]
    first = old.rerank(query=QUERY, documents=documents, top_n=2, return_documents=True).results
    assert [(each.index, each.relevance_score) for each in first] == ranked[:2]
    assert first[0].document.text == "apple pear plum"
    second = new.rerank(model="any", query=QUERY, documents=TEXTS).results
    assert [(each.index, each.relevance_score) for each in second] == ranked
    cut = new.rerank(
        model="any", query=QUERY, documents=["ship apple", "ship bus"], max_tokens_per_doc=1
    ).results
    assert cut[0].relevance_score == pytest.approx(cut[1].relevance_score, abs=1e-5)
    with pytest.raises(cohere.UnauthorizedError):
        cohere.ClientV2("wrong", base_url=server.url).rerank(
            model="x", query=QUERY, documents=TEXTS
        )


@pytest.mark.slow
def test_llama_indexs_tei_client_reranks(server, ranked):
    tei = pytest.importorskip("llama_index.postprocessor.tei_rerank")
    from llama_index.core.schema import NodeWithScore, TextNode

    client = tei.TextEmbeddingInference(top_n=3, base_url=server.url, auth_token=f"Bearer {KEY}")
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in TEXTS]
    found = client.postprocess_nodes(nodes, query_str=QUERY)
    assert [(TEXTS.index(node.text), node.score) for node in found] == ranked[:3]


def test_long_texts_are_cut_as_asked(server):
    def best(**options):
        texts = ["ship " * 200 + "apple " * 200, "apple " * 200 + "ship " * 200]
        return server.ask("/rerank", {"query": QUERY, "texts": texts, **options})

    assert best()[1][0]["index"] == 1
    assert best(truncation_direction="Left")[1][0]["index"] == 0
    assert best(truncate=False)[0] == 422


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/predict", {"inputs": []}, 400, "empty"),
        ("/predict", {"inputs": "one text"}, 422, "takes pairs"),
        ("/predict", {"inputs": [["a", 7]]}, 422, "in place of a text"),
        ("/predict", {"inputs": [["a", "b"]] * 9}, 422, "limit is 8"),
        ("/predict", "{'inputs': 1}", 400, "not JSON"),
        ("/predict", "[" * 100_000, 400, "not JSON"),
        ("/predict", {"inputs": ["a" * 200_000, "b"]}, 413, "--max_body_mb"),
        ("/rerank", {"texts": ["a"]}, 422, "query: Field required"),
        ("/v1/rerank", {"query": "a", "documents": [{"title": "b"}]}, 422, "Document 0"),
        ("/v2/rerank", {"query": "a", "documents": ["b"], "top_n": 0}, 422, "top_n"),
        ("/embed", {}, 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_are_refused_in_the_clients_format(server, path, body, status, message):
    found, answer = server.ask(path, body)
    assert found == status
    assert message in answer["message" if path.startswith("/v") else "error"]


def test_a_body_of_unstated_length_is_limited_too(server):
    assert server.ask("/predict", iter([b" " * 70_000] * 3))[0] == 413


def test_half_an_emoji_is_a_text_like_any_other(server):
    body = {"query": "\ud83d", "texts": ["apple \ud83d"], "return_text": True}
    assert server.ask("/rerank", body)[1][0]["text"] == "apple \ud83d"


def test_the_other_routes_of_tei(server):
    for path, body in {
        "/predict": {"inputs": PAIRS[0]},
        "/rerank": {"query": QUERY, "texts": TEXTS},
    }.items():
        assert server.ask("/", body) == server.ask(path, body)
    assert server.ask("/ping", key="") == (200, None)


def test_a_port_in_use_is_named(server, trained_run):
    with pytest.raises(pairtune.PairtuneError, match=f"port {server.port}.*--port"):
        pairtune.serve(trained_run, port=server.port)


def test_a_request_of_several_batches_keeps_its_order():
    pairs = [row[:2] for row in made_up_rows(600)]
    wanted = pairtune.load(KEPT / "threshold").predict_proba(pairs)[:, 1]
    with serving(KEPT / "threshold") as server:
        _, answers = server.ask("/predict", {"inputs": pairs})
    got = [each["score"] for answer in answers for each in answer if each["label"] == "yes"]
    assert got == pytest.approx(wanted, abs=1e-5)


def relevance(server, query, documents, **options):
    """Cohere's scores, in the order of the documents."""
    _, answer = server.ask("/v2/rerank", {"query": query, "documents": documents, **options})
    results = sorted(answer["results"], key=lambda each: each["index"])
    return [each["relevance_score"] for each in results]


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["cross", "bi"])
def test_max_tokens_per_doc_never_cuts_a_symmetric_models_query(train, tmp_path, encoder):
    run = train(tmp_path, symmetric=True, encoder=encoder, epochs=1)
    # The query sorts after one document, and before the other.
    query, documents = "lemon ship red bus", ["apple bus green plum", "train pear blue boat"]
    cut = [(query, "apple bus"), (query, "train pear")]
    with serving(run.output_dir) as server:
        got = relevance(server, query, documents, max_tokens_per_doc=2)
    assert got == pytest.approx(pairtune.load(run).predict_proba(cut)[:, 1], abs=1e-6)


@pytest.mark.parametrize("label_range", [(100, 180), (130, 140), None])
def test_a_regression_models_relevance_is_from_0_to_1(regression_run, tmp_path, label_range):
    best = shutil.copytree(regression_run / "best", tmp_path / "model")
    config = json.loads((best / "config.json").read_text())
    config["pairtune"]["label_range"] = label_range
    (best / "config.json").write_text(json.dumps(config))
    scores = np.array(pairtune.load(best).predict([(QUERY, text) for text in TEXTS]))
    with serving(best) as server:
        got = relevance(server, QUERY, TEXTS)
        _, on_own_scale = server.ask("/rerank", {"query": QUERY, "texts": TEXTS})
    wanted = np.interp(scores, label_range, (0, 1)) if label_range else 1 / (1 + np.exp(-scores))
    assert got == pytest.approx(wanted, abs=1e-4)
    assert on_own_scale[0]["score"] == pytest.approx(scores.max(), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["regression", "ranking", "bi", "single", "tagging"])
def test_every_kind_of_run_is_served(request, kind):
    run = request.getfixturevalue(f"{kind}_run")
    model, is_single = pairtune.load(run), kind in ("single", "tagging")
    rows = [[text] if is_single else [QUERY, text] for text in TEXTS]
    with serving(run) as server:
        _, answers = server.ask("/predict", {"inputs": rows})
        status, ranked = server.ask("/rerank", {"query": QUERY, "texts": TEXTS})
    if kind == "tagging":
        assert [[each["label"] for each in row] for row in answers] == model.predict(TEXTS)
    else:
        field = "label" if model.labels else "score"
        assert [row[0][field] for row in answers] == model.predict(rows)
    assert "cannot rank" in ranked["error"] if is_single else status == 200
