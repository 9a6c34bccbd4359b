"""Texts that are longer than the model's limit."""

import csv
import random

import numpy as np
import pandas as pd
import pytest
from runs import killed_at, record_of, results_of
from servers import serving
from tiny import TINY_BERT, TOPICS, conll_of, made_up_sentences, tokenizer_for

import pairtune
from pairtune.data.pairs import Pairs
from pairtune.data.tokens.cutter import MOST_WINDOWS
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.sequences import Limits
from pairtune.inference.windows import Windows
from pairtune.models.spec import Spec

FRUITS, VEHICLES, COLOURS = TOPICS
LIMIT = 32


def document(rng, sentences, key=None):
    """Sentences of colours, with `key` as one of them."""
    parts = [" ".join(rng.choices(COLOURS, k=5)) + " ." for _ in range(sentences)]
    if key:
        parts[rng.randrange(sentences)] = f"{key} ."
    return " ".join(parts)


def long_rows(count, seed):
    """The label is yes if the claim's vehicle is beside a fruit, anywhere in the text."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        vehicle, beside = rng.choice(VEHICLES), rng.choice(FRUITS if number % 2 else COLOURS)
        text = document(rng, 20, f"{vehicle} {beside} {beside}")
        rows.append((vehicle, text, "yes" if number % 2 else "no"))
    return rows


def write_long(folder, sizes=(160, 40, 40), rows=long_rows):
    folder.mkdir()
    for seed, (split, count) in enumerate(zip(("train", "dev", "test"), sizes, strict=True)):
        with (folder / f"{split}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text_a", "text_b", "label"), *rows(count, seed)])
    return folder


@pytest.fixture(scope="module")
def train_long(random_bert, tmp_path_factory):
    data = write_long(tmp_path_factory.mktemp("long") / "data")
    usual = {"model": random_bert, "max_length": LIMIT, "epochs": 6, "learning_rate": 5e-3}
    usual |= {"data_dir": data, "batch_size": 8, "device": "cpu"}
    return lambda folder, **changes: pairtune.train(output_dir=folder, **usual | changes)


@pytest.fixture(scope="module")
def long_run(train_long, tmp_path_factory):
    return train_long(tmp_path_factory.mktemp("long-run"))


def windows_of(first, second, **changes):
    spec = Spec(task="regression", labels=(), max_length=LIMIT, window_rule="best").but(**changes)
    return Windows.of(Pairs.of([first], second and [second]), tokenizer_for(), spec)


@pytest.mark.parametrize("seed", range(12))
def test_windows_fit_and_hold_every_sentence_beside_the_whole_shorter_text(seed):
    rng = random.Random(seed)
    sentences = [" ".join(rng.choices(COLOURS, k=rng.randint(1, 15))) + " ." for _ in range(12)]
    texts = ["bus ship", " ".join(sentences)][:: rng.choice([1, -1])]
    windows = windows_of(*texts)
    assert not encode(windows.pairs, tokenizer_for(), Limits(LIMIT)).cut
    assert ["bus ship"] * len(windows.parts) in (windows.pairs.text_a, windows.pairs.text_b)
    assert all(any(each in part for part in windows.parts) for each in sentences)
    assert all(part.endswith(".") for part in windows.parts)


def test_a_pair_that_fills_the_limit_exactly_is_not_cut():
    assert windows_of("bus", "red " * (LIMIT - 4)).parts == [""]
    assert len(windows_of("bus", "red " * (LIMIT - 3)).parts) == 2


def test_past_the_limit_on_windows_those_that_share_words_are_read():
    rng = random.Random(0)
    windows = windows_of("bus apple", document(rng, 5000, "bus apple"))
    assert len(windows.parts) == MOST_WINDOWS
    assert "bus apple" in windows.parts[windows.typical[0]]


def test_two_long_texts_are_both_cut_and_their_closest_parts_meet():
    rng = random.Random(0)
    windows = windows_of(document(rng, 40, "bus apple"), document(rng, 50, "bus apple"))
    assert len(windows.parts) == MOST_WINDOWS
    assert all("bus apple" in text for text in windows.pairs.texts(windows.typical[0]))
    assert not encode(windows.pairs, tokenizer_for(), Limits(LIMIT)).cut


def test_a_limit_on_one_side_still_cuts_it():
    text = "red . " * 30 + "apple"
    assert "apple" in windows_of("bus", text).parts[-1]
    assert "apple" not in " ".join(windows_of("bus", text, max_length_b=50).parts)


@pytest.mark.slow
def test_training_learns_from_anywhere_and_evaluate_agrees(long_run):
    assert long_run.test["accuracy"] > 0.95
    assert pairtune.evaluate(long_run)["test"]["loss"] == pytest.approx(long_run.test["loss"], 1e-3)
    assert pairtune.evaluate(long_run, long_text="truncate")["test"]["accuracy"] < 0.75


def test_truncating_reads_what_transformers_reads(long_run):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    best, pairs = long_run.output_dir / "best", [row[:2] for row in long_rows(4, 9)]
    inputs = AutoTokenizer.from_pretrained(best)(
        *map(list, zip(*pairs, strict=True)), truncation=True, max_length=LIMIT, return_tensors="pt"
    )
    with torch.no_grad():
        logits = AutoModelForSequenceClassification.from_pretrained(best)(**inputs).logits
    ours = pairtune.load(long_run, long_text="truncate").predict_proba(pairs)
    assert ours == pytest.approx(logits.softmax(1).numpy(), abs=1e-5)


@pytest.mark.slow
def test_a_model_trained_on_truncated_texts_keeps_to_them(train_long, tmp_path):
    run, pair = train_long(tmp_path, long_text="truncate", epochs=1), [long_rows(1, 9)[0][:2]]
    assert pairtune.load(run).evidence(pair) == [""]
    assert pairtune.load(run, long_text="windows").evidence(pair) != [""]


def test_the_deciding_window_is_in_predictions_and_the_report(long_run, tmp_path):
    rows = [("bus", "red bus", "no"), *long_rows(6, 9)]
    table = pd.DataFrame(rows, columns=["text_a", "text_b", "evidence"])
    found = pairtune.predict(long_run, table).to_frame()
    assert found["prediction"].tolist()[1:] == table["evidence"].tolist()[1:]
    short, *long = found["evidence_2"]
    assert short == "" and all(a in text for a, text in zip(table.text_a[1:], long, strict=True))
    assert "evidence" not in pairtune.predict(long_run, table.iloc[:1, :2]).to_frame()
    stored = pd.read_csv(long_run.output_dir / "test_predictions.csv")
    assert all(row.text_a in row.evidence in row.text_b for row in stored.itertuples())


def test_a_long_row_late_in_a_large_file_has_its_evidence(long_run):
    table = pd.DataFrame([("bus", "red")] * 9000 + [long_rows(2, 9)[1][:2]])
    found = pairtune.predict(long_run, table.set_axis(["text_a", "text_b"], axis=1)).to_frame()
    assert found["evidence"].map(bool).tolist() == [False] * 9000 + [True]


@pytest.mark.slow
def test_a_mistake_in_the_report_shows_its_window(train_long, tmp_path):
    report = (
        train_long(tmp_path, epochs=1, learning_rate=1e-6).output_dir / "report.html"
    ).read_text()
    assert ">evidence<" in report


def test_the_server_reads_windows_unless_told_to_truncate(long_run):
    claim, text = "bus", "red green . " * 40 + "bus apple apple ."
    with serving(long_run) as client:
        _, answer = client.ask("/predict", {"inputs": [claim, text]})
        assert answer[0]["label"] == "yes" and "bus apple" in answer[0]["evidence"]
        _, answer = client.ask("/predict", {"inputs": [claim, text], "truncate": True})
        assert answer[0]["label"] == "no" and "evidence" not in answer[0]
        assert client.ask("/predict", {"inputs": [claim, text], "truncate": False})[0] == 422
        _, ranked = client.ask("/rerank", {"query": claim, "texts": ["bus red red .", text]})
        assert [("evidence" in each, each["index"]) for each in ranked] == [(True, 1), (False, 0)]
        body = {"query": claim, "documents": [text]}
        assert client.ask("/v2/rerank", body)[1]["results"][0]["relevance_score"] > 0.5
        cut = client.ask("/v2/rerank", body | {"max_tokens_per_doc": 60})[1]
        assert cut["results"][0]["relevance_score"] < 0.5


@pytest.mark.slow
def test_an_export_reads_the_same_windows(long_run, tmp_path):
    pairtune.export(long_run, tmp_path / "onnx")
    pairs = [row[:2] for row in long_rows(6, 9)]
    ours, exported = pairtune.load(long_run), pairtune.load(tmp_path / "onnx")
    assert exported.predict_proba(pairs) == pytest.approx(ours.predict_proba(pairs), abs=1e-4)


@pytest.mark.slow
def test_an_export_with_one_logit_gives_long_rows_the_same_score(long_run, tmp_path):
    pairtune.export(long_run, tmp_path / "ranker", format="transformers", one_logit=True)
    rows = long_rows(12, 9)
    pairs = [row[:2] for row in rows] + [(rows[0][1], rows[1][1])]
    wanted = pairtune.load(long_run).predict_proba(pairs)[:, 1]
    assert pairtune.load(tmp_path / "ranker").predict(pairs) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.slow
def test_a_run_killed_within_an_epoch_resumes_on_the_same_windows(train_long, long_run, tmp_path):
    with killed_at(47):
        train_long(tmp_path, save_steps=5)
    train_long(tmp_path, save_steps=5, resume=True)
    assert results_of(tmp_path) == results_of(long_run.output_dir)


@pytest.mark.slow
def test_dev_chooses_the_mean_where_the_whole_text_counts(train_long, tmp_path):
    def mostly_fruit(count, seed):
        rng, rows = random.Random(seed), []
        for number in range(count):
            topics = [FRUITS if number % 2 else VEHICLES] * 24
            at = rng.randrange(18)
            topics[at : at + 6] = [VEHICLES if number % 2 else FRUITS] * 6
            text = " ".join(" ".join(rng.choices(topic, k=5)) + " ." for topic in topics)
            rows.append(("red", text, number % 2))
        return rows

    data = write_long(tmp_path / "data", (160, 80, 40), mostly_fruit)
    run = train_long(tmp_path / "run", data_dir=data, epochs=3)
    assert run.record.epochs[-1].dev["accuracy"] > 0.9
    assert record_of(run.output_dir)["window_rule"] == pairtune.load(run).spec.rule == "mean"
    assert pairtune.evaluate(run)["test"]["loss"] == pytest.approx(run.test["loss"], 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"seeds": 2}, {"encoder": "bi"}, {"symmetric": True}, {"task": "ranking"}], ids=str
)
def test_other_kinds_of_run_score_as_they_report(settings, train_long, tmp_path):
    run = train_long(tmp_path, epochs=2, **settings)
    assert pairtune.evaluate(run)["test"]["loss"] == pytest.approx(run.test["loss"], 1e-3)
    if "seeds" in settings:
        together = pairtune.evaluate(run, ensemble=True)["test"]["loss"]
        assert together == pytest.approx(run.record.ensemble.test["loss"], 1e-3)
    if "encoder" in settings:
        start = "red green . " * 20
        first, second = pairtune.load(run).encode([start + "apple", start + "bus"])
        assert not np.allclose(first, second)


@pytest.mark.slow
def test_few_long_rows_are_cross_validated_in_windows(random_bert, tmp_path):
    table = pd.DataFrame(long_rows(40, 0), columns=["text_a", "text_b", "label"])
    run = pairtune.train(table, output_dir=tmp_path, model=random_bert, max_length=LIMIT)
    assert run.record.start.cross_validated_rows == 40
    assert all(pairtune.load(run).evidence(table))


def test_check_reports_long_texts_with_no_model():
    rng = random.Random(0)
    rows = [("bus", "red", 0), ("bus", document(rng, 100), 1), ("ship", "长" * 800, 1)]
    found = pairtune.check(pd.DataFrame(rows, columns=["text_a", "text_b", "label"]))
    assert [each["count"] for each in found["problems"] if each["kind"] == "long_text"] == [2]


@pytest.mark.downloads
def test_a_tagger_labels_every_word_of_a_long_row(tagging_run):
    sentences = made_up_sentences(120, seed=4)
    words = [word for each, _ in sentences for word in each]
    truth = [tag[2:] for _, tags in sentences for tag in tags]
    short, long = pairtune.load(tagging_run).predict([words[:9], words])
    assert len(long) == len(words) > 600 and len(short) == 9
    right = [tag[2:] == wanted for tag, wanted in zip(long, truth, strict=True)]
    assert sum(right) > 0.95 * len(words) and sum(right[-60:]) > 55


@pytest.mark.slow
def test_a_tagger_learns_from_the_words_past_its_limit(random_bert, tmp_path):
    (tmp_path / "data").mkdir()
    for seed, split in enumerate(("train", "dev")):
        rows = [
            (["red"] * 20 + words, ["O"] * 20 + tags) for words, tags in made_up_sentences(64, seed)
        ]
        (tmp_path / "data" / f"{split}.conll").write_text(conll_of(rows))
    settings = {"model": random_bert, "max_length": 16, "epochs": 8, "learning_rate": 1e-2}
    assert (
        pairtune.train(tmp_path / "data", output_dir=tmp_path / "run", **settings).dev["f1"] > 0.6
    )


_FILLER = [
    f"{who} {did} {what} {when}."
    for who in ("The council", "A local firm", "The museum", "Our neighbour", "The school")
    for did in ("repaired", "painted", "sold", "inspected")
    for what in ("an old bridge", "two tractors", "the north gate", "a small boat")
    for when in ("last winter", "on a Tuesday", "after the storm")
]


def prose(rng, key, at=None):
    """About 900 words, with the sentence `key` among them."""
    sentences = rng.sample(_FILLER, 100)
    sentences.insert(rng.randrange(101) if at is None else at, key)
    return " ".join(sentences)


@pytest.mark.slow
@pytest.mark.downloads
def test_the_default_start_finds_a_deciding_sentence_anywhere():
    model, rng = pairtune.load("cross-encoder/nli-deberta-v3-xsmall"), random.Random(0)
    keys = {
        "entailment": "The drug was approved in May.",
        "contradiction": "The drug was never approved.",
    }
    for label, key in keys.items():
        pairs = [(prose(rng, key, at), "The drug was approved.") for at in (0, 37, 64, 100)]
        assert model.predict(pairs) == [label] * 4


@pytest.mark.slow
@pytest.mark.downloads
def test_a_model_of_sentences_finds_one_in_a_page_and_nothing_in_another():
    model, rng = pairtune.load("cross-encoder/nli-deberta-v3-xsmall"), random.Random(0)
    premise = "A young girl is riding a brown horse on the beach."
    claims = {
        "A child is riding an animal.": "entailment",
        "Nobody is riding a horse.": "contradiction",
        "A chef is slicing onions.": "neutral",
    }
    pairs = [(prose(rng, premise), claim) for claim in claims]
    assert model.predict(pairs) == list(claims.values())
    assert model.evidence(pairs[:1]) == [premise]


@pytest.mark.slow
@pytest.mark.downloads
def test_a_two_layer_bert_learns_a_deciding_sentence_from_400_rows(tmp_path):
    def rows(count, seed):
        rng, keys = random.Random(seed), ("was never approved", "was approved in May")
        return [
            ("The drug was approved.", prose(rng, f"The drug {keys[number % 2]}."), number % 2)
            for number in range(count)
        ]

    data = write_long(tmp_path / "data", (400, 40, 40), rows)
    assert pairtune.train(data, output_dir=tmp_path / "run", model=TINY_BERT).test["accuracy"] > 0.9
