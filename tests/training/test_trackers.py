"""Trackers, with the real libraries, and the caller's own on_epoch."""

import json
import os
import socket
import subprocess
import sys

import pytest
from runs import killed_at, record_of, results_of

from pairtune.training import trackers


@pytest.mark.slow
def test_mlflow_gets_the_whole_history_of_a_resumed_run(train, tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    with killed_at(9):
        train(tmp_path / "run")
    run = train(tmp_path / "run", resume=True, report_to="mlflow")
    client = mlflow.MlflowClient()
    (found,) = client.search_runs([client.get_experiment_by_name("pairtune").experiment_id])
    assert (found.info.status, found.info.run_name, found.data.params["epochs"]) == (
        "FINISHED",
        "run",
        "3",
    )
    losses = {
        each.step: each.value for each in client.get_metric_history(found.info.run_id, "dev/loss")
    }
    assert losses == {epoch["epoch"]: epoch["dev"]["loss"] for epoch in run.epochs}
    assert len(client.get_metric_history(found.info.run_id, "train/loss")) == 18
    assert found.data.metrics["test/accuracy"] == run.test["accuracy"]


@pytest.mark.slow
def test_mlflow_is_imported_with_its_telemetry_off():
    pytest.importorskip("mlflow")
    # In a process of its own, since MLflow sends none under pytest or CI. It may not connect.
    code = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(3))
from pairtune.config import Config
from pairtune.training.trackers import require_trackers
require_trackers(Config(report_to="mlflow"))
from mlflow.telemetry import get_telemetry_client
assert get_telemetry_client() is None
"""
    needed = ("PATH", "PYTHONPATH", "HOME", "SYSTEMROOT")
    environment = {name: os.environ[name] for name in needed if name in os.environ}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 0


@pytest.mark.slow
def test_wandb_offline_gets_each_epoch_and_nothing_private(train, tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in ("init -q", "remote add origin secret-remote", "commit -q --allow-empty -m first"):
        subprocess.run(["git", *identity, *step.split()], cwd=tmp_path, check=True)
    monkeypatch.setattr(sys, "argv", ["train.py", "--secret-argument"])
    monkeypatch.setattr(socket, "gethostname", lambda: "secret-host")
    monkeypatch.chdir(tmp_path)
    run = train(tmp_path / "run", report_to="wandb")
    wandb.teardown()
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    logged = file.read_bytes()
    assert all(json.dumps(epoch["dev"]["loss"]).encode() in logged for epoch in run.epochs)
    assert b"test/accuracy" in logged
    for private in ("apple", "secret-", sys.executable):
        assert private.encode() not in logged
    assert not list(file.parent.glob("files/*"))  # Such as requirements.txt.


@pytest.mark.slow
@pytest.mark.parametrize("method", ["__init__", "log", "close"])
def test_a_tracker_that_fails_ends_no_run(train, unbroken, tmp_path, monkeypatch, capsys, method):
    pytest.importorskip("tensorboard")

    def fail(*_):
        raise RuntimeError("the server is away")

    monkeypatch.setattr(trackers._TensorBoard, method, fail)
    assert results_of(train(tmp_path, report_to="tensorboard").output_dir) == unbroken
    assert (
        capsys.readouterr().err.count("Could not report to tensorboard (the server is away)") == 1
    )


@pytest.mark.slow
def test_on_epoch_sees_each_epoch_and_can_stop_the_run(train, tmp_path):
    seen = []
    run = train(tmp_path, on_epoch=lambda epoch: seen.append(epoch) or epoch["epoch"] == 2)
    assert seen == [epoch | {"seed": 42} for epoch in run.epochs]
    assert (len(seen), record_of(tmp_path)["status"]) == (2, "complete")


@pytest.mark.slow
def test_an_error_in_on_epoch_loses_nothing(train, unbroken, tmp_path, capsys):
    with pytest.raises(KeyError):
        train(tmp_path, on_epoch=lambda epoch: epoch["typo"])
    assert results_of(train(tmp_path, resume=True).output_dir) == unbroken
    assert "Resuming at step 6" in capsys.readouterr().err
