"""Two CPU processes on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from runs import killed_at, record_of, weights_of
from searches import write_search
from tiny import write_data

import pairtune

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SIZES = {"odd": (33, 7, 5), "few": (3, 1, 1)}


def torchrun(*command, interface="lo"):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={port}"]
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launcher, *map(str, command)],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | ({"GLOO_SOCKET_IFNAME": interface} if sys.platform == "linux" else {}),
    )


@pytest.fixture(scope="module")
def job(random_bert, tmp_path_factory):
    """One launch does every run, and ends with a worker's death."""
    home = tmp_path_factory.mktemp("job")
    for name, sizes in SIZES.items():
        write_data(home / f"data-{name}", sizes=sizes)

    def settings(name, data="odd", **changes):
        usual = {"model": random_bert, "epochs": 2, "batch_size": 8, "learning_rate": 1e-3}
        usual |= {"dropout": 0, "device": "cpu", "precision": "fp32"}
        return (
            usual
            | {"data_dir": str(home / f"data-{data}"), "output_dir": str(home / name)}
            | changes
        )

    pairtune.train(**settings("odd-alone"))
    pairtune.train(**settings("few-alone", "few", batch_size=1))
    with killed_at(8):
        pairtune.train(**settings("begun-alone", save_steps=1))
    search = str(write_search(home / "data-search"))
    lists = {"data_dir": search, "mine_negatives": 3, "loss": "softmax"}
    pairtune.train(**settings("lists-alone", batch_size=12, **lists))
    (home / "taken" / "best").mkdir(parents=True)
    plan = [
        settings("odd"),
        settings("few", "few", batch_size=1),
        settings("begun-alone", resume=True),
        settings("lists", batch_size=12, **lists),
        settings("taken"),
        settings("tuned", epochs=None, seeds=2, search=0.01),
        settings("dying", save_steps=1, dies_at=7),
    ]
    (home / "plan.json").write_text(json.dumps(plan))
    return home, settings, torchrun(Path(__file__).with_name("worker.py"), home / "plan.json")


def logs(home, name):
    return [json.loads((home / f"{name}-{rank}.json").read_text()) for rank in (0, 1)]


def assert_same_run(found, expected):
    ours, theirs = weights_of(found), weights_of(expected)
    # A key's bias has no gradient but rounding noise, which Adam blows up.
    for name in (name for name in theirs if "key.bias" not in name):
        torch.testing.assert_close(ours[name], theirs[name], atol=2e-5, rtol=0)
    one, other = record_of(found), record_of(expected)
    assert one["test"]["loss"] == pytest.approx(other["test"]["loss"], rel=1e-4)
    losses = [[epoch["train_loss"] for epoch in each["epochs"]] for each in (one, other)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.parametrize("name", SIZES)
def test_two_processes_match_one_and_use_each_row_once(job, name):
    home = job[0]
    assert_same_run(home / name, home / f"{name}-alone")
    assert record_of(home / name)["engine"] | {"processes": 2} == record_of(home / name)["engine"]
    first, second = logs(home, name)
    trained = sorted(row for rows in first["trained"] + second["trained"] for row in rows)
    train, dev, test = SIZES[name]
    assert trained == sorted([*range(train)] * 2)
    scored = [sorted(a + b) for a, b in zip(first["scored"], second["scored"], strict=True)]
    # The last pass is over dev with its texts swapped.
    assert scored == [[*range(dev)]] * 3 + [[*range(test)], [*range(dev)]]


def test_two_processes_part_no_list(job):
    one, other = (record_of(job[0] / name)["epochs"] for name in ("lists", "lists-alone"))
    assert one[-1]["train_loss"] == pytest.approx(other[-1]["train_loss"], rel=1e-3)


def test_one_process_resumes_as_two(job):
    assert_same_run(job[0] / "begun-alone", job[0] / "odd-alone")


def test_the_leaders_refusal_reaches_every_process(job):
    assert all("is not a pairtune run" in log["error"] for log in logs(job[0], "taken"))


def test_seeds_and_search_work_together(job):
    record = record_of(job[0] / "tuned")
    assert (record["status"], len(record["seeds"])) == ("complete", 2)


def test_a_killed_worker_ends_the_job_and_one_process_resumes_it(job, capsys):
    home, settings, done = job
    assert done.returncode != 0
    pairtune.train(**settings("dying", resume=True))
    assert "Resuming at step" in capsys.readouterr().err
    assert_same_run(home / "dying", home / "odd-alone")


def test_train_py_runs_under_torchrun_and_only_one_process_prints(job):
    home, settings, _ = job
    flags = [f"--{name}={value}" for name, value in settings("command").items()]
    done = torchrun(ROOT / "train.py", *flags)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("train loss") == done.stderr.count("Engine:") == 1
    assert_same_run(home / "command", home / "odd-alone")


@pytest.mark.skipif(sys.platform != "linux", reason="the interface is set on Linux only")
def test_gloos_failure_to_find_an_address_names_the_setting(random_bert, data, tmp_path):
    flags = [f"--model={random_bert}", f"--data_dir={data}", f"--output_dir={tmp_path}"]
    done = torchrun(ROOT / "train.py", *flags, "--device=cpu", interface="absent0")
    assert done.returncode and "set GLOO_SOCKET_IFNAME" in done.stderr
    assert "init_process_group" not in done.stderr
