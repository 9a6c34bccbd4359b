"""Whole commands under the shadow GPU, as a T4 and as an H100, against the CPU's results."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from runs import killed_at, record_of, results_of
from searches import write_search
from shadow import H100, T4, shadow_gpu
from tape import Tape
from tiny import (
    WORDS,
    made_up_rows,
    random_classifier,
    save_random_model,
    tokenizer_for,
    write_conll,
    write_data,
)

import pairtune
from pairtune.training.engine import Engine

pytestmark = pytest.mark.slow

QUICK = {"epochs": 2, "batch_size": 16, "learning_rate": 3e-3, "dropout": 0.0}
ON_CPU = {"device": "cpu", "precision": "fp32"}
PAIRS = [row[:2] for row in made_up_rows(6, seed=7)]


@pytest.fixture(autouse=True)
def no_fast_path_is_lost(capsys):
    """A fall-back would hide the very faults that these tests look for."""
    yield
    assert not re.findall("(?i).*going on (?:with|in).*", capsys.readouterr().err)


@pytest.fixture(scope="module")
def cpu_run(random_bert, data, tmp_path_factory):
    settings = QUICK | ON_CPU | {"epochs": 8}
    folder = tmp_path_factory.mktemp("cpu") / "run"
    return pairtune.train(data, model=random_bert, output_dir=folder, **settings)


def losses(run):
    return [epoch["train_loss"] for epoch in run.epochs] + [run.test["loss"]]


def assert_fastest(run, card, family="bert"):
    """The run ended with every fast path that this card has for this model."""
    fused = card is H100 and family == "bert"
    expected = {
        "device": card.name,
        "precision": "bf16" if card is H100 else "fp16",
        "model": "packed",
        "attention": "flash" if fused else "padded",
        "layers": "fused" if fused else "plain",
        "optimizer": "fused" if card is H100 else "torch",
        "graphs": True,
    }
    assert {key: run["engine"][key] for key in expected} == expected


def train_on_both(data, folder, **settings):
    """The run on the shadow GPU, once its losses have been held against the CPU's."""
    run = pairtune.train(data, output_dir=folder / "gpu", **QUICK | settings)
    assert run["engine"]["device"] != "CPU"
    plain = pairtune.train(data, output_dir=folder / "cpu", **QUICK | settings | ON_CPU)
    assert losses(run) == pytest.approx(losses(plain), rel=0.03)
    return run


def watch_loss_scale(patch):
    """A list that gains the loss scale of each step from now on."""
    scales, step = [], Engine.step

    def watched_step(engine, *args, **kwargs):
        scales.append(engine.optimizer.loss_scale.item())
        step(engine, *args, **kwargs)

    patch.setattr(Engine, "step", watched_step)
    return scales


def test_train_with_no_flag_and_evaluate(card, tiny_starts, tmp_path):
    data = write_data(tmp_path / "data", sizes=(320, 24, 24))
    run = pairtune.train(data, output_dir=tmp_path / "run")
    assert run["config"]["model"] == "cross-encoder/nli-deberta-v3-base"
    assert_fastest(run, card, "deberta-v3")
    assert Tape.replays > run["steps"] and run.epochs[-1]["gpu_total_bytes"] == card.memory
    assert pairtune.evaluate(run.output_dir, data)["test"]["loss"] == pytest.approx(
        run.test["loss"]
    )
    on_cpu = pairtune.evaluate(run.output_dir, data, **ON_CPU)
    assert on_cpu["test"]["loss"] == pytest.approx(run.test["loss"], abs=0.02)


@pytest.mark.parametrize("loss", ["pointwise", "softmax"])
def test_a_reranker_learns_from_lists_in_captured_steps(loss, card, tmp_path):
    start = save_random_model(tmp_path / "start", head=True, num_labels=1)
    data = write_search(tmp_path / "data")
    # At the usual rate the loss falls almost to 0, where rounding is a large share of it.
    settings = {"candidates": 8, "mine_negatives": 3, "learning_rate": 3e-4, "loss": loss}
    run = train_on_both(data, tmp_path, model=start, **settings)
    assert_fastest(run, card)
    assert Tape.replays >= run["steps"]


def test_preset_base(card, tiny_starts, data, tmp_path):
    run = train_on_both(data, tmp_path, preset="base")
    assert run["config"]["model"] == "google-bert/bert-base-uncased"
    assert_fastest(run, card)


def test_few_labels(card, tiny_starts, tmp_path):
    run = pairtune.train(
        write_data(tmp_path / "data", sizes=(40, 24, 24)), output_dir=tmp_path / "r"
    )
    assert run["start"]["cross_validation"] and run.test["auc"] > 0.6
    assert_fastest(run, card, "deberta-v3")


def test_a_bi_encoder_trains_and_encodes(card, random_bert, data, tmp_path):
    run = train_on_both(data, tmp_path, model=random_bert, encoder="bi")
    assert_fastest(run, card)
    found, expected = (
        pairtune.load(run.output_dir, **where).encode(WORDS) for where in ({}, ON_CPU)
    )
    np.testing.assert_allclose(found, expected, atol=0.05)


def test_a_tagger(card, random_bert, tmp_path):
    assert_fastest(train_on_both(write_conll(tmp_path / "data"), tmp_path, model=random_bert), card)


@pytest.mark.parametrize("task", ["regression", "ranking"])
def test_other_tasks(card, task, random_bert, tmp_path):
    data = write_data(tmp_path / "data", task)
    assert_fastest(train_on_both(data, tmp_path, model=random_bert, task=task), card)


@pytest.mark.parametrize("family", ["modernbert", "mpnet", "deberta-v2"])
def test_other_architectures(card, family, data, tmp_path):
    run = train_on_both(data, tmp_path, model=save_random_model(tmp_path / "start", family))
    assert run["engine"]["graphs"] and run["engine"]["model"] == (
        "packed" if family == "modernbert" else "padded"
    )


def test_a_teacher(card, cpu_run, random_bert, data, tmp_path):
    pool = tmp_path / "pool.csv"
    rows = [row[:2] for row in made_up_rows(32, seed=11)]
    pd.DataFrame(rows, columns=["text_a", "text_b"]).to_csv(pool, index=False)
    settings = {"model": random_bert, "teacher": str(cpu_run.output_dir), "unlabelled": pool}
    assert_fastest(train_on_both(data, tmp_path, **settings), card)


def test_a_killed_run_resumes_bit_for_bit(card, random_bert, data, tmp_path):
    settings = QUICK | {"model": random_bert, "dropout": 0.1, "save_steps": 4}
    pairtune.train(data, output_dir=tmp_path / "whole", **settings)
    with killed_at(10):
        pairtune.train(data, output_dir=tmp_path / "cut", **settings)
    pairtune.train(data, output_dir=tmp_path / "cut", resume=True, **settings)
    assert results_of(tmp_path / "cut") == results_of(tmp_path / "whole")


@pytest.mark.parametrize(
    ("before", "after"),
    [(H100, T4), (None, T4), (T4, H100)],
    ids=["H100 to T4", "CPU to T4", "T4 to H100"],
)
def test_a_run_resumes_on_another_device(before, after, random_bert, data, tmp_path, monkeypatch):
    settings = QUICK | {"model": random_bert, "save_steps": 4}
    whole = pairtune.train(data, output_dir=tmp_path / "whole", **settings | ON_CPU)
    with shadow_gpu(before) if before else nullcontext(), killed_at(6):
        pairtune.train(data, output_dir=tmp_path / "cut", **settings)

    scales = watch_loss_scale(monkeypatch)
    with shadow_gpu(after):
        run = pairtune.train(data, output_dir=tmp_path / "cut", resume=True, **settings)
    assert scales == [2**14 if after is T4 else 1] * 8
    assert losses(run) == pytest.approx(losses(whole), rel=0.03)


def test_a_state_of_the_first_release_resumes_with_a_loss_scale(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path / "copy"))
    frames = [pd.read_csv(f"data/{split}.csv") for split in ("train", "dev", "test")]
    scales = watch_loss_scale(monkeypatch)
    with shadow_gpu(T4):
        run = pairtune.train(
            *frames, output_dir="stopped", resume=True, device="cuda", precision="fp16"
        )
    assert scales == [2**14] * 4
    assert run.test["loss"] == pytest.approx(record_of(Path("complete"))["test"]["loss"], rel=0.01)


def test_a_retraining_is_pulled_back_and_measured_on_the_device(cpu_run, tmp_path):
    copy = shutil.copytree(cpu_run.output_dir / "best", tmp_path / "copy")
    data = write_data(tmp_path / "data", sizes=(160, 24, 24))  # Enough for a `Familiarity`.
    with shadow_gpu(T4):
        run = pairtune.train(data, model=copy, output_dir=tmp_path / "2", **QUICK | {"epochs": 1})
    assert run["retrained"]["new"]["after"] == run.test["accuracy"]


def test_a_model_that_overflows_fp16_trains_and_scores_in_fp32(data, tmp_path, capsys):
    model = random_classifier()
    model.bert.encoder.layer[1].output.dense.bias.data[0] = 1e5
    for part in (model.bert, tokenizer_for()):
        part.save_pretrained(tmp_path / "start")
    with shadow_gpu(T4):
        run = train_on_both(data, tmp_path, model=str(tmp_path / "start"))
        assert run["engine"]["precision"] == "fp32"
        assert capsys.readouterr().err.count("Going on in fp32") == 1
        again = pairtune.evaluate(tmp_path / "cpu", data)
    assert again["test"]["loss"] == pytest.approx(run.test["loss"], rel=1e-3)
    assert capsys.readouterr().err.count("Going on in fp32") == 1


def test_predict(card, cpu_run, data):
    found, expected = (
        pairtune.predict(cpu_run.output_dir, data / "test.csv", **where).to_frame()
        for where in ({}, ON_CPU)
    )
    gaps = (found["probability_yes"] - expected["probability_yes"]).abs()
    assert 0 < gaps.max() < 0.02


def test_match(card, cpu_run, random_bert):
    names = [f"{WORDS[at % 18]} {WORDS[at % 7]} {WORDS[at % 5]}" for at in range(20)]
    left, right = (pd.DataFrame({"id": range(20), "name": each}) for each in (names, names[::-1]))
    settings = {"candidates": 20, "embedder": random_bert, "threshold": 0.0}
    found, expected = (
        pairtune.match(cpu_run.output_dir, left, right, **settings | where).to_frame()
        for where in ({}, ON_CPU)
    )
    assert len(found) == len(expected) > 0
    assert sorted(found["score"]) == pytest.approx(sorted(expected["score"]), abs=0.02)


def test_any_thread_scores_on_the_second_gpu(cpu_run):
    expected = pairtune.load(cpu_run.output_dir, **ON_CPU).predict_proba(PAIRS)
    with shadow_gpu(H100, gpus=2) as launches, ThreadPoolExecutor(1) as pool:
        model = pairtune.load(cpu_run.output_dir, device="cuda:1")
        launches.clear()
        found = pool.submit(model.predict_proba, PAIRS).result()
    assert launches["add_norm"] and launches["flash_attention"]
    np.testing.assert_allclose(found, expected, atol=0.02)


SERVE = """
import sys, shadow, pairtune
with shadow.shadow_gpu(getattr(shadow, sys.argv[1]), gpus=2):
    pairtune.serve(sys.argv[2], port=0, device="cuda:1")
"""


@pytest.mark.parametrize("name", ["T4", "H100"])
def test_serve_on_the_second_gpu(name, cpu_run):
    pytest.importorskip("uvicorn")
    with shadow_gpu(T4):  # It skips where there can be no shadow.
        pass
    paths = [str(Path(__file__).parents[1]), *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-c", SERVE, name, str(cpu_run.output_dir)]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            while not (port := re.search(r"http://127.0.0.1:(\d+)", said)):
                line = server.stderr.readline()
                assert line, said
                said += line
            connection = HTTPConnection("127.0.0.1", int(port[1]), timeout=60)
            body, headers = json.dumps({"inputs": PAIRS}), {"Content-Type": "application/json"}
            connection.request("POST", "/predict", body, headers)
            answers = json.load(connection.getresponse())
        finally:
            server.kill()
        assert "Going on" not in said + server.stderr.read()
    found = [{each["label"]: each["score"] for each in answer}["yes"] for answer in answers]
    expected = pairtune.load(cpu_run.output_dir, **ON_CPU).predict_proba(PAIRS)[:, 1]
    assert 0 < np.abs(found - expected).max() < 0.02
