"""--preset auto, and the frozen fits that it and few-label runs rest on."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from runs import before_step, killed_at, results_of, weights_of
from safetensors.torch import load_file
from tiny import TINY_BERT, made_up_rows, save_random_model, write_data
from token_helpers import make_pairs, tokenizer_of
from transformers import pipeline

import pairtune
from pairtune import Config
from pairtune.data.schema import Column, Role, Schema
from pairtune.models.devices import Hardware
from pairtune.tasks import Classification, Ranking
from pairtune.training.auto import base_model, few_shot, recipe
from pairtune.training.auto.base_model import is_clearly_better

pytestmark = pytest.mark.slow

ENGLISH = "Where can I see the status of the order that I placed last week?"
CHINESE = "我在哪里可以查看订单的状态"
GERMAN = "Wo kann ich den Stand meiner Bestellung sehen und wann wird sie geliefert?"
CLASSES, RANKS = Classification(("no", "yes")), Ranking(("0", "1"))


@pytest.fixture
def choose(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(base_model, "is_clearly_better", lambda *_: False)
    monkeypatch.setattr(base_model, "get_hf_file_metadata", lambda *_, **__: None)

    def choose(text=ENGLISH, rows=4000, device="cpu", task=CLASSES, single=False, **settings):
        pairs = make_pairs([text] * rows, None if single else [text] * rows)
        pairs = replace(pairs, schema=settings.pop("schema", None))
        memory = settings.pop("gpu_gib", 8) * 2**30 if device == "cuda" else 0
        monkeypatch.setattr(Hardware, "gpu_bytes", memory)
        hardware = Hardware(torch.device(device), settings.pop("precision", "fp32"))
        name = base_model.choose_model(Config(**settings), task, {"train": pairs}, hardware)
        return name.partition("/")[2]

    return choose


@pytest.mark.parametrize(
    ("case", "model"),
    [
        ({}, "nli-deberta-v3-xsmall"),
        ({"rows": 60}, "nli-deberta-v3-xsmall"),
        ({"rows": 300_000}, "all-MiniLM-L6-v2"),
        ({"device": "cuda"}, "nli-deberta-v3-base"),
        ({"task": RANKS}, "ms-marco-MiniLM-L6-v2"),
        ({"encoder": "bi"}, "all-MiniLM-L6-v2"),
        ({"single": True}, "all-MiniLM-L6-v2"),
        ({"single": True, "device": "cuda"}, "bert-base-uncased"),
        ({"teacher": "run"}, "all-MiniLM-L6-v2"),
        ({"preset": "base"}, "bert-base-uncased"),
        ({"preset": "fast", "device": "cuda"}, "all-MiniLM-L6-v2"),
        ({"preset": "best"}, "nli-deberta-v3-base"),
        ({"preset": "best", "device": "cuda"}, "nli-deberta-v3-base"),
        (
            {"preset": "best", "device": "cuda", "gpu_gib": 14.6},
            "DeBERTa-v3-large-mnli-fever-anli-ling-wanli",
        ),
        ({"text": CHINESE}, "mDeBERTa-v3-base-mnli-xnli"),
        ({"text": CHINESE, "preset": "base"}, "bert-base-chinese"),
        ({"text": CHINESE, "rows": 60}, "mDeBERTa-v3-base-mnli-xnli"),
        ({"text": GERMAN}, "mDeBERTa-v3-base-mnli-xnli"),
        ({"text": GERMAN, "device": "cuda", "precision": "fp16"}, "mDeBERTa-v3-base-mnli-xnli"),
        ({"text": GERMAN, "task": RANKS}, "mmarco-mMiniLMv2-L12-H384-v1"),
        ({"text": GERMAN, "preset": "fast"}, "paraphrase-multilingual-MiniLM-L12-v2"),
    ],
)
def test_the_start_follows_task_language_device_and_size(case, model, choose, capsys):
    assert choose(**case) == model
    (line,) = capsys.readouterr().err.splitlines()
    assert all(
        part in line for part in (f"{model}, because", "Expect about", "Faster: ", "Better: ")
    )


@pytest.mark.parametrize(
    ("downloaded", "model"),
    [
        (["all-MiniLM-L6-v2"], "all-MiniLM-L6-v2"),
        (["all-MiniLM-L6-v2", "nli-deberta-v3-base"], "nli-deberta-v3-base"),
        (["all-MiniLM-L6-v2", "nli-deberta-v3-xsmall"], "nli-deberta-v3-xsmall"),
    ],
)
def test_offline_the_best_downloaded_start_is_taken(downloaded, model, choose, monkeypatch):
    def no_network(*_, **__):
        raise ConnectionError

    def cached(name, file):
        return file if name.partition("/")[2] in downloaded else None

    monkeypatch.setattr(base_model, "get_hf_file_metadata", no_network)
    monkeypatch.setattr(base_model, "try_to_load_from_cache", cached)
    assert choose() == model


@pytest.mark.parametrize(
    ("fields", "device", "model"),
    [
        ((3, 2), "cpu", "ms-marco-MiniLM-L6-v2"),
        ((3, 2), "cuda", "nli-deberta-v3-base"),
        ((1, 2), "cpu", "nli-deberta-v3-xsmall"),
    ],
)
def test_records_start_from_the_reranker(fields, device, model, choose):
    a, b = (Role(columns=(Column(),) * count) for count in fields)
    assert choose(schema=Schema(text_a=a, text_b=b), device=device) == model


def test_a_rival_is_taken_if_it_is_clearly_better_frozen(choose, monkeypatch):
    monkeypatch.setattr(base_model, "is_clearly_better", lambda *_: True)
    assert choose() == "ms-marco-MiniLM-L6-v2"
    assert choose(task=RANKS) == choose(rows=60) == "nli-deberta-v3-xsmall"


def test_the_frozen_trial_prefers_the_model_that_knows_the_rows(trained_run, tmp_path):
    blind = save_random_model(tmp_path, hidden_size=2, num_attention_heads=1)
    pairs = make_pairs(*zip(*made_up_rows(150, seed=5), strict=True))
    trial = partial(
        is_clearly_better, task=CLASSES, train=pairs, hardware=Hardware(torch.device("cpu"), "fp32")
    )
    trained = str(trained_run / "best")
    assert trial(trained, blind) and not trial(blind, trained) and not trial(trained, trained)


@pytest.mark.parametrize(
    ("model", "text", "warned"),
    [
        (TINY_BERT, GERMAN, True),
        (TINY_BERT, ENGLISH, False),
        ("cross-encoder/nli-deberta-v3-xsmall", CHINESE, True),
        ("FacebookAI/roberta-base", GERMAN, True),
        ("google-bert/bert-base-chinese", CHINESE, False),
        ("google-bert/bert-base-multilingual-cased", GERMAN, False),
        ("FacebookAI/xlm-roberta-base", GERMAN, False),
        ("MoritzLaurer/mDeBERTa-v3-base-mnli-xnli", CHINESE, False),
    ],
)
def test_an_english_model_on_other_text_gets_a_warning(model, text, warned, capsys):
    base_model.warn_of_language(model, tokenizer_of(model), make_pairs([text] * 9, [text] * 9))
    assert ("is an English model" in capsys.readouterr().err) == warned


@pytest.fixture(scope="module")
def pair_model(tmp_path_factory):
    """A DeBERTa with a head for other labels."""
    return save_random_model(tmp_path_factory.mktemp("pairs"), "deberta-v3", head=True)


@pytest.fixture
def auto(train, pair_model):
    return partial(train, model=pair_model, epochs=None, learning_rate=None)


def test_a_run_resumes_with_the_start_that_it_began_with(auto, pair_model, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "pairtune.training.prepare.choose_model", lambda c, *_: c.model or pair_model
    )
    whole = auto(tmp_path / "whole", model=None, epochs=3)
    with killed_at(8):
        auto(tmp_path / "run", model=None, epochs=3)
    monkeypatch.undo()
    auto(tmp_path / "run", model=None, epochs=3, resume=True)
    assert results_of(tmp_path / "run") == results_of(whole.output_dir)


def test_a_new_head_starts_from_a_frozen_fit_unless_the_preset_is_classic(
    auto, pair_model, tmp_path
):
    fitted, classic = (auto(tmp_path / p, epochs=1, preset=p) for p in ("auto", "fast"))
    assert fitted.dev["loss"] < 0.63 < classic.dev["loss"]
    words = "deberta.embeddings.word_embeddings.weight"
    before = load_file(f"{pair_model}/model.safetensors")[words]
    assert torch.equal(weights_of(fitted.output_dir)[words], before)
    assert not torch.equal(weights_of(classic.output_dir)[words], before)


def give_recipe(monkeypatch, rate, *, for_small_sets):
    needs = (recipe.NEAR_NEED, recipe.FAR_NEED) if for_small_sets else ()
    given = recipe.Recipe(
        rate, 1.0, "a tiny model", if_small=dict.fromkeys(needs, (rate, 1.0)) or None
    )
    for module in (recipe, few_shot):
        monkeypatch.setattr(module, "recipe_for", lambda *_, **__: given)


@pytest.mark.parametrize(("rate", "for_small_sets"), [(1.0, True), (1e-9, False)])
def test_the_frozen_model_stays_if_fine_tuning_harms_or_is_unproven(
    rate, for_small_sets, auto, tmp_path, monkeypatch
):
    give_recipe(monkeypatch, rate, for_small_sets=for_small_sets)
    run = auto(tmp_path / "run", data_dir=write_data(tmp_path / "data", sizes=(60, 8, 48)))
    assert run["start"]["head_only"] and run.test["accuracy"] > 0.7


@pytest.mark.parametrize("task", ["classification", "regression", "ranking"])
def test_with_few_rows_the_head_alone_is_fitted_and_is_an_ordinary_checkpoint(
    task, auto, pair_model, tmp_path, capsys, monkeypatch
):
    give_recipe(monkeypatch, 1e-4, for_small_sets=False)
    data = write_data(tmp_path / "data", task, sizes=(60, 8, 48))
    run = auto(tmp_path / "run", data_dir=data, task=task)
    metric, estimate = run["metric"], run["start"]["cross_validation"]
    assert run["start"]["head_only"] and run["steps"] == 0 and len(run.epochs) == 1
    assert (
        estimate[f"{metric}_interval"][0] <= estimate[metric] <= estimate[f"{metric}_interval"][1]
    )
    assert run.test[metric] > {"regression": 0.5}.get(task, 0.7)
    out = capsys.readouterr().out
    assert (
        "Fine-tuning did not beat the frozen base model" in out
        and f"of the cross-validation, {metric} is" in out
    )
    assert pairtune.evaluate(run)["test"]["loss"] == pytest.approx(run.test["loss"], rel=1e-3)
    before, after = load_file(f"{pair_model}/model.safetensors"), weights_of(run.output_dir)
    assert all(torch.equal(after[n], before[n]) for n in before if not n.startswith("classifier"))
    if task == "classification":
        piped = pipeline("text-classification", str(run.output_dir / "best"), device="cpu")
        ours = pairtune.load(run).predict_proba([("plum", "red bus")]).max()
        assert piped({"text": "plum", "text_pair": "red bus"})["score"] == pytest.approx(
            ours, abs=1e-4
        )
    assert auto(tmp_path / "run", data_dir=data, task=task, resume=True).test == run.test


def test_fine_tuning_is_kept_where_it_wins_and_dev_has_no_say(auto, tmp_path, monkeypatch):
    """Four features cannot tell which words matter, until the embeddings have learnt to."""
    monkeypatch.setattr(recipe, "recipe_for", lambda *_: recipe.Recipe(1e-2, 1.0, "a tiny model"))
    model = save_random_model(tmp_path / "model", hidden_size=4, num_attention_heads=1)
    rows = pd.DataFrame(made_up_rows(200), columns=["text_a", "text_b", "label"])
    wrong = rows.head(12).assign(label=np.where(rows.label[:12] == "yes", "no", "yes"))
    run = auto(tmp_path / "run", model=model, data_dir=None, train=rows, dev=wrong, dropout=0)
    assert not run["start"]["head_only"] and run["start"]["cross_validation"]["accuracy"] > 0.9
    assert run.best_epoch == len(run.epochs) > 1 and run.dev["accuracy"] < 0.2


@pytest.mark.parametrize("asked", [{"epochs": 1}, {"preset": "base", "batch_size": 96}])
def test_a_user_who_says_how_to_fine_tune_gets_that(asked, auto, tmp_path):
    with before_step(0, None) as steps:
        run = auto(tmp_path, **asked)
    assert run["start"]["cross_validation"] is None and len(steps) == run["steps"] > 0


def test_a_kept_head_is_refitted_if_the_labels_mean_something_else(auto, trained_run, tmp_path):
    rows = pd.DataFrame(made_up_rows(400, seed=3), columns=["text_a", "text_b", "label"])
    rows["label"] = np.where(rows.label == "yes", "no", "yes")
    data = {"data_dir": None, "train": rows[:340], "dev": rows[340:]}
    run = auto(tmp_path, model=str(trained_run), earlier_rows=0, epochs=1, **data)
    assert run["start"]["fitted_head"] and run.dev["accuracy"] > 0.9
