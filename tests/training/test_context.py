"""`auto` reads a third text only where the training rows speak for it."""

import random

import numpy as np
import pandas as pd
import pytest
from runs import killed_at, results_of
from tiny import TOPICS, WORDS, made_up_rows

import pairtune
from pairtune import Config
from pairtune.data.read import read_pairs
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits
from pairtune.tasks import Classification, choose_task
from pairtune.training.auto.context import ContextTrial, context_candidates, gives_label_away

SIZE = 400


def table(task="classification"):
    return pd.DataFrame(made_up_rows(SIZE, task), columns=["text_a", "text_b", "label"])


def drawn(choices):
    return random.Random(1).choices(choices, k=SIZE)


def in_question():
    """Each row's `word` stands in both of its texts."""
    rows = table().assign(word=drawn([f"{a} {b}" for a in WORDS for b in WORDS]))
    return rows.assign(text_a=rows.text_a + " " + rows.word, text_b=rows.word + " " + rows.text_b)


def reads_well(pairs):
    """Stands in for a frozen model: it sees the context, and whether text_b has that word."""
    contexts = [text.partition(": ")[0] if ": " in text else "" for text in pairs.text_a]
    rows = zip(contexts, pairs.text_b, strict=True)
    seen = [[own in text.split(), *(own == word for word in WORDS)] for own, text in rows]
    return np.array(seen) + np.random.default_rng(0).normal(0, 0.1, (len(pairs), len(WORDS) + 1))


def judged(rows, contexts):
    pairs = read_pairs(rows[["text_a", "text_b", "label"]], Reading())
    return ContextTrial(Classification.of(pairs), pairs, reads_well).judge(list(contexts))


def test_a_column_on_which_the_answer_depends_is_read():
    rows, asked = table(), drawn(WORDS)
    asked[::2] = [text.split()[0] for text in rows.text_b[::2]]
    rows["label"] = [word in text.split() for word, text in zip(asked, rows.text_b, strict=True)]
    is_read, why = judged(rows, asked)
    assert is_read and "it helps" in why


def test_a_column_that_has_nothing_to_do_with_the_pair_is_not():
    is_read, why = judged(table(), drawn(["north", "south", "east"]))
    assert not is_read and "does not clearly help" in why


def test_a_column_that_only_says_who_is_strict_is_not():
    who, rng = drawn(TOPICS[0][:2]), random.Random(2)
    labels = [rng.random() < (0.8 if name == "apple" else 0.2) for name in who]
    is_read, why = judged(table().assign(text_b="the bus", label=labels), who)
    assert not is_read and "only hints at the label" in why


def test_one_probe_of_noise_that_is_less_bad_than_another_shows_nothing():
    pairs = read_pairs(table()[:120], Reading())

    def noise(rows):
        return np.random.default_rng(0).normal(size=(120, 1 if ": " in rows.text_a[0] else 60))

    is_read, why = ContextTrial(Classification.of(pairs), pairs, noise).judge(drawn(WORDS)[:120])
    assert not is_read and "does not clearly help" in why


def test_a_word_in_question_is_read_unless_it_does_harm():
    rows = in_question()
    is_read, why = judged(rows, rows.word)
    assert is_read and "stands in both texts" in why
    everywhere = rows.assign(text_a=rows.text_a + " of the", text_b=rows.text_b + " of the")
    assert not judged(everywhere, drawn(["of the", "f th"]))[0]


@pytest.mark.parametrize(
    ("task", "cell", "expected"),
    [
        ("classification", lambda at, label: {"yes": "fine", "no": "redo"}[label], True),
        ("classification", lambda at, label: f"flaw{at}" if label == "no" else "", True),
        ("classification", lambda at, label: f"{label}pe case {at}", True),
        ("three", lambda at, label: "ripe" if label == "fruit" else "other", True),
        ("regression", lambda at, label: "high" if label > 130 else "low", True),
        ("classification", lambda at, label: WORDS[at % 7], False),
        ("regression", lambda at, label: f"item{at}", False),
    ],
)
def test_a_column_that_gives_the_label_away_is_known(task, cell, expected):
    rows = table(task)
    splits = read_splits(rows, Reading(), hold_out=False)
    cells = list(map(cell, range(SIZE), rows.label))
    assert gives_label_away(choose_task("auto", splits), splits.train, cells) == expected


def tried(rows, **flags):
    config = Config(**flags)
    splits = read_splits(rows, config)
    return list(context_candidates(config, choose_task(config.task, splits), splits))


def test_only_words_that_repeat_or_are_short_are_tried():
    rows = table().assign(
        topic=drawn([f"We should ban every {word} in town." for word in WORDS]),
        pair_id=[f"p{at}" for at in range(SIZE)],
        seen=drawn(["2024-01-05", "2024-03-09"]),
        annotator=drawn(["first rater", "second rater"]),
        aside=[f"This is remark number {at} of many." for at in range(SIZE)],
        shop="always this one",
    )
    assert tried(rows) == ["topic"]
    assert not tried({"train": rows, "dev": rows.drop(columns="topic")})


@pytest.mark.parametrize(
    "flags",
    [{"context_column": "none"}, {"preset": "base"}, {"encoder": "bi"}, {"task": "ranking"}],
)
def test_nothing_is_tried_where_it_is_settled_or_could_not_be_given_later(flags):
    assert not tried(table("ranking").assign(topic=drawn(WORDS)), **flags)


@pytest.mark.slow
def test_the_choice_is_stored_and_survives_a_resume(train, tmp_path, capsys):
    in_question().assign(label=drawn(["yes", "no"])[::-1]).to_csv(
        tmp_path / "rows.csv", index=False
    )
    flags = {"data_dir": tmp_path / "rows.csv", "epochs": 1, "save_steps": 2}
    whole = train(tmp_path / "whole", **flags)
    assert "Context: the model reads 'word' too" in capsys.readouterr().err
    assert whole["config"]["context_column"] == "word"
    assert pairtune.evaluate(whole)["test"]["loss"] == pytest.approx(whole.test["loss"])
    with killed_at(6):
        train(tmp_path / "cut", **flags)
    train(tmp_path / "cut", resume=True, **flags)
    assert results_of(tmp_path / "cut") == results_of(tmp_path / "whole")
