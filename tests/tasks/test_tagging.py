import csv
import json
import random

import numpy as np
import pandas as pd
import pytest
from runs import killed_at, record_of, results_of, trainer_for
from tiny import TINY_BERT, conll_of, made_up_sentences

import pairtune
from pairtune import PairtuneError
from pairtune.data.settings import Reading
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.sequences import Limits
from pairtune.data.tokens.tokenizer import load_tokenizer
from pairtune.splits.loading import read_splits
from pairtune.tasks.tagging import Tagging
from pairtune.utils.ragged import Ragged

SENTENCES = [
    *made_up_sentences(12),
    (["#", '"', "NA", ",", "007", "naïve"], ["O", "O", "B-fruit", "O", "O", "B-vehicle"]),
]


def read(path):
    return read_splits(path, Reading(), hold_out=False).train


def table(path, cell, separator=","):
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [("Tokens", "NER_tags"), *(map(cell, each) for each in SENTENCES)]
        csv.writer(file, delimiter=separator).writerows(rows)


def text(content, encoding="utf-8"):
    return lambda path: path.write_bytes(content.encode(encoding))


FILES = {
    "tabs.conll": text(conll_of(SENTENCES)),
    "spaces.txt": text(conll_of(SENTENCES, "{} {}")),
    "2003.txt": text("-DOCSTART- -X- -X- O\n\n" + conll_of(SENTENCES, "{} NN B-NP {}")),
    "windows.conll": text(conll_of(SENTENCES).replace("\n", "\r\n").rstrip(), "utf-8-sig"),
    "gaps.tsv": text("\n" + conll_of(SENTENCES).replace("\n\n", "\n\t\n\n")),
    "wide.conll": text(conll_of(SENTENCES), "utf-16"),
    "lists.jsonl": text("\n".join(json.dumps({"tokens": w, "tags": t}) for w, t in SENTENCES)),
    "python.csv": lambda path: table(path, repr),
    "json.csv": lambda path: table(path, json.dumps, ";"),
    "spaced.csv": lambda path: table(path, " ".join),
    "lists.parquet": lambda path: pd.DataFrame(SENTENCES, columns=["words", "labels"]).to_parquet(
        path
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_every_way_to_save_tags_reads_the_same(tmp_path, name):
    FILES[name](tmp_path / name)
    pairs = read(tmp_path / name)
    assert list(zip(pairs.words, pairs.tags, strict=True)) == SENTENCES
    assert pairs.text_b is None


def test_unequal_lists_are_refused_by_line(tmp_path):
    rows = [{"tokens": words, "tags": tags} for words, tags in SENTENCES]
    rows[4] = {"tokens": ["a", "b", "c"], "tags": ["O", "O"]}
    (tmp_path / "x.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(PairtuneError, match=r"x.jsonl, line 5: it has 3 words and 2 tags"):
        read(tmp_path / "x.jsonl")


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
def test_span_f1_equals_seqevals(prefixes):
    seqeval = pytest.importorskip("seqeval.metrics")
    rng, names = random.Random(0), ["O", *(f"{p}-{k}" for p in prefixes for k in ("x", "y-z"))]
    for _ in range(20):
        truth = [rng.choices(names, k=rng.randint(1, 9)) for _ in range(15)]
        guess = [[t if rng.random() < 0.7 else rng.choice(names) for t in row] for row in truth]
        pairs = read(pd.DataFrame({"tokens": [["w"] * len(row) for row in truth], "tags": truth}))
        task = Tagging.of(pairs)
        numbers = [task.labels.index(tag) for row in guess for tag in row]
        outputs = Ragged(np.eye(task.outputs)[numbers], list(map(len, guess)))
        assert task.metrics(outputs, pairs)["f1"] == pytest.approx(seqeval.f1_score(truth, guess))


@pytest.mark.downloads
def test_the_label_sits_on_a_words_first_piece_in_the_second_text():
    tokenizer = load_tokenizer(TINY_BERT)
    words = ["unaffable", "\u200b", "red", "can't", "late"]
    frame = pd.DataFrame(
        {"text_a": ["a source"], "tokens": [words], "tags": [["OK", "BAD"] * 2 + ["OK"]]}
    )
    tokens = encode(read(frame), tokenizer, Limits(10, per_word=True))
    pieces = tokenizer.convert_ids_to_tokens(tokens.ids.tolist())
    assert [pieces[at] if at >= 0 else None for at in tokens.words.values] == [
        "una",
        None,
        "red",
        "can",
        None,
    ]
    assert (tokens.on_tokens(np.arange(5), -1) >= 0).sum() == 3


def test_a_run_learns_and_evaluate_agrees(tagging_run):
    record = record_of(tagging_run)
    assert (record["task"], record["engine"]["model"]) == ("tagging", "packed")
    assert record["test"]["f1"] > 0.6
    assert pairtune.evaluate(tagging_run)["test"]["f1"] == record["test"]["f1"]


def test_transformers_pipeline_gives_our_tags(tagging_run):
    from transformers import pipeline

    tagger = pipeline(
        "token-classification", str(tagging_run / "best"), ignore_labels=[], device="cpu"
    )
    sentence = "red apple pear blue ship"
    assert [[each["entity"] for each in tagger(sentence)]] == pairtune.load(tagging_run).predict(
        [sentence]
    )


def test_words_past_the_limit_or_with_no_tokens_get_a_tag_and_count(tagging_run, tmp_path):
    words = ["\u200b", *["red"] * 200, "ship"]
    assert pairtune.load(tagging_run).predict([words]) == [["O"] * 201 + ["B-vehicle"]]
    sentences = [(words, ["O"] * 201 + ["B-vehicle"]), (["red", "ship"], ["O", "B-vehicle"])]
    (file := tmp_path / "long.conll").write_text(conll_of(sentences), encoding="utf-8")
    (scores,) = (
        v
        for v in pairtune.evaluate(tagging_run, file=file).to_dict().values()
        if isinstance(v, dict) and "f1" in v
    )
    assert scores["f1"] == 1


def test_predict_tags_a_file(tagging_run, tmp_path):
    pairtune.predict(
        tagging_run, tagging_run.parent / "data/test.conll", output=tmp_path / "out.jsonl"
    )
    rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    sentences = [words for words, _ in made_up_sentences(24, 2)]
    assert [row["prediction"] for row in rows] == pairtune.load(tagging_run).predict(sentences)


@pytest.mark.slow
def test_it_resumes_bit_for_bit(tagging_run, random_bert, tmp_path):
    train = trainer_for(random_bert, tagging_run.parent / "data", epochs=2)
    with killed_at(9):
        train(tmp_path / "broken")
    assert results_of(train(tmp_path / "broken", resume=True).output_dir) == results_of(
        train(tmp_path / "whole").output_dir
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", [{"encoder": "bi"}, {"symmetric": True}, {"threshold": 0.5}, {"teacher": "x"}]
)
def test_flags_for_whole_rows_are_refused(tagging_run, random_bert, tmp_path, flags):
    with pytest.raises(PairtuneError, match=f"--{next(iter(flags))}"):
        trainer_for(random_bert, tagging_run.parent / "data")(tmp_path / "run", **flags)


def test_commands_for_whole_rows_are_refused(tagging_run, tmp_path):
    data = tagging_run.parent / "data"
    for command in (
        lambda: pairtune.export(tagging_run, tmp_path / "onnx"),
        lambda: pairtune.suspects(data, model=TINY_BERT),
        lambda: pairtune.suggest(tagging_run, data / "test.conll"),
    ):
        with pytest.raises(PairtuneError, match="word"):
            command()
