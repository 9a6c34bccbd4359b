"""The key, and what keeps other web sites out when there is none."""

from pathlib import Path

import pytest
from servers import serving

pytest.importorskip("uvicorn")
KEPT = Path(__file__).parents[1] / "format_1_later"
RUN, BODY = KEPT / "threshold", {"inputs": ["red", "apple"]}


@pytest.fixture(scope="module")
def keyless():
    with serving(RUN, key=None, allow_host="models.example, Other.example:8443") as server:
        yield server


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Host": "localhost:9000"},  # Through a tunnel from another port.
        {"Host": "[::1]:8000", "Origin": "http://[::1]:8000"},
        {"Host": "LOCALHOST:8000", "Origin": "http://localhost:8000"},
        {"Host": "other.example"},
        {"Origin": "https://models.example"},  # Behind a proxy that rewrites Host.
    ],
    ids=str,
)
def test_with_no_key_its_own_names_are_answered(keyless, headers):
    assert keyless.ask("/predict", BODY, **headers)[0] == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "site.example"},
        {"Host": "site.example:8000", "Origin": "http://site.example:8000"},
        {"Host": "localhost.site.example"},
        {"Host": "127.0.0.1.site.example"},
        {"Host": "[broken"},
        {"Host": "reranker:8000"},
        {"Origin": "https://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
    ids=str,
)
def test_with_no_key_other_sites_are_refused(keyless, headers):
    for path, body in {"/predict": BODY, "/info": None, "/": None}.items():
        status, answer = keyless.ask(path, body, **headers)
        assert status == 403 and "--allow_host" in answer["error"]


@pytest.mark.parametrize("key", [None, "a-key"])
def test_on_a_network_it_wants_a_key_and_answers_to_a_containers_name(key, monkeypatch, capsys):
    monkeypatch.setattr("pairtune.serving.server.is_on_network", lambda listener: True)
    with serving(RUN, key=key) as server:
        for name in ("reranker:8000", "reranker.default.svc.cluster.local", "192.0.2.7"):
            assert server.ask("/predict", BODY, key, Host=name)[0] == 200
        assert server.ask("/predict", BODY, key, Host="site.example")[0] == (200 if key else 403)
    assert ("NO KEY" in capsys.readouterr().err) == (key is None)


def test_only_health_and_the_page_need_no_key():
    with serving(RUN, key="voilà") as server:
        assert server.ask("/health", key="")[0] == 200
        assert server.ask("/info", key="voilà")[0] == 200
        for path, body in {"/info": None, "/rerank": {}, "/": {}}.items():
            assert server.ask(path, body, key="")[1]["error"].startswith("Send the key")
            assert server.ask(path, body, key="voila")[1]["error"].startswith("That is not")
