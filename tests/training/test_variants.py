"""Memory tokens, scaled dropout and the LSTM."""

import json
import re

import numpy as np
import pytest
import torch
from runs import killed_at, record_of, results_of, trainer_for, weights_of
from tiny import TINY_BERT, made_up_rows, save_random_model, write_data
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import pairtune
from pairtune import PairtuneError
from pairtune.data.tokens.tokenizer import load_tokenizer
from pairtune.models.lstm import language_model
from pairtune.models.lstm.architecture import LstmConfig, LstmForSequenceClassification, LstmModel
from pairtune.models.memory_tokens import with_memory

pytestmark = pytest.mark.slow

PAIRS = [row[:2] for row in made_up_rows(8, seed=9)] + [("Red " * 40, "ship " * 40)]


@pytest.mark.parametrize("family", [None, "deberta-v3"])
def test_plain_transformers_adds_the_memory_tokens_and_gives_our_scores(train, tmp_path, family):
    model = save_random_model(tmp_path / "start", family) if family else TINY_BERT
    run = train(tmp_path / "run", model=model, memory_tokens=3, epochs=1, max_length=24).output_dir
    tokenizer = AutoTokenizer.from_pretrained(run / "best")
    inputs = tokenizer(
        *map(list, zip(*PAIRS, strict=True)), truncation=True, padding=True, return_tensors="pt"
    )
    assert tokenizer.convert_ids_to_tokens(inputs["input_ids"][0][:4]) == ["[CLS]", *["[mem]"] * 3]
    assert not inputs["token_type_ids"][:, :4].any()
    assert inputs["input_ids"].shape[1] == 24
    theirs = AutoModelForSequenceClassification.from_pretrained(run / "best")(**inputs).logits
    ours = pairtune.load(run, long_text="truncate").predict_proba(PAIRS)
    assert ours == pytest.approx(theirs.softmax(1).detach().numpy(), abs=1e-5)
    (words,) = (t for name, t in weights_of(run).items() if "word_embeddings" in name)
    assert (words[-1] - words[:-1].mean(0)).abs().max() > 1e-3


def test_memory_tokens_replace_those_of_the_start_and_keep_robertas_template():
    plain = load_tokenizer("cross-encoder/nli-MiniLM2-L6-H768")
    twice = with_memory(with_memory(plain, 5, "x"), 2, "x")
    first, *rest = plain("One text.", " Another")["input_ids"]
    assert twice("One text.", " Another")["input_ids"] == [first, len(plain), len(plain), *rest]


def test_dropout_scale_multiplies_each_rate(train, tmp_path):
    rates = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.2}
    model = save_random_model(tmp_path / "start", **rates)
    train(tmp_path / "run", model=model, dropout_scale=2, epochs=1)
    saved = json.loads((tmp_path / "run/best/config.json").read_text())
    assert [saved[key] for key in (*rates, "classifier_dropout")] == [0.2, 0.4, None]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"dropout_scale": 10}, "must stay below 1"),
        ({"dropout_scale": 2, "dropout": 0.1}, "give one"),
        ({"memory_tokens": 2, "freeze_layers": 1}, "--freeze_layers freezes"),
        ({"memory_tokens": 20, "max_length": 16}, "no room for text"),
        ({"model": "lstm", "freeze_layers": 1}, "must learn whole"),
    ],
)
def test_senseless_combinations_are_refused(train, tmp_path, flags, message):
    with pytest.raises(PairtuneError, match=message):
        train(tmp_path / "run", **flags)


@pytest.fixture
def lstm(tmp_path, monkeypatch):
    monkeypatch.setattr(language_model, "_TOKENS_TO_READ", 6000)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return trainer_for("lstm", write_data(tmp_path / "data"), epochs=2)


def test_the_lstm_learns_words_from_train_and_unlabelled_alone(lstm, tmp_path, capsys):
    for split in ("dev", "test"):
        with (tmp_path / f"data/{split}.csv").open("a") as file:
            file.write(f"only{split} apple,red pear,yes\n")
    (tmp_path / "more.csv").write_text("text_a,text_b\nzebra apple,onlydev apple\n")
    run = lstm(tmp_path / "run", unlabelled=tmp_path / "more.csv", epochs=4)
    words = load_tokenizer(tmp_path / "run/best").get_vocab()
    assert {"<pad>", "<unk>", "zebra", "apple"} <= words.keys()
    assert not {"onlydev", "onlytest"} & words.keys()
    ours, unigram = re.search(
        r"perplexity ([\d.]+); a unigram model's is (\d+\.\d)", capsys.readouterr().err
    ).groups()
    assert float(ours) < float(unigram)
    assert run.test["accuracy"] > 0.9
    assert pairtune.evaluate(run)["test"]["accuracy"] == run.test["accuracy"]
    assert "AutoModel" not in (tmp_path / "run/best/README.md").read_text()


def test_the_lstm_resumes_bit_for_bit_though_its_cache_is_gone(lstm, tmp_path, monkeypatch):
    whole = results_of(lstm(tmp_path / "whole").output_dir)
    with killed_at(9):
        lstm(tmp_path / "broken")
    monkeypatch.setenv("PAIRTUNE_CACHE", str(tmp_path / "empty"))
    assert results_of(lstm(tmp_path / "broken", resume=True).output_dir) == whole
    assert record_of(tmp_path / "broken")["config"]["model"] == "lstm"


def test_windows_vary_and_the_state_is_carried_but_detached():
    model, ids = LstmModel(LstmConfig(vocab_size=9)).eval(), torch.randint(9, (2, 12))
    _, first, state = model.read(ids[:, :5])
    assert torch.allclose(
        torch.cat([first, model.read(ids[:, 5:], state)[1]], 1), model.read(ids)[1], atol=1e-6
    )
    assert not any(each.requires_grad for layer in state for each in layer)
    corpus = language_model._Corpus(language_model._tokenizer(["a b"]), ["a b"], [])
    reader = language_model._LanguageModel(LstmConfig(vocab_size=5), corpus)
    sizes = [len(each) for each in reader.losses(np.ones((1, 400), int), np.random.default_rng(0))]
    assert sum(sizes) == 399
    assert len(set(sizes[:-1])) > 3


@pytest.mark.parametrize("kind", ["embedding", "input", "hidden", "weight"])
def test_each_dropout_acts_in_training_only(kind):
    rates = {
        f"{each}_dropout": 0.5 * (each == kind)
        for each in ("embedding", "input", "hidden", "weight")
    }
    torch.manual_seed(0)
    model, ids = LstmModel(LstmConfig(vocab_size=30, **rates)), torch.arange(30)[None]
    assert not torch.equal(model.train().read(ids)[1], model.read(ids)[1])
    assert torch.equal(model.eval().read(ids)[1], model.read(ids)[1])


def test_padding_changes_no_score_and_the_recurrent_layers_have_their_own_rate():
    from pairtune.models.padded import _weights

    model = LstmForSequenceClassification(LstmConfig(vocab_size=9)).eval()
    ids, sides = torch.tensor([[2, 4, 5, 2, 6, 0, 0]]), torch.tensor([[0, 0, 0, 1, 1, 0, 0]])
    padded, bare = (model(ids[:, :n], ids[:, :n] > 0, sides[:, :n]).logits for n in (7, 5))
    assert torch.allclose(padded, bare, atol=1e-6)
    assert {(".layers." in w.names[0], w.depth) for w in _weights(model)} == {(True, 2), (False, 3)}
