import asyncio
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from tiny import made_up_rows

import pairtune
from pairtune.config import Scoring
from pairtune.data.pairs import Pairs
from pairtune.runs.checkpoint import Checkpoint
from pairtune.serving.batcher import Batcher, Cutting
from pairtune.serving.formats import Predict, Rerank, Service

pytest.importorskip("uvicorn")
KEY, QUERY = "a-test-key", "red green"
TEXTS = ["ship bus", "apple pear plum", "blue black", "lemon truck"]
PAIRS = [row[:2] for row in made_up_rows(6, seed=7)]
HOSTILE = '<img src=x onerror="alert(1)"></td><script>alert(2)</script>'


def awaited(coroutine):
    """In another thread, since the browser's driver keeps an event loop in this one."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


class Server:
    def __init__(self, process):
        self.process, self.said = process, ""
        while not (found := re.search(r"Serving on http://[\d.]+:(\d+)", self.said)):
            line = process.stderr.readline()
            assert line, self.said
            self.said += line
        self.port = int(found[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def ask(self, path, body=None, key=KEY):
        connection = self.connect()
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request(
            "GET" if body is None else "POST", path, content, {"Authorization": f"Bearer {key}"}
        )
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null")

    def begin(self, size):
        """A request that the server has in hand, and whose body is still to come."""
        link = socket.create_connection(("127.0.0.1", self.port), 60)
        link.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\n")
        link.sendall(f"Authorization: Bearer {KEY}\r\nContent-Length: {size}\r\n\r\n".encode())
        return link, link.recv(4096)


@contextmanager
def serving(run, *flags):
    command = [sys.executable, "-m", "pairtune", "serve", "--checkpoint", str(run), "--port", "0"]
    command += ["--precision", "fp32", "--device", "cpu", *flags]
    environment = os.environ | {"PAIRTUNE_API_KEY": KEY}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(trained_run):
    with serving(
        trained_run, "--calibrated", "--max_texts", "8", "--max_body_mb", "0.2"
    ) as running:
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


def test_only_health_and_the_page_need_no_key(server):
    assert server.ask("/health", key="")[0] == 200
    assert {server.ask("/info", key="é")[0], server.ask("/rerank", {}, key="")[0]} == {401}


def test_the_page_shows_hostile_text_as_text(server, browser):
    page, faults = browser.new_page(), []
    page.on("dialog", faults.append)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda asked: asked.url.startswith(server.url) or faults.append(asked.url))
    page.goto(server.url)
    page.fill("#key", KEY)
    page.fill("#first", QUERY)
    page.fill("#second", f"{HOSTILE}\n\napple pear plum")
    page.click("#rank")
    page.wait_for_selector("td")
    assert page.locator("td:first-child").all_inner_texts() == ["apple pear plum", HOSTILE]
    page.click("#predict")
    page.wait_for_selector("td:text-is('yes')")
    assert not faults
    assert not page.locator("img").count()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_a_full_queue_refuses_and_sigterm_finishes_what_is_in_hand(trained_run):
    body = json.dumps({"inputs": ["red secret", "apple pear plum grape"]}).encode()
    with serving(trained_run, "--max_queue", "1", "--threshold", "1") as server:
        link, answer = server.begin(len(body))
        assert b"100 Continue" in answer
        assert server.ask("/predict", body)[1]["error_type"] == "overloaded"
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            while True:
                server.ask("/health")
        link.sendall(body)
        labels = json.loads(link.makefile("rb").read().partition(b"\r\n\r\n")[2])
        assert [each["label"] for each in labels] == ["no", "yes"]
        assert labels[0]["score"] < labels[1]["score"]
        out, err = server.process.communicate(timeout=60)
    assert (server.process.returncode, out) == (0, "Stopped, after 1 request.\n")
    assert "secret" not in server.said + err


def test_an_open_address_without_a_key_warns(capsys):
    from types import SimpleNamespace

    from pairtune.commands.serve import _run

    for host, key, warns in [
        ("0.0.0.0", None, True),
        ("0.0.0.0", KEY, False),
        ("::1", None, False),
    ]:
        _run(
            SimpleNamespace(run=len), SimpleNamespace(getsockname=lambda host=host: (host, 80)), key
        )
        assert ("NO KEY" in capsys.readouterr().err) == warns


def test_a_port_in_use_is_named(server, trained_run):
    with pytest.raises(pairtune.PairtuneError, match=f"port {server.port}.*--port"):
        pairtune.serve(trained_run, port=server.port)


def test_waiting_requests_share_a_batch_and_a_bad_one_fails_alone(trained_run):
    predictor, sizes = Checkpoint.find(trained_run).predictor(Scoring(device="cpu")), []
    busy, go = threading.Event(), threading.Event()

    def outputs(tokens):
        sizes.append(len(tokens))
        busy.set()
        go.wait(60)
        if tokens.longest > 50:
            raise MemoryError
        return predictor.backends[0].outputs(tokens)

    async def scenario():
        batcher = Batcher(replace(predictor, backends=[SimpleNamespace(outputs=outputs)]))

        def ask(text):
            return asyncio.create_task(batcher.outputs(Pairs.of([QUERY], [text]), Cutting()))

        alone = ask("red")
        await asyncio.to_thread(busy.wait, 60)
        others = [ask(text) for text in ("apple", "pear " * 60, "ship")]
        await asyncio.sleep(0)
        go.set()
        return await asyncio.gather(alone, *others, return_exceptions=True)

    _, apple, bad, ship = awaited(scenario())
    assert sizes[:2] == [1, 3]
    assert isinstance(bad, MemoryError)
    wanted = predictor.outputs(Pairs.of([QUERY] * 2, ["apple", "ship"]))
    assert np.vstack([apple, ship]) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("kind", ["regression", "ranking", "bi", "single", "tagging"])
def test_every_kind_of_run_is_served(request, kind):
    run = request.getfixturevalue(f"{kind}_run")
    predictor, model = Checkpoint.find(run).predictor(Scoring()), pairtune.load(run)
    service = Service(Batcher(predictor), predictor.calibration, "run", 9)
    rows = [[text] if predictor.spec.single_text else [QUERY, text] for text in TEXTS]
    answers = awaited(service.predict(Predict(inputs=rows)))
    if kind == "tagging":
        assert [[each["label"] for each in row] for row in answers] == model.predict(TEXTS)
    else:
        assert [row[0]["label" if model.labels else "score"] for row in answers] == model.predict(
            rows
        )
    if predictor.spec.single_text:
        with pytest.raises(pairtune.PairtuneError, match="cannot rank"):
            awaited(service.rerank(Rerank(query=QUERY, texts=TEXTS)))
