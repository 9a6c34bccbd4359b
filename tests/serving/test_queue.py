"""Batching, and what the server does about slow clients, absent ones and a broken model."""

import json
import select
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from servers import held_model, scoring_through, serving, serving_in_a_process, wait_until

import pairtune

pytest.importorskip("uvicorn")
KEPT = Path(__file__).parents[1] / "format_1_later"
RUN, BODY = KEPT / "threshold", {"inputs": ["red", "apple"]}


def send(server, inputs):
    """Send a whole request, and return its connection without waiting for the answer."""
    body = json.dumps({"inputs": inputs}).encode()
    link = server.begin(len(body))
    link.sendall(body)
    settle(server)
    return link


def settle(server):
    """Let the server's event loop act on all that it has been sent."""
    for _ in range(3):
        server.ask("/info")


def test_waiting_requests_share_a_batch_and_a_bad_one_fails_alone():
    def fail_if_long(tokens, score):
        if tokens.longest > 12:
            raise MemoryError
        return score()

    with serving(RUN) as server, scoring_through(fail_if_long), held_model() as held:
        links = [send(server, ["red", text]) for text in ("bus", "apple", "pear " * 15, "ship")]
        held.release.set()
        for link in links:
            wait_until(lambda link=link: select.select([link], [], [], 0)[0])
        assert [link.recv(12) for link in links] == [
            b"HTTP/1.1 %d" % status for status in (200, 200, 500, 200)
        ]
        assert held.sizes[:2] == [1, 3]
        assert server.ask("/health")[0] == 200


def test_concurrent_requests_each_get_their_own_answer():
    pairs = [["red", text] for text in ("bus", "apple", "plum pear", "ship")] * 4
    wanted = pairtune.load(RUN).predict_proba(pairs)[:, 1]
    with serving(RUN) as server, ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda pair: server.ask("/predict", {"inputs": pair})[1], pairs))
    got = [each["score"] for answer in answers for each in answer if each["label"] == "yes"]
    assert got == pytest.approx(wanted, abs=1e-5)


def test_nothing_more_is_scored_for_a_client_that_has_left():
    with serving(RUN, max_queue=2) as server, held_model() as held:
        links = [send(server, [["red", "bus"]] * rows) for rows in (1000, 7)]
        assert server.ask("/predict", BODY)[0] == 429
        for link in links:
            link.close()
        settle(server)
        held.release.set()
        assert server.ask("/predict", BODY)[0] == 200
        assert held.sizes == [256, 1]


@pytest.mark.slow
@pytest.mark.parametrize("trickles", [False, True])
def test_a_stalled_upload_gives_up_its_place(monkeypatch, trickles):
    monkeypatch.setattr("pairtune.serving.requests.STALL_SECONDS", 0.3)
    with serving(RUN, max_queue=1) as server, server.begin(10_000) as link:
        while trickles and not select.select([link], [], [], 0.05)[0]:
            link.sendall(b" ")
        assert link.recv(12) == b"HTTP/1.1 408"
        assert server.ask("/predict", BODY)[0] == 200


def crash(tokens, score):
    raise RuntimeError("CUDA error: an illegal memory access was encountered")


@pytest.mark.parametrize("fault", [crash, lambda tokens, score: score() * np.nan])
def test_health_follows_the_model(fault):
    with serving(RUN) as server:
        with scoring_through(fault):
            assert [server.ask(path)[0] for path in ("/health", "/ping")] == [503, 503]
            assert server.ask("/predict", BODY)[0] == 500
        assert server.ask("/health")[0] == 200
        assert server.stop().to_dict() == {"requests": 0, "rows": 0, "batches": 0}


def test_a_busy_model_is_healthy_until_it_hangs(monkeypatch):
    with serving(RUN) as server, held_model(), send(server, ["red", "bus"]):
        assert server.ask("/health")[0] == 200
        monkeypatch.setattr("pairtune.serving.batcher.STUCK_SECONDS", 0.001)
        time.sleep(0.002)
        assert server.ask("/health")[0] == 503


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_a_full_queue_refuses_and_sigterm_finishes_what_is_in_hand():
    body = json.dumps({"inputs": ["apple secret", "apple pear plum grape"]}).encode()
    flags = ["--max_queue", "1", "--threshold", "1"]
    with serving_in_a_process(RUN, *flags) as (server, process, said):
        link = server.begin(len(body))
        assert server.ask("/predict", body)[1]["error_type"] == "overloaded"
        process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            while True:
                server.ask("/health")
        link.sendall(body)
        labels = json.loads(link.makefile("rb").read().partition(b"\r\n\r\n")[2])
        assert [each["label"] for each in labels] == ["no", "yes"]
        assert labels[0]["score"] < labels[1]["score"]
        out, err = process.communicate(timeout=60)
    assert (process.returncode, out) == (0, "Stopped, after 1 request.\n")
    assert "secret" not in said + err
