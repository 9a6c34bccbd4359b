"""Starting `pairtune serve` on the loopback address, and talking to it."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import pairtune

KEY = "a-test-key"


class Client:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    def ask(self, path, body=None, key=KEY, **headers):
        """The status and the parsed answer of a POST or, with no body, a GET."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        content = json.dumps(body) if isinstance(body, dict) else body
        headers["Authorization"] = f"Bearer {key}".encode()
        connection.request("GET" if body is None else "POST", path, content, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null")

    def begin(self, size):
        """A request that the server has in hand, and whose body is still to come."""
        link = socket.create_connection(("127.0.0.1", self.port), 60)
        link.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n")
        link.sendall(f"Authorization: Bearer {KEY}\r\nContent-Length: {size}\r\n\r\n".encode())
        assert b"100 Continue" in link.recv(4096)
        return link


@contextmanager
def serving(subject, key=KEY, command="serve", **settings):
    """Yield a client of the command, which runs in a thread. `client.stop()` ends it early."""
    import pairtune.serving.server as module

    ports, listening, stop = [], threading.Event(), SimpleNamespace(signal=0)
    listen = module.listen

    def listen_and_tell(host, port):
        listener = listen(host, port)
        ports.append(listener.getsockname()[1])
        return listener

    @contextmanager
    def stop_request():
        listening.set()
        yield stop

    with ThreadPoolExecutor(1) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PAIRTUNE_API_KEY", key or "")
            patch.setattr(module, "listen", listen_and_tell)
            patch.setattr(module, "StopRequest", stop_request)
            usual = {"port": 0, "device": "cpu", "precision": "fp32"}
            served = pool.submit(getattr(pairtune, command), subject, **usual | settings)
            wait_until(lambda: listening.is_set() or (served.done() and served.result()))

        def finish():
            stop.signal = 1
            return served.result()

        client = Client(ports[0])
        client.stop = finish
        try:
            yield client
        finally:
            finish()


def labelling(labels, **settings):
    """As `serving`, for `pairtune.label`."""
    return serving(labels, None, "label", **settings)


@contextmanager
def serving_in_a_process(checkpoint, *flags):
    """Yield a client of the command, its process, and what it has said so far."""
    command = [sys.executable, "-m", "pairtune", "serve", "--checkpoint", str(checkpoint)]
    command += ["--port", "0", "--precision", "fp32", "--device", "cpu", *flags]
    environment = os.environ | {"PAIRTUNE_API_KEY": KEY}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        try:
            said = ""
            while not (found := re.search(r"Serving on http://[\d.]+:(\d+)", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            yield Client(int(found[1])), process, said
        finally:
            process.kill()


@contextmanager
def scoring_through(wrapper):
    """Inside, `wrapper(tokens, score)` stands in for each batch's scoring, `score()`."""
    from pairtune.inference.torch_backend import TorchBackend

    real = TorchBackend.outputs

    def wrapped(backend, tokens, *rows):
        return wrapper(tokens, lambda: real(backend, tokens, *rows))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TorchBackend, "outputs", wrapped)
        yield


@contextmanager
def held_model():
    """Inside, batches wait until `release` is set. `sizes` has the rows of each."""
    held = SimpleNamespace(sizes=[], release=threading.Event())

    def wait(tokens, score):
        held.sizes.append(len(tokens))
        held.release.wait(60)
        return score()

    with scoring_through(wait):
        try:
            yield held
        finally:
            held.release.set()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
