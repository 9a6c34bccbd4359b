"""transformers can fetch kernels from the Hub and run them. No model that we open may do so."""

import json
from pathlib import Path

import pytest
import transformers
from tiny import save_random_model

import pairtune
from pairtune.models.model import Model


@pytest.fixture
def kernel_requests(monkeypatch):
    """What each model that is loaded tells transformers about Hub kernels."""
    requests = []
    monkeypatch.setattr(
        transformers.PreTrainedModel,
        "set_use_kernels",
        lambda model, use_kernels, *_, **__: requests.append(use_kernels),
    )
    return requests


def test_a_model_is_opened_without_hub_kernels(tmp_path, kernel_requests):
    folder = save_random_model(tmp_path, "mpnet", head=True)
    pairtune.load(folder, device="cpu")
    model = Model(folder)
    model.set_head(model.spec)
    assert kernel_requests == [False, False]


def test_an_attention_kernel_that_a_config_names_is_not_used(tmp_path):
    file = Path(save_random_model(tmp_path, head=True), "config.json")
    names = dict.fromkeys(["attn_implementation", "_attn_implementation"], "./no-such-kernel")
    file.write_text(json.dumps(json.loads(file.read_text()) | names))
    assert Model(tmp_path).module.config._attn_implementation in ("eager", "sdpa")


@pytest.mark.parametrize("family", ["mra", "rwkv", "yoso"])
def test_a_family_that_fetches_its_own_kernel_is_refused(tmp_path, family):
    transformers.AutoConfig.for_model(family).save_pretrained(tmp_path)
    with pytest.raises(pairtune.PairtuneError, match="code from the Hub"):
        pairtune.load(tmp_path)
