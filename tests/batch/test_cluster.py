"""Scoring on real Dask workers, and what survives when they or the client are killed."""

import os
import pickle
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from tiny import made_up_rows, save_random_model

import pairtune
from pairtune import PairtuneError
from pairtune.batch import cluster as cluster_module

pytestmark = pytest.mark.slow
PAIRS = [row[:2] for row in made_up_rows(9)]
FP32 = {"precision": "fp32"}
"""Other processes would take bf16 on a CPU that has it, which this one never does."""


def same(found, expected):
    pd.testing.assert_frame_equal(found, expected, atol=1e-6, check_dtype=False)


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**settings) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def address(client):
    return client.scheduler.address


@pytest.fixture(scope="module")
def large(classifier, tmp_path_factory):
    """A file of 100 pieces, and what one process makes of it."""
    file = tmp_path_factory.mktemp("large") / "pairs.csv"
    frame = pd.DataFrame([row[:2] for row in made_up_rows(20_000)], columns=["text_a", "text_b"])
    frame.to_csv(file, index=False)
    return file, pairtune.predict(classifier, file, piece_rows=200).to_frame()


def started(classifier, file, out, address):
    """The command in a process of its own, once it has written a few parts."""
    flags = {"checkpoint": classifier, "file": file, "output": out, "scheduler": address} | FP32
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    command = [sys.executable, "-m", "pairtune", "predict", "--piece_rows", "200", *words]
    process = subprocess.Popen(command)
    while len(list(out.glob("part-*"))) < 3:
        assert process.poll() is None
        time.sleep(0.01)
    return process


def test_local_workers_give_what_one_process_does(ranker, folder, monkeypatch):
    expected = pairtune.predict(ranker, folder, piece_rows=8).to_frame()
    for name in ("OMP_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_", "PYTHONHASHSEED"):
        monkeypatch.delenv(name, raising=False)
    environment = dict(os.environ)
    same(pairtune.predict(ranker, folder, piece_rows=8, workers=2, **FP32).to_frame(), expected)
    assert {name for name, _ in os.environ.items() ^ environment.items()} <= {"__DASK_PARENT_PID"}


def test_a_killed_worker_loses_no_row(classifier, large, client, address, tmp_path):
    import psutil

    workers = list(client.run(os.getpid).values())
    process = started(classifier, large[0], tmp_path / "out", address)
    psutil.Process(workers[0]).kill()
    assert not (tmp_path / "out/_SUCCESS").exists()
    assert process.wait(timeout=300) == 0
    same(pd.read_parquet(tmp_path / "out"), large[1])
    client.wait_for_workers(2)


def test_a_killed_client_is_resumed(classifier, large, address, tmp_path):
    process = started(classifier, large[0], tmp_path / "out", address)
    process.kill()
    process.wait()
    settings = {"piece_rows": 200, "scheduler": address, "resume": True} | FP32
    result = pairtune.predict(classifier, large[0], tmp_path / "out", **settings)
    assert 3 <= result["resumed"] < result["parts"] == 100
    same(pd.read_parquet(tmp_path / "out"), large[1])


def test_the_parts_before_a_bad_file_are_written(classifier, folder, address, tmp_path):
    (folder / "2.csv").rename(folder / "2.jsonl").write_text('{"text_a": "a", "text_b": "b"}\n{')
    with pytest.raises(PairtuneError, match="2.jsonl, line 2"):
        pairtune.predict(classifier, folder, tmp_path / "out", scheduler=address)
    assert len(pd.read_parquet(tmp_path / "out")) == 40


@pytest.fixture
def commands(ranker, rows):
    """Each other command that scores candidates, ready for an output and flags."""
    left, right = rows[["text_a"]], rows[["text_b"]]
    alone = {"threshold": 0.01, "embedder": "none"} | FP32
    return {
        "match": lambda out, **flags: pairtune.match(ranker, left, right, out, **alone, **flags),
        "dedupe": lambda out, **flags: pairtune.dedupe(ranker, right, out, **alone, **flags),
        "rerank": lambda out, **flags: pairtune.rerank(
            ranker, left, out, corpus=right, **FP32, **flags
        ),
    }


@pytest.mark.parametrize("name", ["match", "dedupe", "rerank"])
def test_candidates_are_scored_on_workers_and_resumed(name, commands, address, tmp_path):
    run, out = commands[name], tmp_path / "out.csv"
    expected = run(None).to_frame()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(PairtuneError, match="disk"):
        patch.setattr("pairtune.data.writers._Delimited.finish", fill_the_disk)
        run(out, scheduler=address, resume=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("pairtune.inference.predictor.Predictor.answers")
        run(out, resume=True)
    assert len(expected) and list(tmp_path.iterdir()) == [out]
    assert np.allclose(pd.read_csv(out)["score"], expected["score"], atol=1e-6)


def fill_the_disk(_):
    raise OSError("the disk is full")


def test_a_predictor_drops_into_map_partitions(classifier, rows, client):
    import dask
    import dask.dataframe as dd

    model = pairtune.load(classifier)
    parts = dd.from_pandas(rows, npartitions=4).map_partitions(
        lambda part, model: pd.Series(model.predict(part), part.index, dtype=object),
        dask.delayed(model),
        meta=("prediction", object),
    )
    assert list(client.compute(parts).result()) == model.predict(rows)


@pytest.mark.downloads
@pytest.mark.parametrize("run", ["trained_run", "bi_run", "seeds_run", "tagging_run"])
def test_a_pickle_needs_none_of_the_models_files(run, request, tmp_path):
    copy = shutil.copytree(request.getfixturevalue(run), tmp_path / "run")
    settings = {"trained_run": {"threshold": 0.99}, "seeds_run": {"ensemble": True}}
    model = pairtune.load(copy, **settings.get(run, {}))
    given = [text for text, _ in PAIRS] if run == "tagging_run" else PAIRS
    expected, pickled = model.predict(given), pickle.dumps(model)
    shutil.rmtree(copy)
    assert pickle.loads(pickle.dumps(pickle.loads(pickled))).predict(given) == expected


def test_a_process_opens_a_pickled_model_once(classifier):
    pickled = pickle.dumps(pairtune.load(classifier))
    one, other = (pickle.loads(pickled).scorer.backends[0].opened for _ in range(2))
    assert one is other


def test_a_model_whose_files_have_changed_is_not_pickled(tmp_path):
    model = pairtune.load(save_random_model(tmp_path, head=True))
    save_random_model(tmp_path, head=True, intermediate_size=16)
    with pytest.raises(PairtuneError, match="Load it again"):
        pickle.dumps(model)


def test_workers_get_the_gpus_that_the_user_may_use(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert cluster_module._gpus("auto") == ["3", "5"] and not cluster_module._gpus("cpu")
