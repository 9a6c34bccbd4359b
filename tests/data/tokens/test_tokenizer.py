import copy
import json
import socket
from types import SimpleNamespace

import huggingface_hub
import pytest
from token_helpers import BERT, tokenizer_of
from transformers import AutoConfig

from pairtune import PairtuneError, check
from pairtune.data.tokens.tokenizer import (
    length_limit,
    load_config,
    load_tokenizer,
    loading_errors,
)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "deberta-v2", "xlnet"])
def test_a_folder_without_tokenizer_files_is_refused(tmp_path, family):
    AutoConfig.for_model(family).save_pretrained(tmp_path)
    with pytest.raises(PairtuneError, match="has no tokenizer"):
        load_tokenizer(tmp_path)


def test_a_saved_empty_tokenizer_is_refused_and_a_tiny_one_is_not(tmp_path):
    from transformers import BertTokenizer

    BertTokenizer().save_pretrained(tmp_path)
    with pytest.raises(PairtuneError, match="has no tokenizer"):
        load_tokenizer(tmp_path)
    BertTokenizer(vocab={**BertTokenizer().get_vocab(), "cat": 5}).save_pretrained(tmp_path)
    assert load_tokenizer(tmp_path).tokenize("cat") == ["cat"]


@pytest.mark.downloads
def test_bad_folders_are_named(tmp_path):
    with pytest.raises(PairtuneError, match="gone does not exist"):
        load_tokenizer(tmp_path / "gone")
    with pytest.raises(PairtuneError, match="no config.json"):
        load_config(tmp_path)
    AutoConfig.for_model("bert").save_pretrained(tmp_path)
    with pytest.raises(PairtuneError, match="is a file"):
        load_tokenizer(tmp_path / "config.json")
    tokenizer_of(BERT).save_pretrained(tmp_path)
    (tmp_path / "tokenizer.json").write_text('{"model": ')
    with pytest.raises(PairtuneError, match="damaged"):
        load_tokenizer(tmp_path)


@pytest.mark.slow
def test_a_tokenizer_with_more_tokens_than_embeddings_is_refused(tmp_path):
    tokenizer = copy.deepcopy(tokenizer_of(BERT))
    tokenizer.add_tokens(["zorbling"])
    tokenizer.save_pretrained(tmp_path)
    AutoConfig.for_model("bert").save_pretrained(tmp_path)
    with pytest.raises(PairtuneError, match="30,523 tokens.* 30,522 embeddings"):
        check(model=tmp_path)
    AutoConfig.for_model("bert", vocab_size=30_523).save_pretrained(tmp_path)
    assert check(model=tmp_path)["tokens"]["max_length"] == 128


@pytest.mark.downloads
def test_a_model_may_be_named_from_home_or_by_the_folder_above_best(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    tokenizer_of(BERT).save_pretrained(tmp_path / "run" / "best")
    AutoConfig.for_model("bert").save_pretrained(tmp_path / "run" / "best")
    assert load_config("~/run/best").vocab_size == len(load_tokenizer("~/run/best"))
    assert check(model="~/run")["tokens"]["model"] == "~/run"


def test_a_models_own_code_never_runs(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    tokenizer = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    for load in (load_config, load_tokenizer):
        with pytest.raises(PairtuneError, match="its own code"):
            load(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.downloads
def test_a_downloaded_tokenizer_loads_without_the_network(monkeypatch):
    expected = tokenizer_of(BERT).vocab_size
    huggingface_hub.close_session()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("used the network"))
    assert load_tokenizer(BERT).vocab_size == expected


def test_no_network(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(PairtuneError, match="Could not reach .* owner/uncached"):
        load_tokenizer("owner/uncached")


@pytest.mark.parametrize(
    ("kind", "message"), [("RepositoryNotFoundError", "not found"), ("GatedRepoError", "gated")]
)
def test_the_hubs_refusals_are_told_apart(kind, message):
    cause = getattr(huggingface_hub.errors, kind)
    with (
        pytest.raises(PairtuneError, match=f"owner/name .*{message}"),
        loading_errors("owner/name"),
    ):
        raise OSError("as transformers wraps it") from cause.__new__(cause)


@pytest.mark.parametrize(
    ("family", "settings", "expected"),
    [
        ("bert", {}, 512),
        ("roberta", {"max_position_embeddings": 514}, 512),
        ("xlm-roberta", {"max_position_embeddings": 514}, 512),
        ("mpnet", {"max_position_embeddings": 514}, 512),
        ("modernbert", {}, 8192),
        ("xlnet", {}, None),
        ("funnel", {}, 128),
    ],
)
def test_length_limit(family, settings, expected):
    saved_after_training = SimpleNamespace(model_max_length=128)
    assert length_limit(AutoConfig.for_model(family, **settings), saved_after_training) == expected
