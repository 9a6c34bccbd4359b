"""--weight_column in training."""

import json

import pandas as pd
import pytest
from runs import killed_at, results_of
from tiny import made_up_rows, made_up_sentences

import pairtune
from pairtune import PairtuneError

pytestmark = pytest.mark.slow


def rows_of(count, seed):
    return pd.DataFrame(made_up_rows(count, seed=seed), columns=["text_a", "text_b", "label"])


def write(folder, train, dev=None):
    folder.mkdir(exist_ok=True)
    train.to_csv(folder / "train.csv", index=False)
    (rows_of(24, 9) if dev is None else dev).to_csv(folder / "dev.csv", index=False)
    return folder


def flipped(rows):
    return rows.assign(label=rows["label"].map({"yes": "no", "no": "yes"}))


@pytest.mark.parametrize(
    "how",
    [{"epochs": 8, "class_weights": "balanced"}, {"epochs": None, "learning_rate": None}],
    ids=str,
)
def test_of_two_labels_for_each_pair_the_heavier_is_learnt(train, tmp_path, how):
    """With nothing said of how to train, these few rows get a head on the frozen model."""
    rows = rows_of(60, 1)
    for truth in (rows, flipped(rows)):
        both = pd.concat([truth.assign(w=20), flipped(truth).assign(w=1)])
        data = write(tmp_path / "data", both, truth[:30])
        run = train(tmp_path / "run", data_dir=data, weight_column="w", overwrite=True, **how)
        assert run.dev["accuracy"] > 0.8


def test_rows_of_weight_0_change_nothing(train, tmp_path):
    rows = rows_of(48, 1).assign(w=[1, 3] * 24)
    noisy = pd.concat([flipped(rows_of(20, 2)).assign(w=0), rows.assign(w=rows["w"] * 8)])
    settings = {"weight_column": "w", "epochs": 1}
    one = train(tmp_path / "one", data_dir=write(tmp_path / "clean", rows), **settings)
    two = train(tmp_path / "two", data_dir=write(tmp_path / "noisy", noisy), **settings)
    assert results_of(one.output_dir)["weights"] == results_of(two.output_dir)["weights"]


def test_resuming_needs_the_same_weights(train, tmp_path):
    rows = rows_of(48, 1).assign(w=[1, 3] * 24)
    settings = {"data_dir": write(tmp_path / "data", rows), "weight_column": "w", "epochs": 2}
    whole = train(tmp_path / "whole", **settings)
    with killed_at(5):
        train(tmp_path / "cut", **settings)
    write(tmp_path / "data", rows.assign(w=1))
    with pytest.raises(PairtuneError, match=r"train\.csv, has changed"):
        train(tmp_path / "cut", resume=True, **settings)
    write(tmp_path / "data", rows)
    cut = train(tmp_path / "cut", resume=True, **settings)
    assert results_of(cut.output_dir) == results_of(whole.output_dir)
    assert pairtune.evaluate(cut).to_dict()["dev"]["accuracy"] == cut.dev["accuracy"]
    assert len(pairtune.predict(cut, file=rows[["text_a", "text_b"]]).to_frame()) == 48


def test_a_taggers_words_have_their_rows_weight(train, tmp_path):
    (tmp_path / "data").mkdir()
    sentences = made_up_sentences(48)
    lines = [{"tokens": words, "ner_tags": tags, "w": 50} for words, tags in sentences]
    (tmp_path / "data/dev.jsonl").write_text("\n".join(map(json.dumps, lines[:12])))
    lines += [
        {"tokens": words, "ner_tags": ["O"] * len(words), "w": 1} for words, _ in sentences * 2
    ]
    (tmp_path / "data/train.jsonl").write_text("\n".join(map(json.dumps, lines)))
    run = train(tmp_path / "run", data_dir=tmp_path / "data", weight_column="w", epochs=4)
    assert run.dev["f1"] > 0.5
