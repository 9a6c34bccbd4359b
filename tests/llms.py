"""A stand-in for an LLM's server, on a port of the loopback address that it opens itself."""

import csv
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tomli_w
from tiny import TOPICS, made_up_rows

QUESTION = "Is the second text about fruit?"
CLASSES = {"yes": "It names fruit", "no": "It names something else"}


def right_answer(texts):
    return "yes" if texts[-1].split()[0] in TOPICS[0] else "no"


def chat_reply(content, logprobs=None, finish_reason="stop"):
    choice = {"message": {"content": content}, "logprobs": logprobs, "finish_reason": finish_reason}
    return 200, {"choices": [choice]}, {}


def texts_in(body):
    if "state" in body:
        state = body["state"]
        return (state,) if isinstance(state, str) else tuple(state.values())
    found = re.findall(r"(?s)Text ?\w?:\n(`{3,})\n(.*?)\n\1\n", body["messages"][-1]["content"])
    return tuple(text for _, text in found)


class StandIn(ThreadingHTTPServer):
    """`reply(texts, body)` gives a chat's content, or (status, JSON, headers)."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reply = lambda texts, body: right_answer(texts)
        self.bodies, self.headers, self.paths = [], [], []

    @property
    def asked(self):
        return [texts_in(body) for body in self.bodies]

    def describe(self, path, **changes):
        settings = {"url": self.url, "model": "stand-in", "question": QUESTION, "classes": CLASSES}
        path.write_text(tomli_w.dumps(settings | changes), encoding="utf-8")
        return path


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        self.server.paths.append(self.path)
        reply = self.server.reply(texts_in(body), body)
        status, content, headers = chat_reply(reply) if isinstance(reply, str) else reply
        content = json.dumps(content).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def stand_in():
    pytest.importorskip("openai")
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def distinct_rows(count, seed=7):
    return list({row[:2]: row for row in made_up_rows(2 * count, seed=seed)}.values())[:count]


def write_rows(path, rows, header=("text_a", "text_b", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *(row[: len(header)] for row in rows)])
    return path
