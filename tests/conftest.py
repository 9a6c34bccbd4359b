import os
import shutil
from importlib.util import find_spec

import pytest
from fake_hub import write_hub_cache
from hypothesis import settings
from runs import results_of, trainer_for
from tiny import TINY_BERT, save_random_model, write_conll, write_data

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Tiny models gain nothing from threads, and crawl when those compete for cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime before pairtune does.

# Triton reads this when it is first imported. Its interpreter runs kernels on a CPU.
if find_spec("triton") and not os.path.exists("/dev/nvidiactl"):  # noqa: PTH110
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session", autouse=True)
def token_cache(tmp_path_factory):
    """Keep the tests' tokens out of the user's cache."""
    os.environ["PAIRTUNE_CACHE"] = str(tmp_path_factory.mktemp("token-cache"))


@pytest.fixture(scope="session", autouse=True)
def float32_on_any_cpu():
    """The tolerances are float32's, so bf16 is used only where a test asks for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pairtune.models.devices._cpu_has_bf16", lambda: False)
        yield


_DOWNLOADED_RUNS = {
    *("trained_run", "regression_run", "ranking_run", "bi_run"),
    *("single_run", "seeds_run", "tagging_run"),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that uses one of the runs below needs their base model."""
    for item in items:
        if _DOWNLOADED_RUNS & set(item.fixturenames):
            item.add_marker("downloads")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def tape(monkeypatch):
    """Engines whose hardware has `graphs` capture and replay their steps, on a CPU."""
    from tape import install

    return install(monkeypatch)


@pytest.fixture(scope="session")
def random_bert(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("random-bert"))


@pytest.fixture(scope="session")
def hub_cache(tmp_path_factory):
    return write_hub_cache(tmp_path_factory.mktemp("hub"))


@pytest.fixture
def tiny_starts(hub_cache, monkeypatch):
    """The default base models are tiny and random, and nothing is downloaded."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub_cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def _run(tmp_path_factory, data="classification", single=False, **changes):
    """A finished run's folder. Its data lies beside it, in ../data."""
    import pairtune

    home = tmp_path_factory.mktemp("run")
    values = {"model": TINY_BERT, "epochs": 3, "batch_size": 16, "device": "cpu"} | changes
    data_dir = write_data(home / "data", data, single=single)
    return pairtune.train(data_dir, output_dir=home / "run", precision="fp32", **values).output_dir


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    return _run(tmp_path_factory)


@pytest.fixture(scope="session")
def regression_run(tmp_path_factory):
    return _run(tmp_path_factory, "regression")


@pytest.fixture(scope="session")
def ranking_run(tmp_path_factory):
    return _run(tmp_path_factory, "ranking", task="ranking")


@pytest.fixture(scope="session")
def bi_run(tmp_path_factory):
    return _run(tmp_path_factory, encoder="bi")


@pytest.fixture(scope="session")
def single_run(tmp_path_factory):
    return _run(tmp_path_factory, single=True)


@pytest.fixture(scope="session")
def seeds_run(tmp_path_factory):
    return _run(tmp_path_factory, seeds=3, epochs=2)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def train(random_bert, data):
    return trainer_for(random_bert, data)


@pytest.fixture(scope="session")
def unbroken(train, tmp_path_factory):
    return results_of(train(tmp_path_factory.mktemp("unbroken")).output_dir)


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def tagging_run(tmp_path_factory):
    import pairtune

    home = tmp_path_factory.mktemp("tagging")
    values = {"model": TINY_BERT, "epochs": 6, "batch_size": 8, "learning_rate": 1e-3}
    return pairtune.train(
        write_conll(home / "data"), output_dir=home / "run", device="cpu", **values
    ).output_dir


@pytest.fixture
def llm(tmp_path, monkeypatch):
    """A stand-in for an LLM, with an empty store of answers. `llm.file` describes it."""
    from llms import stand_in

    monkeypatch.setenv("PAIRTUNE_CACHE", str(tmp_path / "cache"))
    with stand_in() as server:
        server.file = server.describe(tmp_path / "judge.toml")
        yield server
