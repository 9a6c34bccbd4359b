"""Measure the tables of docs/llm.md: students of an LLM, and the cascade.

    python utils/benchmarks/teaching.py --data SETS --only wdc

SETS holds wdc_llm/ and qqp/. No LLM is asked: a server on this machine replays recorded answers
for the first, and for the second gives the true label for nine rows in ten.
"""

import json
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import tomli_w
import tyro
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

import pairtune

TEXTS = ["text_a", "text_b"]
CLASSES = {"same": "They are the same", "different": "They differ"}
_FENCED = re.compile(r"(?s)Text [AB]:\n(`{3,})\n(.*?)\n\1\n")


def read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False).map(str.strip)


@contextmanager
def replaying(rows: pd.DataFrame, file: Path) -> Iterator[Path]:
    """Serve the rows' `llm_answer` as chat completions. Yields the file that describes this."""
    answers = rows.set_index(TEXTS)["llm_answer"].to_dict()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            texts = tuple(text for _, text in _FENCED.findall(body["messages"][-1]["content"]))
            reply = {"choices": [{"message": {"content": answers.get(texts, "I cannot say.")}}]}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        settings = {"url": url, "model": file.stem, "question": "The same?", "classes": CLASSES}
        file.write_text(tomli_w.dumps(settings))
        try:
            yield file
        finally:
            server.shutdown()


def report(name: str, checkpoint: Path, test: pd.DataFrame, **settings: Any) -> None:
    """Print a checkpoint's scores, as scikit-learn counts them from its predictions."""
    rows = pairtune.predict(checkpoint, test[TEXTS], **settings).to_frame()
    assert rows is not None
    truth, given = test["label"].to_numpy() == "same", rows["prediction"].to_numpy() == "same"
    precision, recall, f1, _ = precision_recall_fscore_support(truth, given, average="binary")
    scores = {"accuracy": accuracy_score(truth, given), "f1": f1}
    scores |= {"precision": precision, "recall": recall}
    if "answered_by" in rows:
        scores["sent"] = (rows["answered_by"] != str(checkpoint)).mean()
    figures = ", ".join(f"{metric} {100 * value:.1f}" for metric, value in scores.items())
    print(f"RESULT {name}: {figures} ({time.process_time():.0f} CPU seconds so far)", flush=True)


def student(folder: Path, seed: int, **settings: Any) -> Path:
    """Train with no other flag. A run that an earlier call has finished is kept."""
    folder = folder.with_name(f"{folder.name}-{seed}")
    return pairtune.train(output_dir=folder, seed=seed, resume=True, **settings).output_dir


def wdc(data: Path, home: Path, seed: int) -> None:
    """Trusted rows, the teacher's labels, and both; and then the cascade."""
    test, trusted = read(data / "test.csv"), data / "trusted.csv"
    with replaying(read(data / "recorded.csv"), home / "recorded.toml") as llm:
        taught = {"teacher": llm, "unlabelled": data / "pool.csv", "max_requests": 2000}
        # Each has a store of its own, so that none learns from another's requests.
        runs: dict[str, dict[str, Any]] = {
            "trusted": {"data_dir": trusted},
            "teacher": taught,
            "both": taught | {"data_dir": trusted},
        }
        for name, settings in runs.items():
            os.environ["PAIRTUNE_CACHE"] = str(home / f"cache-{name}")
            folder = student(home / f"wdc-{name}", seed, **settings)
            report(f"wdc, {name}", folder, test)
        report("wdc, both with --fallback", folder, test, fallback=llm)
        report("wdc, the LLM", llm, test)


def qqp(data: Path, home: Path, seed: int) -> None:
    """600 true labels, against 600 requests for the same rows to a teacher that errs on a tenth."""
    names = {"1": "same", "0": "different"}
    train, test = (read(data / f"{name}.csv") for name in ("train", "test"))
    pool, test = (rows.replace({"label": names}) for rows in (train[:600], test[:2000]))
    rows, rng = pd.concat([pool, test]), np.random.default_rng(0)
    errs = np.concatenate([rng.permutation(len(each)) < len(each) / 10 for each in (pool, test)])
    rows["llm_answer"] = np.where((rows["label"] == "same") != errs, "same", "different")
    pool.to_csv(home / "true.csv", index=False)
    pool[TEXTS].to_csv(home / "pool.csv", index=False)
    os.environ["PAIRTUNE_CACHE"] = str(home / "cache-qqp")
    with replaying(rows, home / "noisy.toml") as llm:
        report("qqp, true", student(home / "qqp-true", seed, data_dir=home / "true.csv"), test)
        taught = {"teacher": llm, "unlabelled": home / "pool.csv", "max_requests": 600}
        folder = student(home / "qqp-teacher", seed, **taught)
        report("qqp, teacher", folder, test)
        report("qqp, teacher with --fallback", folder, test, fallback=llm)


def main(
    data: Path, only: Literal["wdc", "qqp"] | None = None, seed: int = 42, keep: Path | None = None
) -> None:
    """Print a line that begins with RESULT for each row. --keep is a folder for the runs."""
    with tempfile.TemporaryDirectory() as scratch:
        home = keep or Path(scratch)
        home.mkdir(parents=True, exist_ok=True)
        if only != "qqp":
            wdc(data / "wdc_llm", home, seed)
        if only != "wdc":
            qqp(data / "qqp", home, seed)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
