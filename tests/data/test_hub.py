"""Hub data sets, against a stand-in for the Hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

import huggingface_hub.constants
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pair_rows import ROWS, headed

from pairtune.data.read import read_pairs
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits
from pairtune.utils.errors import PairtuneError

COMMIT = "a" * 40


def parquet(labels):
    features = {"label": {"_type": "ClassLabel", "names": ["not_equivalent", "equivalent"]}}
    columns = {"sentence1": "One text.", "sentence2": "Another.", "idx": 0}
    table = pa.Table.from_pylist([columns | {"label": label} for label in labels])
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


SUITE = {
    "README.md": b"A card.",
    "mrpc/train-00000-of-00002.parquet": parquet([0, 1]),
    "mrpc/train-00001-of-00002.parquet": parquet([1]),
    "mrpc/validation-00000-of-00001.parquet": parquet([1, 0]),
    "mrpc/test-00000-of-00001.parquet": parquet([-1]),
    "rte/train-00000-of-00001.parquet": parquet([0]),
}
CARD = {
    "configs": [
        {
            "config_name": subset,
            "data_files": [
                {"split": split, "path": f"{folder}/{split}-*"}
                for split in ("train", "validation", "test")
            ],
        }
        for subset, folder in [("paraphrases", "mrpc"), ("rte", "rte")]
    ]
}
NESTED = {"data/a.csv": headed().encode(), "data/held/b.csv": headed(ROWS[:1]).encode()}


def card(data_files, **more):
    return {"configs": [{"config_name": "default", "data_files": data_files, **more}]}


REPOS = {
    "acme/star": (NESTED, card([{"split": "train", "path": "data/*.csv"}])),
    "acme/stars": (NESTED, card([{"split": "train", "path": ["data/**"]}])),
    "acme/bare": (NESTED, card("./data/**/*.csv")),
    "acme/within": (NESTED, card([{"split": "train", "path": "*.csv"}], data_dir="data")),
    "acme/suite": (SUITE, None),
    "acme/carded": (SUITE | {"README.md": f"---\n{json.dumps(CARD)}\n---\n".encode()}, CARD),
    "acme/plain": ({"data/train.csv": headed(ROWS * 5).encode(), ".gitattributes": b""}, None),
    "acme/script": ({"script.py": b"raise SystemExit"}, None),
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith(self.server.failing_paths) and self.server.failure:
            return self.answer(self.server.failure, b"{}", {})
        parts = unquote(urlparse(self.path).path).removeprefix("/api").split("/")
        repo = "/".join(parts[2:4])
        if repo not in REPOS:
            code = "GatedRepo" if repo == "acme/gated" else "RepoNotFound"
            return self.answer(401, b"{}", {"X-Error-Code": code})
        files, front = REPOS[repo]
        if self.path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            info = {"id": repo, "sha": COMMIT, "siblings": siblings, "cardData": front}
            return self.answer(200, json.dumps(info).encode(), {})
        body = files["/".join(parts[6:])]
        tag = f'"{hashlib.sha256(body).hexdigest()}"'
        return self.answer(200, body, {"ETag": tag, "X-Repo-Commit": COMMIT})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.failure, server.failing_paths = None, "/"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", ["hf:acme/suite/mrpc", "hf:acme/carded/paraphrases@main"])
def test_a_subset_in_shards_with_class_names(hub, name):
    splits = read_splits(name, Reading())
    assert splits.train.labels == ["not_equivalent", "equivalent", "equivalent"]
    assert splits.dev.labels == ["equivalent", "not_equivalent"]
    assert splits.test.labels == [None]


@pytest.mark.parametrize(("name", "rows"), [("star", 4), ("stars", 5), ("bare", 5), ("within", 4)])
def test_one_star_in_a_card_stays_within_its_folder(hub, name, rows):
    splits = read_splits(f"hf:acme/{name}", Reading(), hold_out=False)
    assert [len(pairs) for _, pairs in splits.items()] == [rows]


def test_a_repository_of_one_csv(hub):
    splits = read_splits("hf:acme/plain", Reading())
    assert (len(splits.train) + len(splits.dev), splits.test) == (20, None)


def test_one_file_of_a_repository(hub):
    pairs = read_pairs("hf:acme/carded/mrpc/validation-00000-of-00001.parquet", Reading())
    assert pairs.labels == ["equivalent", "not_equivalent"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("hf:acme", "OWNER/NAME"),
        ("hf:acme/absent", "not found"),
        ("hf:acme/gated", "gated"),
        ("hf:acme/suite", "mrpc, rte"),
        ("hf:acme/suite/qqp", "no subset 'qqp'"),
        ("hf:acme/carded", "paraphrases, rte"),
        ("hf:acme/script", "scripts are not run"),
    ],
)
def test_refusals(hub, name, words):
    with pytest.raises(PairtuneError, match=words):
        read_splits(name, Reading())


@pytest.mark.parametrize("name", ["hf:acme/suite/mrpc", "hf:acme/carded/paraphrases"])
def test_without_a_network_the_cache_serves(hub, name):
    first = read_splits(name, Reading(), hold_out=False)
    hub.shutdown()
    hub.server_close()
    assert read_splits(name, Reading(), hold_out=False).train.digest == first.train.digest
    with pytest.raises(PairtuneError, match="network"):
        read_splits("hf:acme/plain", Reading())


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("paths", ["/", "/datasets/"], ids=["everything", "files alone"])
def test_while_the_hub_is_busy_the_cache_serves(hub, status, paths):
    name = "hf:acme/carded/paraphrases"
    first = read_splits(name, Reading(), hold_out=False)
    hub.failure, hub.failing_paths = status, paths
    assert read_splits(name, Reading(), hold_out=False).train.digest == first.train.digest


def test_a_busy_hub_is_named_when_nothing_is_cached(hub):
    hub.failure = 429
    with pytest.raises(PairtuneError, match="HTTP 429.*try again later"):
        read_splits("hf:acme/plain", Reading())


def test_a_part_of_a_data_set_does_not_pass_for_the_whole(hub):
    read_pairs("hf:acme/suite/mrpc/train-00000-of-00002.parquet", Reading())
    hub.failure = 503
    with pytest.raises(PairtuneError, match="no complete copy"):
        read_splits("hf:acme/suite/mrpc", Reading(), hold_out=False)


def test_a_refusal_is_not_answered_from_the_cache(hub):
    read_splits("hf:acme/plain", Reading())
    hub.failure = 403
    with pytest.raises(PairtuneError, match="hf auth login"):
        read_splits("hf:acme/plain", Reading())
