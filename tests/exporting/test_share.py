"""Exports for transformers, the upload, and the model's methods that mirror other libraries."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from tiny import made_up_rows

import pairtune
from pairtune import PairtuneError

QUERY, TEXTS = "red green", ["ship bus", "apple pear plum", "blue black", "lemon truck"]
PAIRS = [row[:2] for row in made_up_rows(6, seed=7)]


def test_one_logit_lets_crossencoder_rank_with_the_same_probability(trained_run, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    pairtune.export(trained_run, tmp_path, one_logit=True)
    theirs = library.CrossEncoder(str(tmp_path), device="cpu").rank(QUERY, TEXTS, top_k=3)
    for model in map(pairtune.load, (trained_run, tmp_path)):
        assert model.rank(QUERY, TEXTS, top_k=3) == [
            pytest.approx(each, abs=1e-5) for each in theirs
        ]
    assert theirs[0]["score"] == pytest.approx(
        pairtune.load(trained_run).predict_proba([(QUERY, TEXTS[1])])[0, 1], abs=1e-5
    )
    card = (tmp_path / "README.md").read_text()
    assert "sigmoid is the probability of yes" in card
    assert "softmax" not in card


def test_a_bi_encoders_export_gives_the_vectors_of_encode(bi_run, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    pairtune.export(bi_run, tmp_path, format="transformers")
    model = pairtune.load(bi_run)
    assert model.encode(TEXTS) == pytest.approx(
        library.SentenceTransformer(str(tmp_path), device="cpu").encode(TEXTS), abs=1e-4
    )
    assert (model.encode("red").shape, model.encode([]).shape) == ((128,), (0, 128))
    assert np.array_equal(pairtune.load(tmp_path).predict_proba(PAIRS), model.predict_proba(PAIRS))


def test_dicts_are_pairs(trained_run):
    model = pairtune.load(trained_run)
    rows = [{"id": at, "text_b": b, "text_a": a} for at, (a, b) in enumerate(PAIRS)]
    assert np.array_equal(model.predict_proba(rows), model.predict_proba(PAIRS))
    assert model.rank(QUERY, []) == []
    for call, message in [
        (lambda: model.predict([rows[0], PAIRS[1]]), "Item 1"),
        (lambda: model.encode(TEXTS), "--encoder bi"),
        (lambda: model.rank(QUERY, "a text"), "not a list"),
        (lambda: model.rank(QUERY, TEXTS, top_k=-1), "top_k"),
    ]:
        with pytest.raises(PairtuneError, match=message):
            call()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"one_logit": True}, "two classes"),
        ({"one_logit": True, "format": "onnx"}, "goes with --format transformers"),
        ({"int8": True, "format": "transformers"}, "goes with --format onnx"),
        ({"public": True}, "needs --push_to_hub"),
        ({"push_to_hub": "name"}, "OWNER/NAME"),
    ],
)
def test_senseless_exports_are_refused(regression_run, tmp_path, flags, message):
    with pytest.raises(PairtuneError, match=message):
        pairtune.export(regression_run, tmp_path / "out", **flags)
    assert not any(tmp_path.iterdir())


@pytest.fixture
def hub(monkeypatch):
    """A stand-in for the few routes of the Hub that an upload calls."""
    state = SimpleNamespace(private=None, files=set(), status=200)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer, status = (
                {"id": "team/model", "private": state.private, "url": f"{url}/team/model"},
                state.status,
            )
            if self.path.endswith("/create") and state.private is None:
                asked = json.loads(body)
                state.private = bool(asked.get("private") or asked.get("visibility") == "private")
            elif self.path.endswith("/create"):
                status = 409
            elif self.path.endswith("/settings"):
                asked = json.loads(body)
                state.private = bool(asked.get("private") or asked.get("visibility") == "private")
            elif "/tree/" in self.path:
                usual = {"type": "file", "size": 1, "oid": "1"}
                answer = [usual | {"path": path} for path in state.files]
            elif "/preupload/" in self.path:
                usual = {"uploadMode": "regular", "shouldIgnore": False}
                answer = {"files": [usual | {"path": f["path"]} for f in json.loads(body)["files"]]}
            elif "/commit/" in self.path:
                for line in map(json.loads, body.splitlines()):
                    if line["key"] == "file":
                        state.files.add(line["value"]["path"])
                    elif line["key"] == "deletedFile":
                        state.files.remove(line["value"]["path"])
                answer = {"commitUrl": f"{url}/team/model/commit/1", "commitOid": "1"}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_GET = do_PUT = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
        monkeypatch.setenv("HF_TOKEN", "made-up")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield state
        server.shutdown()


def test_a_push_is_private_and_holds_the_model_and_its_card_alone(trained_run, tmp_path, hub):
    pairtune.export(trained_run, tmp_path, format="transformers")
    (tmp_path / "predictions.csv").write_text("mine")
    result = pairtune.export(trained_run, tmp_path, push_to_hub="team/model", overwrite=True)
    assert hub.private
    assert result["url"].endswith("/team/model")
    assert sorted(hub.files) == [
        "README.md",
        "config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    ]


def test_a_public_repository_needs_the_flag(trained_run, hub):
    hub.private = False
    with pytest.raises(PairtuneError, match="is public, so nothing was uploaded"):
        pairtune.export(trained_run, push_to_hub="team/model")
    assert not hub.files
    pairtune.export(trained_run, push_to_hub="team/model", public=True)
    assert "model.safetensors" in hub.files


def test_a_refused_push_keeps_the_folder(trained_run, tmp_path, hub):
    hub.status = 401
    with pytest.raises(PairtuneError, match="hf auth login"):
        pairtune.export(trained_run, tmp_path, push_to_hub="team/model")
    assert pairtune.load(tmp_path).labels == ["no", "yes"]


@pytest.mark.slow
def test_a_push_deletes_the_earlier_model_and_keeps_other_files(trained_run, bi_run, hub):
    pairtune.export(trained_run, push_to_hub="team/model")
    wanted = hub.files | {"LICENSE", ".gitattributes", "images/logo.png"}
    pairtune.export(bi_run, push_to_hub="team/model")
    assert "1_Pooling/config.json" in hub.files
    hub.files |= wanted | {"pytorch_model.bin", "onnx/model.onnx", "added_tokens.json"}
    pairtune.export(trained_run, push_to_hub="team/model")
    assert hub.files == wanted


def test_public_opens_a_private_repository_unless_it_holds_data(trained_run, hub):
    hub.private, hub.files = True, {"dev_predictions.csv"}
    with pytest.raises(PairtuneError, match="holds dev_predictions.csv"):
        pairtune.export(trained_run, push_to_hub="team/model", public=True)
    assert hub.private and hub.files == {"dev_predictions.csv"}
    hub.files = {"LICENSE"}
    pairtune.export(trained_run, push_to_hub="team/model", public=True)
    assert not hub.private and "model.safetensors" in hub.files
